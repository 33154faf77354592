"""The types of the fields that requests share, each with its checks."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from itertools import islice
from typing import Annotated, Any, Self, cast

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_core import PydanticCustomError

from ..domain import models
from ..domain.json_text import deeper_than
from ..domain.reply import Reply
from ..domain.text import fold, near_miss, span, storable
from . import limits
from .wire import RawJson

TRACEPARENT_PATTERN = r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}"
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def checked_name(text: str) -> str:
    if text.isalnum():
        return text
    if not text.strip():
        raise ValueError("must not be empty; leave the field out instead")
    if text != text.strip():
        raise ValueError("must not begin or end with a space, or it would pass for another name")
    if _UNPRINTABLE.search(text):
        raise ValueError("must not contain control characters")
    return text


def _path_segment(text: str) -> str:
    if "/" in text or text in (".", ".."):
        raise ValueError("must not contain '/', or be '.' or '..', since it is used in URLs")
    return text


def checked_key(text: str) -> str:
    if len(text) > limits.MAX_NAME:
        raise ValueError(f"must have at most {limits.MAX_NAME} characters")
    return _path_segment(checked_name(text))


def _digits(value: object) -> object:
    return str(value) if type(value) is int else value


def _label(text: str) -> str:
    label = checked_name(fold(text))
    if len(label) > limits.MAX_NAME:
        raise ValueError(f"must have at most {limits.MAX_NAME} characters once normalised")
    return label


def _as_set(items: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(set(items)))


def _escaped(value: object) -> object:
    return storable(value) if isinstance(value, str) else value


def _shortened(value: object) -> object:
    # A report is never refused for a long message, since the refusal would lose the outcome.
    if not isinstance(value, str):
        return value
    text, mark = storable(value), " [cut] "
    half = (limits.MAX_TEXT - len(mark)) // 2
    return text if len(text) <= limits.MAX_TEXT else text[:half] + mark + text[-half:]


def _written_out(value: object) -> object:
    if isinstance(value, datetime):
        return value
    if isinstance(value, str) and re.match(r"\d{4}-", value):
        return re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:\d\d)$", r"\1+\2", value)  # A query string turns + into a space.
    raise ValueError("must be an RFC 3339 time with an offset, such as 2027-01-31T09:00:00+08:00")


def _in_utc(at: datetime) -> datetime:
    if not 1900 <= at.year <= 9000:
        raise ValueError("must lie between the years 1900 and 9000")
    return at.astimezone(UTC)


def _trace_context(text: str) -> str:
    if not re.fullmatch(TRACEPARENT_PATTERN, text):
        raise ValueError("must be a W3C traceparent, such as 00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01")
    return text


def _json_within(max_bytes: int) -> AfterValidator:
    def check(raw: RawJson) -> RawJson:
        size = len(raw.text) if raw.text.isascii() else len(raw.text.encode())
        if size > max_bytes:
            problem = f"is {size:,} bytes, over the limit of {max_bytes:,}; send a reference instead"
            raise PydanticCustomError("too_large", "{problem}", {"problem": problem})
        if deeper_than(raw.text, limits.MAX_JSON_DEPTH):
            raise ValueError(f"is nested more than {limits.MAX_JSON_DEPTH} levels deep")
        return raw

    return AfterValidator(check)


_Short = Annotated[str, Field(strict=True, max_length=limits.MAX_NAME)]
Name = Annotated[_Short, AfterValidator(checked_name)]
Key = Annotated[Name, AfterValidator(_path_segment)]
"""A name that also stands in URLs."""
TaskId = Annotated[Key, BeforeValidator(_digits)]
Label = Annotated[_Short, AfterValidator(_label)]
Labels = Annotated[tuple[Label, ...], Field(max_length=limits.MAX_LABELS), AfterValidator(_as_set)]
Tags = Annotated[tuple[Name, ...], Field(max_length=limits.MAX_TAGS), AfterValidator(_as_set)]
After = Annotated[tuple[TaskId, ...], Field(max_length=limits.MAX_AFTER, fail_fast=True), AfterValidator(_as_set)]
OfferedLabels = Annotated[tuple[Label, ...], Field(max_length=limits.MAX_OFFERED)]
OfferedNames = Annotated[tuple[Name, ...], Field(max_length=limits.MAX_OFFERED)]
Text = Annotated[str, Field(strict=True, max_length=limits.MAX_TEXT), BeforeValidator(_escaped)]
Message = Annotated[str, Field(strict=True), BeforeValidator(_shortened)]
Output = Annotated[str, Field(strict=True, max_length=4 * limits.MAX_LOG_CHUNK), BeforeValidator(_escaped)]
Flag = Annotated[bool, Field(strict=True)]
Priority = Annotated[int, Field(strict=True, ge=-(2**31), lt=2**31)]
Count = Annotated[int, Field(strict=True, ge=0, lt=2**31)]
Positive = Annotated[int, Field(strict=True, ge=1, lt=2**31)]
Seconds = Annotated[float, Field(strict=True, ge=0, le=limits.MAX_SECONDS), AfterValidator(abs)]  # For -0.0.
Duration = Annotated[float, Field(strict=True, gt=0, le=limits.MAX_SECONDS)]
Instant = Annotated[AwareDatetime, BeforeValidator(_written_out), AfterValidator(_in_utc)]
Traceparent = Annotated[_Short, AfterValidator(_trace_context)]
Json = Annotated[RawJson, _json_within(limits.MAX_JSON_BYTES)]
SmallJson = Annotated[RawJson, _json_within(limits.MAX_PROGRESS_BYTES)]


class Request(BaseModel):
    """A request body. An unknown field is an error, with a suggestion."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=models.defer_build)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_fields(cls, given: Any) -> Any:
        known = cls.__pydantic_fields__
        if isinstance(given, dict) and not given.keys() <= known.keys():
            fields = cast(dict[object, Any], given)
            raise unknown_field(next(str(each) for each in fields if each not in known), known)
        return cast(Any, given)

    @classmethod
    def of(cls, **fields: Any) -> Self:
        """Build a request from the arguments that are not None."""
        return cls.model_validate({name: value for name, value in fields.items() if value is not None})


def unknown_field(field: str, known: Iterable[str]) -> PydanticCustomError:
    field = storable(field[: limits.MAX_NAME])
    meant = near_miss(field, known)
    hint = f"did you mean {meant}?" if meant else f"the fields are {', '.join(known)}"
    return PydanticCustomError("unknown_field", "unknown field; {hint}", {"field": field, "hint": hint})


class FieldError(Reply):
    field: str
    message: str

    def __str__(self) -> str:
        return f"{self.field}: {self.message}"


def field_errors(errors: ValidationError | Iterable[Mapping[str, Any]]) -> list[FieldError]:
    """Pydantic's errors in our words. They never repeat the input, which may be large or secret."""
    found: list[FieldError] = []
    for error in islice(errors.errors() if isinstance(errors, ValidationError) else errors, 20):
        path = [str(step) for step in error["loc"]]
        if error["type"] == "unknown_field":
            path.append(error.get("ctx", {})["field"])
        message = _PLAINER.get(error["type"]) or str(error["msg"]).removeprefix("Value error, ")
        if error.get("ctx", {}).get("le") == limits.MAX_SECONDS:
            message = f"must be at most {span(limits.MAX_SECONDS)}"
        if error["type"] == "literal_error" and isinstance(given := error.get("input"), str):
            meant = near_miss(given[: limits.MAX_NAME], re.findall(r"'([^']+)'", message))
            message += f"; did you mean {meant}?" if meant else ""
        found.append(FieldError(field=storable(".".join(path)) or "body", message=storable(message)))
    return found


_PLAINER = {
    "missing": "is required",
    "float_type": "must be a number; durations are in seconds",
    "tuple_type": "must be a list",
    "model_type": "must be an object",
    "model_attributes_type": "must be an object",
    "string_unicode": "must not contain lone surrogates",
    "timezone_aware": "needs an offset, such as Z or +08:00",
}

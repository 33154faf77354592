"""Parses cells into task fields with the server's own checks. A bad value raises `ValueError`."""

import csv
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ..protocol import limits
from ..protocol.fields import Key, Labels, Name, Priority, Tags, field_errors
from ..protocol.wire import RawJson

IMPORT_TAG = "import:"


def checked(kind: Any) -> Callable[[Any], Any]:
    validate = TypeAdapter[Any](kind).validator.validate_python

    def check(value: Any) -> Any:
        try:
            return validate(value)
        except ValidationError as error:
            raise ValueError(field_errors(error)[0].message) from None

    return check


key, name = checked(Key), checked(Name)
_labels, _tags, _priority = checked(Labels), checked(Tags), checked(Priority)


def _items(text: str) -> list[str]:
    """A JSON array, a PostgreSQL array, or words between commas or semicolons."""
    if text.startswith("[") and "'" not in text[:2]:
        try:
            items = RawJson.parse(text).value
        except ValueError:
            raise ValueError("must be a JSON array, or words between commas") from None
        if not all(isinstance(each, str | int) for each in items):
            raise ValueError("must be a list of words")
    elif text.startswith("{"):
        if not text.endswith("}") or '":' in text:
            raise ValueError("must be a list of words, not an object")
        items = _split(text[1:-1], '"')
    elif text.startswith("["):
        items = _split(text[1:].removesuffix("]"), "'")  # A list as Python prints it.
    else:
        items = text.translate(_COMMAS).split(",")
    return [word for each in items if (word := str(each).strip())]


_COMMAS = str.maketrans(";，；、\n", ",,,,,")


def _split(text: str, quote: str) -> list[str]:
    try:
        return next(csv.reader([text], quotechar=quote, escapechar="\\", skipinitialspace=True), list[str]())
    except csv.Error:
        raise ValueError("must be a list of words") from None


def _own_tags(text: str) -> tuple[str, ...]:
    tags: tuple[str, ...] = _tags(_items(text))
    if len(tags) == limits.MAX_TAGS:
        raise ValueError(f"must have fewer than {limits.MAX_TAGS} tags, since the import adds one")
    if any(tag.startswith(IMPORT_TAG) for tag in tags):
        raise ValueError(f"must not begin with {IMPORT_TAG}, or the release of another import would free it")
    return tags


def _whole_number(text: str) -> int:
    try:
        number = int(text)
    except ValueError:
        raise ValueError("must be a whole number") from None
    return _priority(number)


_READERS: dict[str, Callable[[str], Any]] = {
    "kind": name,
    "queue": key,
    "labels": lambda text: _labels(_items(text)) or None,
    "assignee": key,
    "tags": lambda text: _own_tags(text) or None,
    "priority": _whole_number,
    "trigger": name,
}
FIELDS = tuple(_READERS)


@lru_cache(maxsize=4096)
def read(field: str, text: str) -> Any:
    """Returns None for an empty list."""
    return _READERS[field](text)

"""Inspects a user's function to find the parameters for the payload and the context, and the payload's type."""

import dis
import inspect
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from types import CodeType
from typing import Any, Protocol, cast

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from ...protocol.fields import field_errors
from ...protocol.wire import JSON_NULL, RawJson
from .context import Context
from .errors import BadPayload

_CONTEXT_NAMES = ("ctx", "context")


def takes_context(parameter: inspect.Parameter) -> bool:
    if parameter.annotation is parameter.empty:
        return parameter.name in _CONTEXT_NAMES
    return parameter.annotation in (Context, Context | None, "Context")


def never_finds(function: object) -> bool:
    """Whether a read-back's code surely returns nothing but None or False. Its author has forgotten a `return`."""
    while isinstance(function := inspect.unwrap(cast(Any, function)), partial):
        function = cast("partial[Any]", function).func
    code = getattr(function if inspect.isroutine(function) else type(function).__call__, "__code__", None)
    says_absent: list[bool] = []
    for before, each in pairwise(dis.get_instructions(code) if isinstance(code, CodeType) else ()):
        if each.opname in ("RETURN_CONST", "RETURN_VALUE"):  # Only Python 3.12 and 3.13 have the first.
            given = each if each.opname == "RETURN_CONST" else before
            # A jump may bring another value, as in `return found or None`.
            is_constant = given is each or (given.opname == "LOAD_CONST" and not each.is_jump_target)
            says_absent.append(is_constant and (given.argval is None or given.argval is False))
    return bool(says_absent) and all(says_absent)


class Bindable(Protocol):
    """A handler's function, or a step's."""

    plain: Callable[..., Any]
    is_async: bool

    def bind(self, payload: RawJson, context: Context) -> Callable[[], Any]: ...


class Function:
    """A user's function. Raises `TypeError` if its signature cannot be used for a task."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.plain = function
        self._name = getattr(function, "__name__", repr(function))
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{self._name} is a generator. Have it return its result instead of yielding.")
        self.is_async = inspect.iscoroutinefunction(function)
        self._adapter: TypeAdapter[Any] | None = None
        self._payload: inspect.Parameter | None = None
        self._parameters: list[inspect.Parameter] = []
        try:
            for parameter in inspect.signature(function, eval_str=True).parameters.values():
                self._place(parameter)
        except NameError as error:
            raise TypeError(f"The annotations of {self._name} cannot be read: {error}. Define it above.") from None

    def parse(self, payload: RawJson) -> object:
        try:
            if self._adapter:
                return self._adapter.validate_json(payload.text)
            return self._payload and (payload if self._payload.annotation is RawJson else payload.value)
        except ValidationError as error:
            if payload == JSON_NULL and self._payload and self._payload.default is not self._payload.empty:
                return self._payload.default
            placed = ({**each, "loc": ("payload", *each["loc"])} for each in error.errors())
            problems = "; ".join(map(str, field_errors(placed)))
        except ValueError as error:
            problems = str(error)
        raise BadPayload(f"The payload does not fit {self._name}. {problems}", nothing_written=True)

    def payload_schema(self) -> dict[str, Any] | None:
        return self._adapter.json_schema() if self._adapter else None if self._payload else {"type": "null"}

    def bind(self, payload: RawJson, context: Context) -> Callable[[], Any]:
        parsed = self.parse(payload)
        by_position: list[object] = []
        by_name: dict[str, object] = {}
        for parameter in self._parameters:
            value = parsed if parameter is self._payload else context
            if parameter.kind is parameter.KEYWORD_ONLY or parameter.default is not parameter.empty:
                by_name[parameter.name] = value
            else:
                by_position.append(value)
        return partial(self.plain, *by_position, **by_name)

    def _place(self, parameter: inspect.Parameter) -> None:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            return
        untyped = parameter.annotation is parameter.empty
        if takes_context(parameter):
            self._parameters.append(parameter)
        elif self._payload is None:
            self._payload = parameter
            self._parameters.append(parameter)
            if not untyped and parameter.annotation not in (Any, object, RawJson):
                self._adapter = self._adapter_for(parameter)
        elif parameter.default is parameter.empty:
            raise TypeError(
                f"{self._name} takes {self._payload.name} as the payload, which leaves nothing for {parameter.name}. "
                "Put the payload's fields in one model, and annotate the context as Context."
            )

    def _adapter_for(self, parameter: inspect.Parameter) -> TypeAdapter[Any]:
        try:
            return TypeAdapter(parameter.annotation)
        except PydanticUserError as error:
            raise TypeError(f"JSON cannot be read into the type of {parameter.name} in {self._name}.") from error

"""Lets one description of a call serve both clients."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Generator
from contextlib import contextmanager
from functools import wraps
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from pydantic import BaseModel, ValidationError

from ..protocol.fields import field_errors
from .connection import Call
from .errors import Refused

P = ParamSpec("P")
R = TypeVar("R", bound=BaseModel)


class Blocking(ABC):
    @abstractmethod
    def send(self, call: Call[R]) -> R: ...


class Awaiting(ABC):
    @abstractmethod
    async def send(self, call: Call[R]) -> R: ...


@contextmanager
def refusing_invalid() -> Generator[None]:
    """A wrong argument raises the same error whether the client or the server notices it."""
    try:
        yield
    except ValidationError as error:
        raise Refused.invalid(field_errors(error)) from None


class operation(Generic[P, R]):
    """Decorates a method that returns a `Call`. On a client, calling the method sends it."""

    def __init__(self, describe: Callable[Concatenate[Any, P], Call[R]]) -> None:
        self._describe = describe

    @overload
    def __get__(self, client: Blocking, owner: type) -> Callable[P, R]: ...
    @overload
    def __get__(self, client: Awaiting, owner: type) -> Callable[P, Coroutine[Any, Any, R]]: ...
    def __get__(self, client: Blocking | Awaiting | None, owner: type) -> Callable[..., Any]:
        if client is None:
            return self._describe
        describe = MethodType(self._describe, client)

        @wraps(describe)
        def send(*args: Any, **kwargs: Any) -> Any:
            with refusing_invalid():
                return client.send(describe(*args, **kwargs))

        return send

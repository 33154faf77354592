"""The hash by which a replay notices that a step has other arguments than it had."""

import io
import json
import os
import re
import sys
from collections.abc import AsyncIterator, ItemsView, Iterator, KeysView, Mapping, Sequence, ValuesView
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta, tzinfo
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import partial
from hashlib import blake2b
from ipaddress import IPv4Address, IPv6Address
from pathlib import PurePath
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, cast
from uuid import UUID

from pydantic import AnyUrl, BaseModel, Secret, SecretBytes, SecretStr

from ...protocol import limits
from ...protocol.wire import RawJson
from .services import Surroundings, is_a_client

_SECRETS = (Secret, SecretStr, SecretBytes)
_WRITTEN_OUT = (
    date,
    time,
    timedelta,
    tzinfo,
    Decimal,
    Fraction,
    complex,
    UUID,
    PurePath,
    AnyUrl,
    IPv4Address,
    IPv6Address,
    range,
)
_OF_ONE_ATTEMPT = re.compile(r"onward-artifacts-\w+|onward-workers-\w+[/\\]\w+")
"""In the path of `artifact_dir`."""
_OBJECTS_DEEP = 8
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class UsedUp(Exception):
    """The arguments hold an iterator or an open file."""


def hash_of(key: str, name: str, arguments: object, handler: object = None) -> str:
    """The task's key and the step's name are the salt. A client does not count. Raises `UsedUp`."""
    data = (reader := _Reader(handler)).data(arguments)
    if reader.has_iterator:
        raise UsedUp
    return _digest([key, name, data])


def holds_a_secret(value: object) -> bool:
    """Pydantic writes one as stars."""
    (reader := _Reader(None, rows_by_key=False)).data(value)
    return reader.has_secret


class _Reader:
    """Finds the data in a value. Pydantic's conversion would use up an iterator, and would keep the order of a set."""

    def __init__(self, handler: object, rows_by_key: bool = True) -> None:
        self._around, self._rows_by_key = Surroundings(handler), rows_by_key
        self._objects: dict[tuple[int, int], tuple[object, str | None]] = {}
        """By id and depth, since objects may form a dense graph."""
        self._open_objects = 0
        self.has_iterator = self.has_secret = False

    def data(self, value: Any, within: tuple[int, ...] = ()) -> object:
        if id(value) in within or len(within) > limits.MAX_JSON_DEPTH or value is os.environ:
            return None
        within = (*within, id(value))
        if isinstance(value, _SECRETS):
            self.has_secret, value = True, cast(Any, value).get_secret_value()
        elif self._rows_by_key and _is_mapped(value):
            value = _identity(value, True) or _attributes(value)
        value = _unwrapped(value)
        if isinstance(value, (str, *_WRITTEN_OUT)):
            return _OF_ONE_ATTEMPT.sub("", str(cast(object, value)))
        if isinstance(value, int | float | None):
            return value
        if isinstance(value, bytes | bytearray):
            return value.hex()
        # Each collection is copied first, since a parallel step may change it.
        if isinstance(value, Sequence | ValuesView):
            return [self.data(each, within) for each in list(cast("list[Any]", value))]
        if isinstance(value, Mapping | set | frozenset | KeysView | ItemsView):
            items = cast("Mapping[Any, Any]", value).items() if isinstance(value, Mapping) else cast("set[Any]", value)
            return {"unordered": sorted((self.data(each, within) for each in list(items)), key=json.dumps)}
        if isinstance(value, FunctionType):
            captured = (self.data(each, within) for each in self._captured(value))
            return [each for each in captured if each is not None] or None
        if isinstance(value, MethodType):
            owner = value.__self__
            return self.data(owner, within) if _is_a_value(owner) else self._object(owner)
        return self._object(value)

    def _captured(self, function: FunctionType) -> Iterator[object]:
        """What a lambda or an inner function takes in place of arguments."""
        is_inner = "<locals>" in function.__qualname__
        if function.__name__ != "<lambda>" and (not is_inner or self._around.holds(function)):
            return
        yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # Its variable has no value yet.
                if not self._around.has_cell(cell) or _is_a_value(cell.cell_contents):
                    yield cell.cell_contents

    def _object(self, held: object) -> str | None:
        place = id(held), self._open_objects
        if place not in self._objects and self._open_objects < _OBJECTS_DEEP:
            state = self._state(held)
            self._open_objects += 1
            data = self.data(state)
            self._open_objects -= 1
            self._objects[place] = held, None if data is None else _digest(data)
        return self._objects.get(place, (held, None))[1]

    def _state(self, held: Any) -> object:
        """What stands for an object that is not plain data."""
        kind = cast(type, held.__class__)  # A lazy object gives the class of what it wraps.
        is_own, is_nested = self._around.is_own(kind), self._open_objects > 0
        if isinstance(held, type | ModuleType) or (kind.__module__.startswith("onward.") and not is_own):
            return None
        if hasattr(kind, "__array__"):  # NumPy, pandas and their like.
            with suppress(TypeError, RuntimeError):
                values = held if hasattr(kind, "tolist") else held.__array__()
                return values.tolist(), *(getattr(held, name) for name in ("axes", "name") if hasattr(kind, name))
        if identity := _identity(held, is_own):
            return identity
        if self._around.holds(held):
            return self._around.name_of(held)
        self.has_iterator |= not is_nested and _gets_used_up(held)
        if is_a_client(held):
            return None
        if not is_own and kind.__eq__ is not object.__eq__:
            return _ADDRESS.sub("", str(held))
        # Inside another object, a library's is more likely its machinery, such as a logger.
        return (_attributes(held) or None) if is_own or not is_nested else None


def _digest(data: object) -> str:
    return blake2b(json.dumps(data).encode(), digest_size=16).hexdigest()


def _gets_used_up(held: object) -> bool:
    if isinstance(held, io.IOBase):
        return not held.closed and held.readable()
    return issubclass(type(held), Iterator | AsyncIterator) and not hasattr(held, "execute")  # A cursor is used again.


def _unwrapped(value: Any) -> Any:
    if isinstance(value, Enum | RawJson):
        return value.value
    if isinstance(value, BaseModel):
        return dict(value)
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if isinstance(value, partial):
        bound = cast("partial[Any]", value)
        return bound.func, bound.args, bound.keywords
    if is_dataclass(value) and not isinstance(value, type):
        return {each.name: getattr(value, each.name, None) for each in fields(value)}
    return value


def _is_a_value(held: object) -> bool:
    """Anything else may be a service or a cache, which differs on a replay because the steps do not run."""
    is_frozen = getattr(getattr(held, "__dataclass_params__", None), "frozen", False)
    return is_frozen or isinstance(held, (str, bytes, int, float, tuple, frozenset, Enum, BaseModel, *_WRITTEN_OUT))


def _is_mapped(held: object) -> bool:
    return "sqlalchemy" in sys.modules and hasattr(type(held), "__mapper__")


def _identity(held: object, is_own: bool) -> object:
    """A row of a database counts by its key alone, since steps may change the rest."""
    if _is_mapped(held) and (key := sys.modules["sqlalchemy"].inspect(held).identity):
        return key
    for name in ("pk", "id") if is_own else ("pk",) if hasattr(held.__class__, "pk") else ():
        if (value := getattr(held, name, None)) is not None and _is_a_value(value):
            return (value,)
    return None


def _attributes(held: object) -> dict[str, object]:
    """The public ones."""
    slots = (name for kind in type(held).__mro__ for name in vars(kind).get("__slots__", ()))
    found = {name: getattr(held, name, None) for name in slots} | dict(getattr(held, "__dict__", {}))
    return {name: each for name, each in found.items() if not name.startswith("_")}

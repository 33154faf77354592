"""The hash by which a replay notices that a step has other arguments than it had."""

import inspect
import json
import re
import sys
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, Sequence, ValuesView
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import lru_cache, partial
from hashlib import blake2b
from ipaddress import IPv4Address, IPv6Address
from itertools import chain
from pathlib import PurePath
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, cast
from uuid import UUID

from pydantic import AnyUrl, BaseModel, Secret, SecretBytes, SecretStr

from ...protocol import limits
from ...protocol.wire import RawJson

_SECRETS = (Secret, SecretStr, SecretBytes)
_WRITTEN_OUT = (
    date,
    time,
    timedelta,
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
_OF_A_CLIENT = ("close", "aclose", "__enter__", "__aenter__")


def hash_of(key: str, name: str, arguments: object, handler: object = None) -> str:
    """The task's key and the step's name are the salt. A value that is not data, such as a client, does not count."""
    data = _Reader(lambda secret: secret.get_secret_value(), handler).data(arguments)
    return blake2b(json.dumps([key, name, data]).encode(), digest_size=16).hexdigest()


def holds_a_secret(value: object) -> bool:
    """Pydantic writes one as stars."""
    found: list[object] = []
    _Reader(found.append).data(value)
    return bool(found)


class _Reader:
    """Finds the data in a value. Pydantic's conversion would use up an iterator, and would keep the order of a set."""

    def __init__(self, reveal: Callable[[Any], object], handler: Any = None) -> None:
        self._reveal = reveal
        handler = inspect.unwrap(getattr(handler, "func", handler))
        self._inside = f"{getattr(handler, '__qualname__', '')}.<locals>."
        self._package = (getattr(handler, "__module__", None) or "").partition(".")[0]
        self._globals: dict[str, object] = getattr(handler, "__globals__", {})
        self._cells: tuple[CellType, ...] = getattr(handler, "__closure__", None) or ()
        """The variables around the handler. Like a module's, they outlive an attempt, and may be caches."""

    def data(self, value: Any, within: tuple[int, ...] = ()) -> object:
        if id(value) in within or len(within) > limits.MAX_JSON_DEPTH:
            return None
        within = (*within, id(value))
        value = self._reveal(value) if isinstance(value, _SECRETS) else _unwrapped(value)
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
            return self.data(owner, within) if _is_a_value(owner) or self._is_own_record(owner) else None
        if hasattr(type(cast(object, value)), "__array__"):  # NumPy, pandas and their like.
            with suppress(TypeError, RuntimeError):
                return self.data(value.__array__().tolist(), within)
        return self.data(_attributes(value) or None, within) if self._is_own_record(value) else None

    def _is_own_record(self, held: object) -> bool:
        """One that the handler finds around it, also as in `services.gateway`, is taken for a service."""
        if not _is_a_record(type(held), self._package):
            return False
        around = list(self._globals.values())
        for cell in self._cells:
            with suppress(ValueError):
                around.append(cell.cell_contents)
        holders = [each for each in around if type(each) is ModuleType or _is_a_record(type(each), self._package)]
        inside = (each for holder in holders for each in list(getattr(holder, "__dict__", {}).values()))
        return not any(each is held for each in chain(around, inside))

    def _captured(self, function: FunctionType) -> Iterator[object]:
        """What a lambda, or a function that the handler has defined, takes in place of arguments."""
        if function.__name__ != "<lambda>" and not function.__qualname__.startswith(self._inside):
            return
        yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # Its variable has no value yet.
                if not any(cell is each for each in self._cells) or _is_a_value(cell.cell_contents):
                    yield cell.cell_contents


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


@lru_cache(maxsize=1024)
def _is_a_record(kind: type, package: str) -> bool:
    """Whether it is a class of the user's own, and no client. What a library's object holds can change at any time."""
    top, path = kind.__module__.partition(".")[0], getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    is_of_a_library = top in sys.stdlib_module_names or top == "onward" or "-packages" in path
    is_own = top in (package, "__main__") or not is_of_a_library
    return is_own and not any(hasattr(kind, name) for name in _OF_A_CLIENT) and not issubclass(kind, type)


def _attributes(record: object) -> dict[str, object]:
    """The public ones. A row of a database counts by its id alone, since steps may change the rest."""
    state: Any = object.__getstate__(record)
    own, in_slots = cast("tuple[Any, Any]", state) if isinstance(state, tuple) else (state, None)
    found: dict[str, object] = {**(own or {}), **(in_slots or {})}
    for name in ("pk", "id"):
        if (identity := getattr(record, name, None)) is not None and _is_a_value(identity):
            return {name: identity}
    return {name: each for name, each in found.items() if not name.startswith("_")}

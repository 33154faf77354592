"""Tells services from data. A service's state differs in an honest replay, because the steps do not run again."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from types import CellType, ModuleType
from typing import Any, cast

_OF_A_CLIENT = ("close", "aclose", "__enter__", "__aenter__")
_DEPTH = 3
_WIDEST = 1000
"""A larger collection is a cache, and is not searched."""


def is_a_client(held: object) -> bool:
    return any(hasattr(type(held), name) for name in _OF_A_CLIENT)


class Surroundings:
    """What a handler finds around it: in its module's variables, and in its closure. That outlives an attempt."""

    def __init__(self, handler: Any) -> None:
        handler = inspect.unwrap(getattr(handler, "func", handler))
        self._package = (getattr(handler, "__module__", None) or "").partition(".")[0]
        self._globals: dict[str, object] = getattr(handler, "__globals__", {})
        names = getattr(getattr(handler, "__code__", None), "co_freevars", ())
        self._cells: dict[str, CellType] = dict(zip(names, getattr(handler, "__closure__", None) or (), strict=False))

    def has_cell(self, cell: CellType) -> bool:
        return any(cell is each for each in self._cells.values())

    def holds(self, held: object) -> bool:
        return id(held) in self._places

    def name_of(self, held: object) -> str | None:
        """Such as `GATEWAYS.eu`. The only one of its class needs no name, so a deployment may rename it."""
        has_twin = any(type(each) is type(held) and each is not held for _, each in self._places.values())
        return self._places[id(held)][0] if has_twin else None

    def is_own(self, kind: type) -> bool:
        """Whether it is the user's class, and no library's."""
        return _is_own(kind.__module__, self._package)

    @cached_property
    def _places(self) -> dict[int, tuple[str, object]]:
        """By id, each with its shortest path."""
        level = list(self._globals.items())
        for name, cell in self._cells.items():
            with suppress(ValueError):  # Its variable has no value yet.
                level.append((name, cell.cell_contents))
        found: dict[int, tuple[str, object]] = {}
        for depth in range(_DEPTH):
            level = [each for each in sorted(level, key=lambda each: each[0]) if not each[0].startswith("__")]
            new = [each for each in level if found.setdefault(id(each[1]), each) is each]
            level = [each for path, holder in new for each in self._inside(path, holder)] if depth < _DEPTH - 1 else []
        return found

    def _inside(self, path: str, holder: object) -> Iterator[tuple[str, object]]:
        kind = type(holder)
        if issubclass(kind, dict):
            inside = cast("dict[object, object]", holder)
        elif issubclass(kind, ModuleType | type):
            module = getattr(holder, "__name__" if issubclass(kind, ModuleType) else "__module__")
            inside = vars(holder) if _is_own(str(module), self._package) else {}
        else:
            inside = getattr(holder, "__dict__", {}) if self.is_own(kind) else {}
        for name, each in list(inside.items()) if len(inside) <= _WIDEST else ():
            if isinstance(name, str | int) and not str(name).startswith("__"):
                yield f"{path}.{name}", each


@lru_cache(maxsize=4096)
def _is_own(module: str, package: str) -> bool:
    top, path = module.partition(".")[0], getattr(sys.modules.get(module), "__file__", None) or ""
    return top in (package, "__main__") or not (
        top in sys.stdlib_module_names or top == "onward" or "-packages" in path
    )

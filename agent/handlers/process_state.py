"""The settings that all the code of a process shares, and that one handler can change for the next."""

import os
import signal
import sys
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

_SETS_A_VARIABLE = ("os.putenv", "os.unsetenv")
_SIGNALS = sorted(signal.valid_signals() & set(signal.Signals))


class ProcessState:
    """A worker's, as the module's import left it."""

    def __init__(self, renewed: Collection[str]) -> None:
        """`renewed` are the variables that the worker sets for each attempt."""
        self._renewed = renewed
        self._umask = _umask(0o077)
        self._first, self._first_variables = self._state(), dict(os.environ)
        self._variables: dict[str, str | None] = {}
        """Those that have been set or removed since. Reading all of them takes longer than a small task does."""
        self._changed: str | None = None
        self._looked_at = 0.0
        sys.addaudithook(self._audit)

    def changed(self, max_age: float = 0) -> str | None:
        """Names a part that has been seen to differ. A look costs as much as a small async task does."""
        if self._changed is None and (now := time.monotonic()) - self._looked_at >= max_age:
            self._changed = next((name for name, value in self._state().items() if value != self._first[name]), None)
            self._looked_at = now
            if any(value != self._first_variables.get(name) for name, value in self._variables.copy().items()):
                self._changed = self._changed or "environment"
        return self._changed

    def _state(self) -> dict[str, object]:
        return {
            "working folder": _file("."),
            "umask": _umask(self._umask),
            "environment": id(os.environ),
            "standard streams": (sys.stdin, sys.stdout, sys.stderr, _file(0), _file(1), _file(2)),
            "signal handlers": [signal.getsignal(each) for each in _SIGNALS],
            "alarm": sys.platform != "win32" and signal.getitimer(signal.ITIMER_REAL)[0] > 0,
        }

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _SETS_A_VARIABLE and (name := os.fsdecode(arguments[0])) not in self._renewed:
            self._variables[name] = os.fsdecode(arguments[1]) if event == "os.putenv" else None


def watch_folder() -> Callable[[], str | None]:
    """For an agent inside a program, which may change the other settings for reasons of its own."""
    first = _file(".")
    return lambda: "working folder" if _file(".") != first else None


def _umask(expected: int) -> int:
    """It can be read only by setting it. If it is as expected, other threads see no change."""
    if (found := os.umask(expected)) != expected:
        os.umask(found)
    return found


def _file(which: str | int) -> tuple[int, int] | None:
    with suppress(OSError):
        found = os.stat(which)
        return found.st_dev, found.st_ino

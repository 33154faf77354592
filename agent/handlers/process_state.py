"""The settings that all the code of a process shares, and that one handler can change for the next."""

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_SETS_A_VARIABLE = ("os.putenv", "os.unsetenv")
_SIGNALS = sorted(signal.valid_signals() & set(signal.Signals))


class ProcessState:
    """A worker's, as the module's import left it."""

    def __init__(self) -> None:
        self._first, self._environment = _state(), _environment()
        self._variable_was_set = False
        sys.addaudithook(self._audit)  # Reading the whole environment takes longer than a small task does.
        self._changed: str | None = None
        self._looked_at = 0.0

    def changed(self, max_age: float = 0) -> str | None:
        """Names a part that has been seen to differ. A look costs as much as a small async task does."""
        if self._changed is None and (now := time.monotonic()) - self._looked_at >= max_age:
            self._changed = next((name for name, value in _state().items() if value != self._first[name]), None)
            self._looked_at = now
            if self._variable_was_set and _environment() != self._environment:
                self._changed = self._changed or "environment"
        return self._changed

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _SETS_A_VARIABLE and not os.fsdecode(arguments[0]).startswith("ONWARD_"):
            self._variable_was_set = True


def watch_folder() -> Callable[[], str | None]:
    """For an agent inside a program, which may change the other settings for reasons of its own."""
    first = _file(".")
    return lambda: "working folder" if _file(".") != first else None


def _state() -> dict[str, object]:
    return {
        "working folder": _file("."),
        "environment": id(os.environ),
        "standard streams": (sys.stdin, sys.stdout, sys.stderr, _file(0), _file(1), _file(2)),
        "signal handlers": [signal.getsignal(each) for each in _SIGNALS],
        "alarm": sys.platform != "win32" and signal.getitimer(signal.ITIMER_REAL)[0] > 0,
    }


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("ONWARD_")}


def _file(which: str | int) -> tuple[int, int] | None:
    with suppress(OSError):
        found = os.stat(which)
        return found.st_dev, found.st_ino

"""When a client tries a call again by itself."""

import random
import time
from typing import Any, NamedTuple

from .connection import Call
from .errors import Refused, Unavailable

RETRY_FOR = 10.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
_JITTER = random.SystemRandom()  # Forked processes would share the state of any other.


class RetryRule(NamedTuple):
    seconds: float
    """Counted from the first failure."""
    only_in_doubt: bool = False
    """Repeat only a write that may have been stored. A person at a terminal wants other errors at once."""


class Retries:
    """The tries of one call."""

    def __init__(self, call: Call[Any], rule: RetryRule) -> None:
        self._call, self._rule = call, rule
        self._deadline: float | None = None
        self._pause = _FIRST_PAUSE
        self._in_doubt = False

    def pause_after(self, error: Unavailable | Refused) -> float:
        """The seconds until the next try. If there is none, it raises what the caller must see."""
        if isinstance(error, Refused):
            # A refused token says nothing about the try before it.
            raise self._final(Unavailable(str(error))) if self._in_doubt and error.status in (401, 403) else error
        self._in_doubt |= error.was_sent and self._call.method != "GET"
        now = time.monotonic()
        self._deadline = now + self._rule.seconds if self._deadline is None else self._deadline
        is_allowed = self._call.repeat_with is not None if self._in_doubt else not self._rule.only_in_doubt
        if not (is_allowed and error.may_pass) or now >= self._deadline:
            raise self._final(error)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        return min(error.retry_after or self._pause * _JITTER.uniform(0.5, 1), self._deadline - now)

    def _final(self, error: Unavailable) -> Unavailable:
        if self._in_doubt:
            error.was_sent, error.repeat_with = True, self._call.repeat_with or {}
            given = ", ".join(f"{name} {value}" for name, value in error.repeat_with.items())
            advice = f" It is safe to repeat if you give {given}." if given else ""
            error.args = (f"{error} The request may have been recorded.{advice}",)
        return error

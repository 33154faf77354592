"""What kind of error an attempt reported, and what it says about the service behind the task."""

import re

from .events import Cause, ErrorKind, ReadBack

# Only an error's type is read. Its message may quote anything, such as a test that expects a timeout.
_PHRASES: dict[Cause, tuple[str, ...]] = {
    "timeout": ("timeout", "timed out", "time out", "etimedout", "deadline exceeded"),
    "auth": (
        *("auth", "authentication", "authorization", "authorisation", "unauthorized", "unauthenticated"),
        *("forbidden", "permission", "credential", "credentials", "access denied"),
    ),
    "config": ("config", "configuration", "configured", "misconfigured", "certificate"),
    "disconnect": (
        *("disconnect", "disconnected", "connection", "connect", "network", "broken pipe", "remote protocol"),
        *("econnreset", "econnrefused"),
    ),
    "overload": ("overload", "overloaded", "rate limit", "rate limited", "too many requests", "unavailable"),
}
_KIND_OF: dict[Cause, ErrorKind] = {
    "overload": "transient",
    "timeout": "transient",
    "disconnect": "transient",
    "auth": "permanent",
    "config": "permanent",
}
_CUT_SHORT = frozenset({"attempt_timeout", "agent_stopped", "killed", "stopped"})
AGENTS_OWN = _CUT_SHORT | {"not_started"}
"""Errors that an agent raises about itself. They say nothing of a route."""
NO_VERDICT = _CUT_SHORT | {"bad_result", "bad_result_file"}
"""The work did not say that it failed: it was cut short, or what it said could not be read."""

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def classify(
    kind: ErrorKind | None, http_status: int | None, type: str | None, read_back: ReadBack | None = None
) -> tuple[ErrorKind, Cause | None]:
    """An explicit kind wins, then the HTTP status, then the type."""
    if http_status is not None and http_status >= 400:
        cause = _of_status(http_status)
        implied = _KIND_OF[cause] if cause else "permanent" if http_status < 500 else "unknown"
    else:
        cause = None if type in AGENTS_OWN else _of_type(type or "")
        implied = _KIND_OF[cause] if cause else "transient" if type in _CUT_SHORT else "unknown"
    if cause is None and kind == "transient" and type not in AGENTS_OWN:
        cause = "overload"  # All that is known is "try later".
    return kind or implied, cause or ("unreadable" if read_back == "cannot_tell" else None)


def _of_status(status: int) -> Cause | None:
    if status in (408, 504):
        return "timeout"
    if status == 429 or (status >= 500 and status not in (501, 505)):
        return "overload"
    return "auth" if status in (401, 403, 407) else None


def _of_type(type: str) -> Cause | None:
    words = f" {' '.join(_WORD.findall(type)).lower()} "
    return next((cause for cause, phrases in _PHRASES.items() if any(f" {each} " in words for each in phrases)), None)

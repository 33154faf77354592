"""What a handler raises to say what should follow."""

from datetime import datetime, timedelta
from typing import ClassVar

from ...domain.task.events import ErrorKind


class TaskError(Exception):
    """Raised `from` an HTTP error, it carries that error's status and Retry-After."""

    kind: ClassVar[ErrorKind] = "unknown"
    retry_after: float | str | datetime | None = None

    def __init__(self, message: str = "", *, nothing_written: bool = False) -> None:
        super().__init__(message)
        self.nothing_written = nothing_written


class TryLater(TaskError):
    """Asks for a retry.

    It is granted if `nothing_written` is true of the whole attempt, or the task is `idempotent` or has
    `verify`. Otherwise the task is in doubt. `retry_after` may be a Retry-After header as it came.
    """

    kind = "transient"

    def __init__(
        self,
        message: str = "",
        *,
        retry_after: float | str | timedelta | datetime | None = None,
        nothing_written: bool = False,
    ) -> None:
        super().__init__(message, nothing_written=nothing_written)
        self.retry_after = retry_after.total_seconds() if isinstance(retry_after, timedelta) else retry_after


class GiveUp(TaskError):
    """Fails the task for good."""

    kind = "permanent"


class Reject(Exception):
    """Turns the work down. `redo` names the stage to go back to, whose next round is given `note`."""

    def __init__(self, note: str = "", *, redo: str | None = None, result: object = None) -> None:
        super().__init__(note)
        self.redo = redo
        self.result = result


class RequestsSpent(TryLater):
    """One more request would pass the task's `retry.max_requests`."""


class BadPayload(GiveUp):
    """The payload does not fit the handler's annotation."""

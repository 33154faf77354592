"""What a runner is given, and what it gives back."""

import asyncio
from typing import Protocol

from pydantic import ValidationError

from ..domain.task_events import Effects, ErrorKind
from ..protocol.fields import field_errors
from ..protocol.work import Assignment, Ending, Error, Progress
from .link import Link
from .output import Output


class Attempt:
    """A runner's handle on one attempt. Use it from the worker's event loop only."""

    __slots__ = ("_link", "_output", "_tasks", "assignment", "interruption", "stopping")

    def __init__(self, assignment: Assignment, link: Link, tasks: asyncio.TaskGroup) -> None:
        self.assignment = assignment
        self.stopping = asyncio.Event()
        """Set when the work must end: it timed out, was cancelled, or the agent is leaving."""
        self.interruption: Ending | None = None
        """Once `stopping` is set, what to report for work that was cut short."""
        self._link = link
        self._tasks = tasks
        self._output: Output | None = None

    def log(self, text: str) -> None:
        self._opened().write(text)

    def progress(self, value: object) -> None:
        """Only the latest value is sent. One that is not JSON, or too large, raises `ValueError`."""
        try:
            report = Progress.model_validate({"attempt_id": self.assignment.attempt_id, "progress": value})
        except ValidationError as error:
            raise ValueError(str(field_errors(error)[0])) from None
        self._opened().set_progress(report.progress)

    def stop(self, interruption: Ending) -> None:
        """The first cause stands."""
        self.interruption = self.interruption or interruption
        self.stopping.set()

    async def flush(self) -> None:
        if self._output:
            await self._output.flush()

    def _opened(self) -> Output:
        self._output = self._output or Output(self._link, self.assignment, self._tasks)
        return self._output


class Runner(Protocol):
    """Does one kind of task. Once `attempt.stopping` is set, it ends its work and returns soon."""

    async def __call__(self, assignment: Assignment, attempt: Attempt, /) -> Ending: ...


def failure(message: str, type: str, kind: ErrorKind | None = None, effects: Effects = "unknown") -> Ending:
    return Ending(outcome="failed", error=Error.of(message=message, type=type, kind=kind, effects=effects))

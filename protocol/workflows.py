"""The calls that the attempt of a workflow makes, and signals."""

from datetime import datetime
from typing import Annotated, Self

from pydantic import Field, SkipValidation, model_validator

from ..domain.reply import Reply
from ..domain.workflow.journal import MAX_STEPS
from . import limits
from .fields import Flag, Json, Name, Positive, Request, Seconds, TaskId
from .problems import ItemResult
from .submissions import Declaration, Submission
from .tasks import Step, Task
from .wire import JSON_NULL
from .work import Ending, StepName


class StepStart(Request):
    name: Name
    policy: Declaration | None = None
    arguments: Name | None = None
    """A salted hash. If a replay brings another, the step is in doubt."""
    result_does_not_fit: Flag = False
    """The step has succeeded, but the handler cannot use its result. That puts it in doubt."""


class StepFinish(Ending):
    name: Name
    number: Positive = 1
    """The step's `tries`, as its start gave it."""

    @model_validator(mode="after")
    def _is_no_ending_of_a_task(self) -> Self:
        if self.outcome not in ("succeeded", "failed"):
            raise ValueError("a step's outcome is succeeded or failed")
        return self


class Sleep(Request):
    name: Name
    seconds: Seconds


class Wait(Request):
    name: StepName
    """Each wait has its own, such as approval#1."""
    signal: Name
    timeout: Seconds | None = None
    alert_after: Seconds | None = None


class Spawn(Request):
    name: Name
    task: Submission
    detached: Flag = False
    """It is not cancelled with its parent."""
    arguments: Name | None = None


class StepCall(Request):
    """It has exactly one of `start`, `finish`, `sleep`, `wait`, `spawn` and `join`."""

    id: TaskId
    attempt_id: Name
    start: StepStart | None = None
    finish: StepFinish | None = None
    sleep: Sleep | None = None
    wait: Wait | None = None
    spawn: Spawn | None = None
    join: Annotated[tuple[Name, ...], Field(max_length=MAX_STEPS, fail_fast=True)] | None = None
    """The names of children."""

    @model_validator(mode="after")
    def _asks_one_thing(self) -> Self:
        if (self.start, self.finish, self.sleep, self.wait, self.spawn, self.join).count(None) != 5:
            raise ValueError("give exactly one of start, finish, sleep, wait, spawn and join")
        return self


class StepCalls(Request):
    calls: Annotated[list[SkipValidation[StepCall]], Field(max_length=limits.MAX_BATCH)]


class StepResult(ItemResult):
    step: Step | None = None
    """How the step now stands. Run it only if a start leaves it `running`."""
    is_late: bool = False
    """The result was taken, but the attempt no longer holds the task, and must stop."""
    children: list[Task] | None = None
    """For a join, once all have ended: the first of them, in order. If some are left out, join those again."""


class StepResults(Reply):
    results: list[StepResult]


class Signal(Request):
    name: Name
    data: Json = JSON_NULL
    key: Name | None = None
    """A signal with the name and the key of an earlier one is not kept again."""


class SignalKept(Reply):
    id: str
    name: str
    key: str | None
    number: int
    """Its place among the task's signals, from 1."""
    at: datetime

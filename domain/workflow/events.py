"""What a workflow records in its task's stream. A sleep, a wait for a signal and a child are kinds of step."""

from typing import Literal

from pydantic import AwareDatetime

from ..event import Event, Intervention, Value
from ..task.events import Decision, Failure, IfAbsent, InheritedEffect, Report, Status
from ..task.policy import Declaration

StepType = Literal["step", "sleep", "signal", "child"]
StepStatus = Literal["running", "retrying", "waiting", "in_doubt", "succeeded", "failed"]


class StepStarted(Event):
    type = "StepStarted"
    content = frozenset({"arguments"})
    attempt_id: str
    name: str
    declared: Declaration | None = None
    arguments: str | None = None
    """A salted hash."""
    if_absent: IfAbsent | None = None


class StepFinished(Report, Decision):
    """`status` is the step's."""

    type = "StepFinished"

    name: str


class StepLost(Event, Decision):
    """Its attempt ended while it was open. `status` is the step's."""

    type = "StepLost"

    name: str
    error: Failure | None = None
    """Set if the attempt has surely stopped."""


class StepDoubted(Event):
    """A replay reached it, and cannot safely go on."""

    type = "StepDoubted"
    content = frozenset({"arguments"})
    name: str
    reason: str
    is_disputed: bool = False
    arguments: str | None = None


class StepReportRefused(Report):
    """The step had been settled or started again. The effect that it reports may be real."""

    type = "StepReportRefused"

    name: str
    key: str | None = None


class StepResolved(Intervention):
    type = "StepResolved"
    content = frozenset({"reason", "result"})
    name: str
    outcome: Literal["succeeded", "failed", "retry"]
    result: str | None = None


class WaitBegan(Event):
    """For a time, or for a signal. A signal that has come already is taken at once."""

    type = "WaitBegan"

    name: str
    signal: str | None = None
    until: AwareDatetime | None = None
    alert_after: float | None = None


class WaitEnded(Event):
    """Its time has come. For a wait for a signal, that is its timeout."""

    type = "WaitEnded"

    name: str


class Signalled(Event):
    """The oldest wait for it that has not run out takes it. If there is none, it is kept."""

    type = "Signalled"
    content = frozenset({"payload"})
    name: str
    key: str | None = None
    payload: str | None = None


class Spawned(Event):
    type = "Spawned"
    content = frozenset({"arguments"})
    name: str
    child: str
    arguments: str | None = None


class ChildChanged(Event):
    """A child has ended, or a resubmission has taken its place."""

    type = "ChildChanged"

    name: str
    child: str
    ended_as: Status | None = None


class Joined(Event):
    """The handler has seen that these children did not succeed, so no later resubmission takes their place."""

    type = "Joined"

    names: tuple[str, ...]


class KeptStep(Value):
    """The fields of a `Step` that are not content."""

    name: str
    type: StepType = "step"
    status: StepStatus
    generation: int = 1
    effect: InheritedEffect = InheritedEffect()
    error: Failure | None = None
    due_at: AwareDatetime | None = None
    started_at: AwareDatetime | None = None
    finished_at: AwareDatetime | None = None
    signal: str | None = None
    alert_after: float | None = None
    child: str | None = None
    ended_as: Status | None = None
    is_joined: bool = False


class KeptSignal(Value):
    name: str
    key: str | None = None
    at: AwareDatetime
    taken_by: str | None = None


class Inherited(Event):
    """Some of the steps or signals that a resubmission takes over."""

    type = "Inherited"
    content = frozenset({"contents"})
    steps: tuple[KeptStep, ...] = ()
    signals: tuple[KeptSignal, ...] = ()
    contents: tuple[tuple[str | None, ...], ...] = ()
    """For each step, its `STEP_CONTENT`. Then for each signal, its payload."""


STEP_CONTENT = ("result", "evidence", "message", "arguments")

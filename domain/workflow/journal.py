"""A workflow's steps and signals. The maps are persistent, so one more step costs the same however many there are."""

from collections.abc import Mapping
from datetime import datetime
from operator import attrgetter
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace
from rpds import HashTrieMap, HashTrieSet

from ..task.effects import NOT_BEGUN, Effect
from ..task.events import Failure, IfAbsent, Status
from ..task.policy import Budget, Policy
from .events import StepStatus, StepType

MAX_STEPS = 10_000
"""Of each type, and of signals."""
MAX_SIZE = 64 * 1024 * 1024
"""Of results and signals together."""
MAX_OPEN = 1000
MAX_DEPTH = 10

Awaiting = Literal["awaiting_signal", "awaiting_children", "sleeping"]


class Step(Struct, frozen=True):
    name: str
    type: StepType
    status: StepStatus
    place: int = 0
    """In the order of their first events."""
    generation: int = 1
    """It rises when a person asks for a new effect under the same name."""
    started_at: datetime | None = None
    finished_at: datetime | None = None
    due_at: datetime | None = None
    """Of its next try, or of the end of its wait."""
    result: str | None = None
    evidence: str | None = None
    error: Failure | None = None
    message: str | None = None
    reason: str | None = None
    """Why it has its status."""
    arguments: str | None = None
    is_disputed: bool = False
    """A replay cannot use its record. It is in doubt, and keeps its `status` for when that is settled."""
    other_arguments: str | None = None
    has_changed_arguments: bool = False
    """A person has accepted other arguments for it."""

    tries: int = 0
    unreported: tuple[tuple[str, int], ...] = ()
    """The tries whose report would still count: the latest, and the last that did more than read back. Each is its
    attempt's id and its number."""
    policy: Policy = Policy()
    effect: Effect = NOT_BEGUN
    effect_before: Effect = NOT_BEGUN
    budget: Budget = Budget()
    if_absent: IfAbsent | None = None

    signal: str | None = None
    alert_after: float | None = None

    child: str | None = None
    ended_as: Status | None = None
    """The child's final status. The step itself has succeeded as soon as the child exists."""
    is_joined: bool = False

    @property
    def shown_status(self) -> StepStatus:
        return "in_doubt" if self.is_disputed else self.status

    @property
    def is_over(self) -> bool:
        return self.shown_status in ("succeeded", "failed")

    @property
    def may_change(self) -> bool:
        """A child that has not ended, or whose resubmission could still take its place."""
        return self.child is not None and self.ended_as != "succeeded" and not self.is_joined

    @property
    def size(self) -> int:
        return len(self.result or "") + len(self.evidence or "") + len(self.message or "")


class Signal(Struct, frozen=True):
    name: str
    key: str | None
    at: datetime
    payload: str | None
    taken_by: str | None = None


class Suspension(Struct, frozen=True):
    """What will wake the task: any one of `waits`, or all the children of one join."""

    awaiting: Awaiting
    waits: frozenset[str]
    joins_of: Mapping[str, tuple[int, ...]]
    """For each child's name, the joins that it belongs to."""
    unended: tuple[int, ...]
    """For each join, how many of its children have not ended."""
    has_timer: bool
    alert_after: float | None


_NO_NAMES: "HashTrieSet[str]" = HashTrieSet()


class Journal(Struct, frozen=True):
    steps: "HashTrieMap[str, Step]" = HashTrieMap()
    counts: "HashTrieMap[StepType, int]" = HashTrieMap()
    by_status: "HashTrieMap[StepStatus, HashTrieSet[str]]" = HashTrieMap()
    """The names of the steps that are not over."""
    signals: "HashTrieMap[int, Signal]" = HashTrieMap()
    """Numbered from 1."""
    signal_keys: "HashTrieMap[tuple[str, str], int]" = HashTrieMap()
    unread: "HashTrieMap[str, tuple[int, ...]]" = HashTrieMap()
    """By name: the signals that no wait has taken, oldest first."""
    listening: "HashTrieMap[str, tuple[str, ...]]" = HashTrieMap()
    """By a signal's name: the waits for it, oldest first."""
    size: int = 0
    suspension: Suspension | None = None
    """The latest. It applies only while the task is suspended."""

    def in_order(self) -> list[Step]:
        return sorted(self.steps.values(), key=attrgetter("place"))

    def signals_in_order(self) -> list[Signal]:
        return [self.signals[number] for number in range(1, len(self.signals) + 1)]

    def count(self, status: StepStatus) -> int:
        return len(self.by_status.get(status, _NO_NAMES))

    def that_are(self, status: StepStatus) -> list[Step]:
        return sorted((self.steps[name] for name in self.by_status.get(status, _NO_NAMES)), key=attrgetter("place"))

    def put(self, step: Step) -> "Journal":
        before, counts, by_status = self.steps.get(step.name), self.counts, self.by_status
        if before is None:
            step, counts = replace(step, place=len(self.steps)), counts.insert(step.type, counts.get(step.type, 0) + 1)
        elif not before.is_over:
            by_status = by_status.insert(before.shown_status, by_status[before.shown_status].discard(step.name))
        if not step.is_over:
            by_status = by_status.insert(
                step.shown_status, by_status.get(step.shown_status, _NO_NAMES).insert(step.name)
            )
        # A wait's result is its signal, which is counted already.
        grown = 0 if step.type == "signal" else step.size - (before.size if before else 0)
        steps = self.steps.insert(step.name, step)
        return replace(self, steps=steps, counts=counts, by_status=by_status, size=self.size + grown)

    def with_signal(self, signal: Signal) -> "Journal":
        number, keys, unread = len(self.signals) + 1, self.signal_keys, self.unread
        if signal.key is not None:
            keys = keys.insert((signal.name, signal.key), number)
        if signal.taken_by is None:
            unread = unread.insert(signal.name, (*unread.get(signal.name, ()), number))
        size = self.size + len(signal.payload or "")
        return replace(self, signals=self.signals.insert(number, signal), signal_keys=keys, unread=unread, size=size)

    def for_next_stage(self) -> "Journal":
        """Steps belong to one stage in one round. Signals belong to the task."""
        size = self.size - sum(each.size for each in self.steps.values() if each.type != "signal")
        return Journal(signals=self.signals, signal_keys=self.signal_keys, unread=self.unread, size=size)


EMPTY = Journal()

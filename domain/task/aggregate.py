"""The task aggregate: its state, which only `state_machine.evolve` changes."""

from collections.abc import Mapping
from datetime import datetime
from types import MappingProxyType
from typing import Literal, NamedTuple

from msgspec import Struct

from ..scopes import Placement
from ..workflow.journal import EMPTY, Journal, Suspension
from .effects import NOT_BEGUN, Effect, readable_at
from .events import (
    CLAIMABLE,
    FINAL,
    Blocked,
    Finished,
    Held,
    IfAbsent,
    NextStage,
    Parent,
    ReapCause,
    Redated,
    Relative,
    Status,
    Submitted,
)
from .policy import Budget, Declaration, OwnPolicy, Policy, policy_of
from .spec import Spec

TASK_PREFIX = "task/"
MAX_ID = 200


Ending = Literal["succeeded", "failed", "rejected", "suspended", "reaped", "cancelled"]

_EMPTY: Mapping[str, Effect] = MappingProxyType({})


def task_stream(task_id: str) -> str:
    return TASK_PREFIX + task_id


class Attempt(Struct, frozen=True):
    number: int
    attempt_id: str
    agent: str
    claimed_at: datetime
    route: str
    key: str
    stage: str | None = None
    round: int = 1
    claimed_by: str = ""
    """The name of the agent's token."""
    timeout: float | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    outcome: Ending | None = None
    reaped_for: ReapCause | None = None
    report: Finished | None = None
    report_refused: bool = False

    @property
    def has_reported(self) -> bool:
        return self.report is not None or self.report_refused


class Run(Struct, frozen=True):
    """One stage in one round. Once it has an outcome it never changes."""

    name: str
    round: int
    agent: str | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    outcome: Ending | None = None
    result: str | None = None
    note: str | None = None
    """Why it was rejected, or failed."""


class Place(NamedTuple):
    """What a person's decision is about. In a request, None is a part that was not given."""

    stage: str | None = None
    round: int | None = None
    attempt: int | None = None
    step: str | None = None


class Decided(NamedTuple):
    place: Place
    verdict: Literal["approved", "rejected", "succeeded", "failed", "retry"]
    redo: str | None
    actor: str


class Task(Struct, frozen=True):
    id: str
    version: int
    submitted: Submitted
    plan: Spec
    """As submitted and amended."""
    spec: Spec
    """The plan, with the current stage's settings."""
    policy: Policy
    """What applies to the current effect, by what its handler last declared."""
    status: Status
    created_at: datetime
    updated_at: datetime
    due_at: datetime
    """When the present wait began, or will."""
    started_at: datetime | None = None
    finished_at: datetime | None = None
    attempts: tuple[Attempt, ...] = ()
    runs: tuple[Run, ...] = ()
    extra_round: NextStage | None = None
    """Set when `max_rounds` is used up: the round that a person may still grant."""
    blocked: Blocked | None = None
    budget: Budget = Budget()
    note: str | None = None
    """Why the task has its status, where the status alone does not say."""
    result: str | None = None
    evidence: str | None = None
    hold: Held | None = None
    unchecked: bool = False
    """It may have run after the backup that it was restored from, and nobody has released it since."""
    flag: str | None = None
    successor: str | None = None
    successor_is_followed: bool = False
    effect: Effect = NOT_BEGUN
    """The current one."""
    effect_before: Effect = NOT_BEGUN
    """The current effect, as it was before the latest attempt started."""
    stage_effects: Mapping[str, Effect] = _EMPTY
    """The latest effect of each other stage, by the stage's name."""
    unproven_result: str | None = None
    """The result of a run that reported success, until a read-back confirms it."""
    decisions: tuple[Decided, ...] = ()
    followed: tuple[tuple[str, str], ...] = ()
    aging_from: datetime | None = None
    """Where later than `due_at`, the instant from which `expire_after` counts."""
    redated: Redated | None = None
    notes: int = 0
    """How many of its latest events are only the watchdog's notes."""
    if_absent: IfAbsent | None = None
    damaged: tuple[str, ...] = ()
    """Routing fields that were missing when it was imported, and still are."""
    source_rows: str | None = None
    purged: bool = False
    unshared: tuple[Relative, ...] = ()
    journal: Journal = EMPTY
    size: int = 0
    """The length of its content, so that pages and caches can be bounded."""

    @property
    def stream(self) -> str:
        return self.submitted.originator_id

    @property
    def key(self) -> str:
        return self.submitted.key or self.id

    @property
    def placement(self) -> Placement:
        return Placement.of(self.plan)

    @property
    def parent(self) -> Parent | None:
        return self.submitted.parent

    @property
    def follows_parent(self) -> bool:
        """Whether it would be cancelled with its parent."""
        return self.parent is not None and not self.parent.detached and self.status not in FINAL

    @property
    def suspension(self) -> Suspension | None:
        return self.journal.suspension if self.status == "suspended" else None

    @property
    def last_attempt(self) -> Attempt | None:
        return self.attempts[-1] if self.attempts else None

    @property
    def run(self) -> Run | None:
        return self.runs[-1] if self.runs else None

    @property
    def stage(self) -> str | None:
        return self.runs[-1].name if self.runs else None

    @property
    def never_claimed(self) -> bool:
        """At any stage, here or in a system that it was imported from."""
        return not self.attempts and self.started_at is None and self.status not in ("succeeded", "failed")

    @property
    def claimed_at_this_stage(self) -> bool:
        if not (self.attempts and self.runs):
            return bool(self.attempts)
        attempt, run = self.attempts[-1], self.runs[-1]
        return (attempt.stage, attempt.round) == (run.name, run.round)

    @property
    def latest_runs(self) -> list[Run]:
        """The last that each stage has finished, in the order of the stages."""
        return list({run.name: run for run in self.runs if run.outcome}.values())

    @property
    def sent_back_by(self) -> Run | None:
        """The run whose rejection or failure began this round."""
        return next((run for run in reversed(self.runs) if run.round < self.runs[-1].round), None)

    @property
    def awaits_approval(self) -> bool:
        if not self.runs or self.extra_round or self.status not in CLAIMABLE:
            return False
        return any(stage.manual and stage.name == self.stage for stage in self.plan.stages)

    @property
    def route(self) -> str:
        return self.spec.route or self.spec.kind

    @property
    def round(self) -> int:
        return self.runs[-1].round if self.runs else 1

    @property
    def place(self) -> Place:
        return Place(self.stage, self.round, len(self.attempts))

    @property
    def awaited(self) -> tuple[str, ...]:
        """The ids of `after`, with resubmissions in place of the tasks that they replace."""
        replaced = dict(self.followed)
        return tuple(replaced.get(name, name) for name in self.plan.after) if replaced else self.plan.after

    @property
    def awaits_read_back(self) -> bool:
        return self.effect.may_have_happened and self.policy.verify

    @property
    def read_back_at(self) -> datetime | None:
        return readable_at(self.effect, self.policy)

    @property
    def requests_left(self) -> int | None:
        limit = self.policy.retry.max_requests
        return None if limit is None else max(limit - self.budget.requests, 0)

    def effect_of(self, stage: str | None) -> Effect:
        return self.effect if stage is None or stage == self.stage else self.stage_effects.get(stage, NOT_BEGUN)

    def policy_for(self, own: OwnPolicy, declared: Declaration | None) -> Policy:
        return policy_of(own, declared, self.submitted.queue_defaults)

    def attempt(self, attempt_id: str) -> Attempt | None:
        for attempt in reversed(self.attempts):
            if attempt.attempt_id == attempt_id:
                return attempt
        return None

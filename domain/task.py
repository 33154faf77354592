"""The task aggregate: its state, which only `folding.evolve` changes."""

from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct

from .codes import Code
from .spec import Spec
from .task_events import (
    CLAIMABLE,
    Blocked,
    Failure,
    Finished,
    Held,
    IfAbsent,
    NextStage,
    ReadBack,
    ReapCause,
    Status,
    Submitted,
)

TASK_PREFIX = "task/"
MAX_ID = 200


Ending = Literal["succeeded", "failed", "rejected", "reaped", "cancelled"]


def task_stream(task_id: str) -> str:
    return TASK_PREFIX + task_id


class Attempt(Struct, frozen=True):
    number: int
    attempt_id: str
    agent: str
    claimed_at: datetime
    route: str
    inherits_doubt: bool
    """An earlier attempt may have written."""
    stage: str | None = None
    round: int = 1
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


class Budget(Struct, frozen=True):
    """What the retry policy has spent. An operator's retry begins a new one."""

    runs: int = 0
    unstarted_claims: int = 0
    requests: int = 0
    read_backs: int = 0
    """Attempts that were only to read back."""
    first_failed_at: datetime | None = None


class Task(Struct, frozen=True):
    id: str
    version: int
    submitted: Submitted
    plan: Spec
    """As submitted and amended."""
    spec: Spec
    """The plan, with the current stage's settings."""
    status: Status
    created_at: datetime
    updated_at: datetime
    due_at: datetime
    """When the present wait began, or will."""
    started_at: datetime | None = None
    finished_at: datetime | None = None
    attempts: tuple[Attempt, ...] = ()
    runs: tuple[Run, ...] = ()
    impasse: NextStage | None = None
    """The round that it would begin next, had it any left."""
    blocked: Blocked | None = None
    budget: Budget = Budget()
    note: str | None = None
    """Why the task has its status, where the status alone does not say."""
    result: str | None = None
    evidence: str | None = None
    hold: Held | None = None
    flag: Code | None = None
    successor: str | None = None
    may_have_written: bool = False
    """An attempt has started, and nobody has said that it had no effect."""
    if_absent: IfAbsent | None = None
    damaged: tuple[str, ...] = ()
    """Routing fields that were missing when it was imported, and still are."""
    source_rows: str | None = None
    purged: bool = False
    size: int = 0
    """The length of its content, so that pages and caches can be bounded."""

    @property
    def stream(self) -> str:
        return self.submitted.originator_id

    @property
    def key(self) -> str:
        return self.submitted.key or self.id

    @property
    def last_attempt(self) -> Attempt | None:
        return self.attempts[-1] if self.attempts else None

    @property
    def work_key(self) -> str:
        """Its key, but for rework that is read back: the earlier round's effect must not pass for this one's."""
        run = self.run
        return f"{self.key}~round-{run.round}" if run and run.round > 1 and self.spec.verify else self.key

    @property
    def run(self) -> Run | None:
        return self.runs[-1] if self.runs else None

    @property
    def stage(self) -> str | None:
        return self.runs[-1].name if self.runs else None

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
        if not self.runs or self.impasse or self.status not in CLAIMABLE:
            return False
        return any(stage.manual and stage.name == self.stage for stage in self.plan.stages)

    @property
    def route(self) -> str:
        return self.spec.route or self.spec.kind

    @property
    def awaits_read_back(self) -> bool:
        return self.spec.verify and self.may_have_written

    @property
    def read_back_at(self) -> datetime | None:
        """The earliest time at which a read-back can be trusted to see what an attempt wrote."""
        if not self.awaits_read_back:
            return None
        ended = max((each.ended_at for each in self.attempts if each.started_at and each.ended_at), default=None)
        return ended and ended + timedelta(seconds=self.spec.verify_delay)

    @property
    def requests_left(self) -> int | None:
        limit = self.spec.retry.max_requests
        return None if limit is None else max(limit - self.budget.requests, 0)

    def may_have_written_after(self, error: Failure, read_back: ReadBack | None) -> bool:
        """Once the latest attempt has failed so."""
        cleared = read_back == "absent" and self.if_absent != "in_doubt"
        return error.effects != "none" or (self.attempts[-1].inherits_doubt and self.spec.verify and not cleared)

    def attempt(self, attempt_id: str) -> Attempt | None:
        for attempt in reversed(self.attempts):
            if attempt.attempt_id == attempt_id:
                return attempt
        return None

"""A task with its history, output and files, as they are read."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import Field

from ..domain.dispatch.lanes import Code
from ..domain.reply import Reply
from ..domain.task.aggregate import Ending
from ..domain.task.events import SETTLED, Effects, ErrorKind, Status
from ..domain.task.spec import AfterMode
from ..domain.workflow.events import StepStatus, StepType
from . import limits
from .fields import Name, Request
from .wire import JSON_NULL, RawJson


class AttemptError(Reply):
    message: str | None
    kind: ErrorKind
    effects: Effects
    type: str | None = None
    http_status: int | None = None
    retry_after: float | None = None
    requests: int | None = None


class Attempt(Reply):
    number: int
    attempt_id: str
    key: str
    """The idempotency key that this attempt received."""
    agent: str
    claimed_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    stage: str | None
    round: int
    outcome: Ending | None
    error: AttemptError | None
    decision: str | None
    """What the server decided about the attempt's report, and why."""


class RetryRules(Reply):
    max_attempts: int
    backoff: float
    max_backoff: float
    deadline: float
    max_requests: int | None
    on: list[str]


class OpenHours(Reply):
    days: list[str]
    start: str
    end: str
    timezone: str


class Stage(Reply):
    name: str
    kind: str
    labels: list[str]
    assignee: str | None
    timeout: float | None
    idempotent: bool
    verify: bool
    verify_delay: float
    retry: RetryRules
    route: str | None
    manual: bool
    on_failure: str | None


class StageRun(Reply):
    """One stage in one round."""

    name: str
    round: int
    agent: str | None
    started_at: datetime | None
    finished_at: datetime | None
    outcome: Ending | None
    result_json: RawJson = Field(JSON_NULL, alias="result")
    note: str | None

    @property
    def result(self) -> Any:
        return self.result_json.value


class Step(Reply):
    """One step of a workflow. A sleep, a wait for a signal and a child have this form too."""

    name: str
    type: StepType = "step"
    status: StepStatus
    key: str | None = None
    tries: int = 0
    started_at: datetime | None = None
    finished_at: datetime | None = None
    result_json: RawJson = Field(default=JSON_NULL, alias="result")
    evidence_json: RawJson = Field(default=JSON_NULL, alias="evidence")
    error: AttemptError | None = None
    decision: str | None = None
    """Why it has its status."""
    due_at: datetime | None = None
    """Of its next try, or of the end of its wait."""
    due_in: float | None = None
    """The same, in seconds from a call's reply."""
    verify: bool = False
    may_run: bool = True
    """If false, this try only reads back."""
    requests_left: int | None = None
    arguments: str | None = None
    signal: str | None = None
    child: str | None = None
    """Its id. The step has succeeded once the child exists."""
    ended_as: Status | None = None
    """The child's status, once it has ended."""

    @property
    def result(self) -> Any:
        return self.result_json.value

    @property
    def evidence(self) -> Any:
        return self.evidence_json.value


class ReceivedSignal(Reply):
    name: str
    key: str | None
    at: datetime
    payload_json: RawJson = Field(JSON_NULL, alias="payload")
    """Its data."""
    taken_by: str | None
    """The name of the wait that has taken it."""

    @property
    def payload(self) -> Any:
        return self.payload_json.value


class Standing(Reply):
    id: str
    status: Status
    gate: Code | None
    """The first reason in the task's own state that blocks it."""


class Standings(Reply):
    items: list[Standing]


class Task(Reply):
    """`payload`, `result`, `evidence` and `progress` are Python values; `…_json` is their exact text."""

    id: str
    key: str
    status: Status
    message: str
    reason: Code | None = None
    """The main reason why it waits. It is set only when a waiting task is read."""
    held: bool
    purged: bool
    archived: bool = False
    imported_from: str | None
    """The source of an imported task. Times before its first event come from that source."""
    version: int
    kind: str
    payload_json: RawJson = Field(alias="payload")
    queue: str
    group: str | None = None
    labels: list[str]
    assignee: str | None
    tags: list[str]
    priority: int
    not_before: datetime | None
    window: OpenHours | None
    timeout: float | None
    alert_after: float
    expire_after: float | None
    idempotent: bool
    verify: bool
    verify_delay: float
    retry: RetryRules
    route: str
    trigger: str
    traceparent: str | None = None
    submitted_by: str
    resubmits: str | None
    resubmitted_as: str | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    progress_json: RawJson = Field(JSON_NULL, alias="progress")
    result_json: RawJson = Field(JSON_NULL, alias="result")
    evidence_json: RawJson = Field(JSON_NULL, alias="evidence")
    scheduled_for: datetime | None
    after: list[str]
    followed: dict[str, str]
    """Maps an id in `after` to the resubmission that this task waits for instead."""
    after_mode: AfterMode
    stages: list[Stage]
    max_rounds: int
    stage: str | None
    round: int
    stage_runs: list[StageRun]
    """Every stage of every round so far, in order."""
    attempts: list[Attempt]
    parent: str | None = None
    """The workflow that spawned it."""
    workflow: bool = False
    steps: list[Step] = []
    """In the order in which they were first recorded. With stages, those of the current one."""
    waits: list[Step] = []
    """Its sleeps, and its waits for signals."""
    children: list[Step] = []
    signals: list[ReceivedSignal] = []

    @property
    def payload(self) -> Any:
        return self.payload_json.value

    @property
    def progress(self) -> Any:
        return self.progress_json.value

    @property
    def result(self) -> Any:
        return self.result_json.value

    @property
    def evidence(self) -> Any:
        return self.evidence_json.value

    @property
    def settled(self) -> bool:
        """Whether it has ended or is in doubt. No agent will claim a settled task."""
        return self.status in SETTLED


class TaskPage(Reply):
    items: list[Task]
    next_cursor: str | None


class Event(Reply):
    """In `data`, JSON that came from users, such as the payload, is `RawJson`."""

    position: int
    stream: str
    version: int
    type: str
    at: datetime
    actor: str
    data: dict[str, Any]
    changed: dict[str, dict[str, Any]] | None = None
    """In a task's history: each field that the event changed, `from` and `to`."""


class EventPage(Reply):
    items: list[Event]
    next_cursor: str | None
    archived_events: int = Field(default=0, exclude_if=lambda number: not number)
    """For a search: the events of the log that it does not cover."""


class LogChunk(Reply):
    attempt: int
    at: datetime
    text: str


class LogPage(Reply):
    items: list[LogChunk]
    next_cursor: str
    """The cursor for the next read, which can be made now or later."""
    more: bool
    """More output is stored already."""
    done: bool
    """The task is settled, and this is the end of its output."""


class Artifact(Reply):
    attempt: int
    name: str
    """A relative path, with `/` between folders."""
    size: int
    sha256: str
    at: datetime


class ArtifactPage(Reply):
    items: list[Artifact]
    next_cursor: str | None


class UploadQuery(Request):
    attempt_id: Name
    name: str


class ArtifactQuery(Request):
    attempt: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    limit: Annotated[int, Field(ge=1, le=limits.MAX_PAGE)] = limits.MAX_PAGE
    cursor: str | None = None

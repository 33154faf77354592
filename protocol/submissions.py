"""Requests that make tasks."""

from typing import Annotated, Any, cast

from pydantic import AfterValidator, Field, SkipValidation

from ..domain.task.policy import RetriedKinds
from ..domain.task.spec import AfterMode
from . import limits
from .fields import (
    After,
    Duration,
    Flag,
    Instant,
    Json,
    Key,
    Labels,
    Name,
    Positive,
    Priority,
    Request,
    Seconds,
    Tags,
    TaskId,
)
from .windows import Window
from .wire import JSON_NULL, RawJson


class Retry(Request):
    """A field that is left out comes from the handler, or else the queue, or else is the default."""

    max_attempts: Positive | None = None
    backoff: Seconds | None = None
    max_backoff: Seconds | None = None
    deadline: Seconds | None = None
    max_requests: Positive | None = None
    on: Annotated[RetriedKinds, Field(max_length=2)] | None = None


class Declaration(Request):
    """How work may be run. What is left out is unset, which differs from false."""

    timeout: Duration | None = None
    idempotent: Flag | None = None
    verify: Flag | None = None
    verify_delay: Seconds | None = None
    retry: Retry | None = None


class _StageSettable(Declaration):
    labels: Labels | None = None
    assignee: Key | None = None
    route: Name | None = None


class Stage(_StageSettable):
    """What it leaves out, it inherits from the task."""

    name: Name
    kind: Name | None = None
    manual: Flag | None = None
    on_failure: Name | None = None
    """The stage to go back to if this one fails."""


def _in_sequence(stages: tuple[Stage, ...]) -> tuple[Stage, ...]:
    names: list[str] = []
    for stage in stages:
        if stage.name in names:
            raise ValueError(f"two stages are named {stage.name}")
        names.append(stage.name)
        if stage.on_failure not in (None, *names):
            raise ValueError(
                f"on_failure of {stage.name} is {stage.on_failure}, which is not that stage or one before it"
            )
    return stages


Stages = Annotated[
    tuple[Stage, ...], Field(min_length=1, max_length=limits.MAX_STAGES, fail_fast=True), AfterValidator(_in_sequence)
]


class Unkeyed(_StageSettable):
    """The fields of a task but for its id and kind. Null means the default."""

    payload: Json = JSON_NULL
    queue: Key | None = None
    tags: Tags | None = None
    priority: Priority | None = None
    not_before: Instant | None = None
    window: Window | None = None
    alert_after: Seconds | None = None
    expire_after: Duration | None = None
    max_rounds: Annotated[int, Field(strict=True, ge=1, le=limits.MAX_ROUNDS)] | None = None
    after: After | None = None
    after_mode: AfterMode | None = None


class Submission(Unkeyed):
    id: TaskId | None = None
    kind: Name
    stages: Stages | None = None
    trigger: Name | None = None


class Changes(Unkeyed):
    """What is left out stays as it is."""

    kind: Name = ""


class Batch(Request):
    # Each is checked by itself, so that a bad one stops no other.
    tasks: Annotated[list[SkipValidation[Submission]], Field(max_length=limits.MAX_BATCH)]


def spec_fields(request: Request) -> dict[str, Any]:
    """The fields that a request sets, in the form that the domain takes."""
    fields = {name: getattr(request, name) for name in request.model_fields_set if name != "id"}
    if nested := _NESTED.intersection(fields):
        fields |= request.model_dump(exclude_unset=True, include=nested)
    return {name: value.text if type(value) is RawJson else value for name, value in fields.items()}


_NESTED = {"retry", "window", "stages", "earlier"}


def edges(item: object) -> tuple[str | None, list[str]]:
    """The id and `after` of a submission that has not been checked yet."""
    fields = cast(dict[str, Any], item) if isinstance(item, dict) else {}
    task_id, after = fields.get("id"), fields.get("after")
    needed = list(map(str, cast(list[Any], after))) if isinstance(after, list | tuple) else []
    return None if task_id is None else str(task_id), needed

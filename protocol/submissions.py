"""Requests that make tasks."""

from typing import Annotated, Any, Literal

from pydantic import Field, SkipValidation

from ..domain.spec import RetryPolicy
from . import limits
from .fields import (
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

_DEFAULT = RetryPolicy()


class Retry(Request):
    max_attempts: Positive = _DEFAULT.max_attempts
    backoff: Seconds = _DEFAULT.backoff
    max_backoff: Seconds = _DEFAULT.max_backoff
    deadline: Seconds = _DEFAULT.deadline
    max_requests: Positive | None = None
    on: Annotated[tuple[Literal["transient", "unknown"], ...], Field(max_length=2)] = _DEFAULT.on


class _Settable(Request):
    """Null means the default."""

    payload: Json = JSON_NULL
    queue: Key | None = None
    labels: Labels | None = None
    assignee: Key | None = None
    tags: Tags | None = None
    priority: Priority | None = None
    not_before: Instant | None = None
    window: Window | None = None
    timeout: Duration | None = None
    alert_after: Seconds | None = None
    expire_after: Duration | None = None
    idempotent: Flag | None = None
    verify: Flag | None = None
    verify_delay: Seconds | None = None
    retry: Retry | None = None
    route: Name | None = None


class Submission(_Settable):
    id: TaskId | None = None
    kind: Name
    trigger: Name | None = None


class Changes(_Settable):
    """What is left out stays as it is."""

    kind: Name = ""


class Batch(Request):
    # Each is checked by itself, so that a bad one stops no other.
    tasks: Annotated[list[SkipValidation[Submission]], Field(max_length=limits.MAX_BATCH)]


def spec_fields(request: Request) -> dict[str, Any]:
    """The fields that a request sets, in the form that the domain takes."""
    given = request.model_dump(exclude_unset=True, exclude={"id"})
    return {name: value.text if isinstance(value, RawJson) else value for name, value in given.items()}

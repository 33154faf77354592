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
from .wire import JSON_NULL, RawJson

_DEFAULT = RetryPolicy()


class Retry(Request):
    max_attempts: Positive = _DEFAULT.max_attempts
    backoff: Seconds = _DEFAULT.backoff
    max_backoff: Seconds = _DEFAULT.max_backoff
    deadline: Seconds = _DEFAULT.deadline
    max_requests: Positive | None = None
    on: Annotated[tuple[Literal["transient", "unknown"], ...], Field(max_length=2)] = _DEFAULT.on


class Submission(Request):
    id: TaskId | None = None
    kind: Name
    payload: Json = JSON_NULL
    queue: Key = "default"
    labels: Labels = ()
    assignee: Key | None = None
    tags: Tags = ()
    priority: Priority = 0
    not_before: Instant | None = None
    timeout: Duration | None = None
    idempotent: Flag | None = None
    retry: Retry | None = None
    trigger: Name = "api"


class Batch(Request):
    # Each is checked by itself, so that a bad one stops no other.
    tasks: Annotated[list[SkipValidation[Submission]], Field(max_length=limits.MAX_BATCH)]


def spec_fields(request: Request) -> dict[str, Any]:
    """The fields that a request sets, in the form that the domain takes."""
    given = request.model_dump(exclude_unset=True, exclude={"id"})
    return {name: value.text if isinstance(value, RawJson) else value for name, value in given.items()}

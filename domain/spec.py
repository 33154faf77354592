"""What a task is asked to be."""

from typing import Literal

from pydantic import AwareDatetime

from .event import Value
from .json_text import NULL


class RetryPolicy(Value):
    max_attempts: int = 4
    backoff: float = 30
    max_backoff: float = 600
    deadline: float = 3600
    max_requests: int | None = None
    on: tuple[Literal["transient", "unknown"], ...] = ("transient",)


class Spec(Value):
    kind: str
    payload: str = NULL
    queue: str = "default"
    labels: tuple[str, ...] = ()
    assignee: str | None = None
    tags: tuple[str, ...] = ()
    priority: int = 0
    not_before: AwareDatetime | None = None
    timeout: float | None = None
    idempotent: bool = False
    retry: RetryPolicy = RetryPolicy()
    trigger: str = "api"

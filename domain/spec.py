"""What a task is asked to be."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import AwareDatetime

from .event import Value
from .json_text import NULL
from .windows import Window


class RetryPolicy(Value):
    max_attempts: int = 4
    backoff: float = 30
    max_backoff: float = 600
    deadline: float = 3600
    max_requests: int | None = None
    on: tuple[Literal["transient", "unknown"], ...] = ("transient",)


class Defaults(Value):
    """What a queue gives to tasks that do not say."""

    timeout: float | None = None
    idempotent: bool | None = None
    retry: RetryPolicy | None = None


NO_DEFAULTS = Defaults()


class Spec(Value):
    kind: str
    payload: str = NULL
    queue: str = "default"
    labels: tuple[str, ...] = ()
    assignee: str | None = None
    tags: tuple[str, ...] = ()
    priority: int = 0
    not_before: AwareDatetime | None = None
    window: Window | None = None
    timeout: float | None = None
    alert_after: float | None = None
    expire_after: float | None = None
    idempotent: bool = False
    verify: bool = False
    verify_delay: float = 60
    retry: RetryPolicy = RetryPolicy()
    route: str | None = None
    """None means its kind."""
    trigger: str = "api"

    def changed(self, changes: Mapping[str, Any]) -> "Spec":
        """A change to None restores that field's default. A change to `retry` may name only some of its fields."""
        fields = {**spec_values(self), **changes}
        if changes.get("retry"):
            fields["retry"] = {**vars(self.retry), **changes["retry"]}
        return Spec(**{name: value for name, value in fields.items() if value is not None})


def spec_values(spec: Spec) -> dict[str, Any]:
    return {name: getattr(spec, name) for name in Spec.model_fields}

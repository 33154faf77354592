"""Identity: the id alone says whether a task exists."""

from collections.abc import Mapping
from typing import Any

from .errors import TaskExists
from .event import Event, Stamp, first
from .json_text import same_value
from .spec import Spec
from .task import Task, task_stream
from .task_events import Submitted

# The same request sent by another way is still the same request.
_NOT_CONTENT = {"trigger"}


def submit(existing: Task | None, task_id: str, asked: Mapping[str, Any], stamp: Stamp) -> list[Event]:
    """`asked` holds the fields of `Spec` that the caller gave."""
    event = Submitted(**first(task_stream(task_id), stamp), **asked)
    if existing is None:
        return [event]
    if fields := differing_fields(existing.submitted, event):
        raise TaskExists(
            f"Task {task_id} was first submitted with a different {', '.join(fields)}, and is unchanged. "
            "Use a new id for new work.",
            fields=fields,
        )
    return []


def differing_fields(left: Spec, right: Spec) -> list[str]:
    def same(field: str) -> bool:
        if field == "payload":
            return same_value(left.payload, right.payload)
        return getattr(left, field) == getattr(right, field)

    return [field for field in Spec.model_fields if field not in _NOT_CONTENT and not same(field)]

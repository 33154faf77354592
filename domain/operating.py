"""What an operator can do to a task."""

from typing import Literal

from .errors import Conflict, VersionConflict
from .event import Event, Stamp, following
from .task import Task
from .task_events import FINAL, Cancelled, Resolved


def check_version(task: Task, expected: int | None) -> None:
    if expected is not None and expected != task.version:
        raise VersionConflict(
            f"Task {task.id} is at version {task.version}, not {expected}. Read it again, then decide.",
            version=task.version,
        )


def cancel(task: Task, stamp: Stamp, reason: str | None) -> list[Event]:
    if task.status == "cancelled":
        return []
    if task.status in FINAL:
        raise Conflict(f"Task {task.id} has already ended as {task.status}, and cannot be cancelled.")
    return [Cancelled(**following(task, stamp), reason=reason)]


def resolve(
    task: Task, stamp: Stamp, reason: str | None, outcome: Literal["succeeded", "failed", "retry"]
) -> list[Event]:
    if task.status != "in_doubt":
        raise Conflict(f"Task {task.id} is {task.status}. Only a task that is in_doubt can be resolved.")
    return [Resolved(**following(task, stamp), outcome=outcome, reason=reason)]

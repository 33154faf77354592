"""What an operator can do to a task."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from msgspec.structs import replace

from . import dependencies
from .errors import Conflict, VersionConflict
from .event import Event, Stamp, following
from .json_text import same_value
from .stages import after_stage
from .task import Task
from .task_events import (
    CLAIMABLE,
    FINAL,
    Amended,
    Cancelled,
    DependenciesChanged,
    Held,
    Move,
    Purged,
    Released,
    Resolved,
)


def check_version(task: Task, expected: int | None) -> None:
    if expected is not None and expected != task.version:
        raise VersionConflict(
            f"Task {task.id} is at version {task.version}, not {expected}. Read it again, then decide.",
            version=task.version,
        )


def cancel(task: Task, stamp: Stamp, reason: str | None) -> list[Event]:
    if task.status == "cancelled":
        return []
    _check_unfinished(task, "cancelled")
    return [Cancelled(**following(task, stamp), reason=reason)]


def resolve(
    task: Task, stamp: Stamp, reason: str | None, outcome: Literal["succeeded", "failed", "retry"]
) -> list[Event]:
    if task.status != "in_doubt" and not task.impasse:
        raise Conflict(f"Task {task.id} is {task.status}. Only a task that is in_doubt can be resolved.")
    if outcome == "retry":
        move = Move(status="pending", next_stage=task.impasse) if task.impasse else Move(status="retrying")
    else:
        move = Move(status="failed") if task.impasse and outcome == "failed" else after_stage(task, outcome)
    return [Resolved(**following(task, stamp), outcome=outcome, reason=reason, **vars(move))]


def hold(task: Task, stamp: Stamp, reason: str | None) -> list[Event]:
    """No agent claims a held task. An attempt that is under way goes on."""
    _check_unfinished(task, "held")
    return [] if task.hold else [Held(**following(task, stamp), reason=reason)]


def release(task: Task, stamp: Stamp, reason: str | None) -> list[Event]:
    _check_unfinished(task, "released")
    return [Released(**following(task, stamp), reason=reason)] if task.hold else []


def amend(
    task: Task, stamp: Stamp, reason: str | None, changes: Mapping[str, Any], look_up: dependencies.LookUp
) -> list[Event]:
    if task.status not in CLAIMABLE and not (task.status == "in_doubt" and task.damaged):
        raise Conflict(f"Task {task.id} is {task.status}. Only a task that is pending or retrying can be amended.")
    header, spec = following(task, stamp), task.plan.changed(changes, task.stage).at_stage(task.stage)
    if task.awaits_read_back and not spec.verify:
        raise Conflict(f"An attempt of task {task.id} may have written, so it cannot do without its read-back.")
    named = set(changes) - {"payload"}
    before, after = (each.model_dump(mode="json", include=named) for each in (task.spec, spec))
    changed = [name for name in after if before[name] != after[name]]
    payload = None if same_value(task.spec.payload, spec.payload) else spec.payload
    due_at = None
    if "not_before" in changes:
        # It overrides a retry's delay too. A task that is due already keeps its place in line.
        due_at = max(spec.not_before or task.created_at, min(task.due_at, header["at"]))
        due_at = max(due_at, replace(task, spec=spec).read_back_at or task.submitted.due_at or due_at)
        due_at = None if due_at == task.due_at else due_at
    mends = tuple(name for name in task.damaged if name in changes)
    if not changed and not mends and payload is None and due_at is None:
        return []
    events: list[Event] = [
        Amended(
            **header,
            changes={name: after[name] for name in changed},
            previous={name: before[name] for name in changed},
            payload=payload,
            due_at=due_at,
            mends=mends,
            reason=reason,
        )
    ]
    if {"after", "after_mode"} & set(changed):
        blocked = dependencies.check(task.id, spec.after, spec.after_mode, look_up, is_new=False)
        if blocked != task.blocked:
            header["originator_version"] += 1
            events.append(DependenciesChanged(**header, blocked=blocked))
    return events


def purge(task: Task, stamp: Stamp, reason: str | None, needed_by: Sequence[str]) -> list[Event]:
    if task.status not in FINAL:
        raise Conflict(f"Task {task.id} is {task.status}. Only a task that has ended can be purged.")
    if needed_by and not task.purged:
        raise Conflict(f"Task {needed_by[0]} has not ended, and needs the result of {task.id}. Purge it after that.")
    return [] if task.purged else [Purged(**following(task, stamp), reason=reason)]


def _check_unfinished(task: Task, action: str) -> None:
    if task.status in FINAL:
        raise Conflict(f"Task {task.id} has already ended as {task.status}, and cannot be {action}.")

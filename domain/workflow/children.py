"""Children: ordinary tasks that a workflow spawns, and may wait for."""

import json
from collections.abc import Callable, Mapping, Sequence
from hashlib import blake2b
from typing import Any

from ..errors import Invalid, LimitReached, TaskExists
from ..event import Event, Stamp, first, following
from ..json_text import NULL
from ..task import dependencies
from ..task.aggregate import Task, task_stream
from ..task.dependencies import Dependency, LookUp, latest
from ..task.events import FINAL, Cancelled, Parent, Submitted
from ..task.policy import Defaults
from ..task.submission import check_new_id, decided
from .events import ChildChanged, Joined, Spawned
from .journal import MAX_DEPTH, Step
from .steps import check_holder, doubt_of_arguments, key_of, reached


def spawn(
    task: Task,
    stamp: Stamp,
    attempt_id: str,
    name: str,
    asked: Mapping[str, Any],
    child_id: str | None,
    detached: bool,
    arguments: str | None,
    defaults: Defaults,
    find: Callable[[str], Task | None],
    look_up: LookUp,
) -> list[Event]:
    """`asked` holds the fields of the child's `Spec`, and `defaults` are its queue's."""
    step = reached(task, attempt_id, name, "child") or Step(name, "child", "retrying")
    arguments = arguments or _hash_of(task, name, asked)
    if step.shown_status != "retrying":
        return doubt_of_arguments(task, step, arguments, stamp)
    key, depth = key_of(task, step), (task.parent.depth if task.parent else 0) + 1
    if depth > MAX_DEPTH:
        raise LimitReached(f"Children can be {MAX_DEPTH} levels deep, and {task.id} is at the last. Submit it instead.")
    spawned = Spawned(**following(task, stamp), name=name, child=child_id or key, arguments=arguments)
    if existing := find(spawned.child):
        if existing.parent and existing.parent.spawn_key == key:
            return [spawned]
        raise TaskExists(f"Task {existing.id} exists, and is not this child. Give another id, or none.", fields=["id"])
    if child_id:
        check_new_id(child_id)
    fields = decided(asked, defaults)
    if after := fields.get("after"):
        # As if the parent waited for them, since it will if it joins the child.
        mode = fields.get("after_mode", "succeeded")
        fields |= dependencies.check(task.id, after, mode, look_up, is_new=False)._asdict()
    parent = Parent(id=task.id, key=task.key, name=name, spawn_key=key, depth=depth, detached=detached)
    submitter = Stamp(stamp.at, f"task/{task.key}")
    return [Submitted(**first(task_stream(spawned.child), submitter), **fields, parent=parent), spawned]


def _hash_of(task: Task, name: str, asked: Mapping[str, Any]) -> str:
    payload = json.loads(asked.get("payload") or NULL, parse_int=str, parse_float=str)
    return blake2b(
        json.dumps([task.key, name, asked["kind"], payload], sort_keys=True).encode(), digest_size=16
    ).hexdigest()


def joining(task: Task, attempt_id: str, names: Sequence[str]) -> list[Step]:
    check_holder(task, attempt_id)
    found = [task.journal.steps.get(name) for name in names]
    if missing := [name for name, step in zip(names, found, strict=True) if not (step and step.child)]:
        raise Invalid("join", f"task {task.id} has no child named {missing[0]}; spawn it first")
    return [step for step in found if step]


def awaited(task: Task) -> list[Step]:
    """The children for which it is suspended, and that have not ended."""
    steps = (task.journal.steps[name] for name in (task.suspension.joins_of if task.suspension else ()))
    return [each for each in steps if not each.ended_as]


def catch_up(task: Task, stamp: Stamp, steps: Sequence[Step], look_up: LookUp) -> list[Event]:
    """Records how these children stand. One that did not succeed gives way to its resubmission, until it is joined."""
    unsure = {each.name: each for each in steps if each.may_change}
    if task.status in FINAL or not unsure:
        return []
    found: Mapping[str | None, Dependency] = dict(
        latest([str(each.child) for each in unsure.values()], look_up).items()
    )
    header, events = following(task, stamp), list[Event]()
    for step in unsure.values():
        if child := found.get(step.child):
            ended_as = child.status if child.status in FINAL else None
            if (child.id, ended_as) != (step.child, step.ended_as):
                events.append(ChildChanged(**header, name=step.name, child=child.id, ended_as=ended_as))
                header["originator_version"] += 1
    return events


def join(task: Task, stamp: Stamp, steps: Sequence[Step]) -> list[Event]:
    """A replay must see the same failures, since the handler may have acted on them."""
    failed = dict.fromkeys(each.name for each in steps if each.may_change)
    if failed and all(each.ended_as for each in steps):
        return [Joined(**following(task, stamp), names=tuple(failed))]
    return []


def hear_of(parent: Task, child: Task, stamp: Stamp) -> list[Event]:
    """The child has just ended, or been resubmitted. `parent` is the latest resubmission of the one that spawned it."""
    step = parent.journal.steps.get(child.parent.name) if child.parent else None
    if parent.status in FINAL or step is None or step.child != child.id or step.is_joined:
        return []
    now = (child.successor, None) if child.successor and child.successor_is_followed else (child.id, child.status)
    if now == (step.child, step.ended_as):
        return []
    return [ChildChanged(**following(parent, stamp), name=step.name, child=now[0], ended_as=now[1])]


def follow_cancel(child: Task, parent: Task, stamp: Stamp) -> list[Event]:
    """A child that a person has resubmitted since the parent was cancelled is wanted."""
    if not child.follows_parent or parent.status != "cancelled":
        return []
    if child.submitted.resubmits and parent.finished_at and child.created_at > parent.finished_at:
        return []
    return [Cancelled(**following(child, stamp), reason=f"Its parent {parent.id} was cancelled.")]

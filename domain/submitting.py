"""Identity: the id alone says whether a task exists."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from . import dependencies
from .errors import Conflict, Invalid, TaskExists
from .event import Event, Stamp, first, following
from .json_text import same_value
from .spec import NO_DEFAULTS, STAGE_SETTINGS, Defaults, Spec, overlaid, spec_values
from .stages import handed_over
from .task import MAX_ID, Task, task_stream
from .task_events import FINAL, Resubmitted, Submitted

# The same request sent by another way is still the same request.
_NOT_CONTENT = {"trigger"}


def submit(
    existing: Task | None,
    task_id: str,
    asked: Mapping[str, Any],
    defaults: Defaults,
    stamp: Stamp,
    look_up: dependencies.LookUp,
) -> list[Event]:
    """`asked` holds the fields of `Spec` that the caller gave, and `defaults` are its queue's."""
    if existing is None:
        fields = decided(asked, defaults)
        if after := fields.get("after"):
            mode = fields.get("after_mode", "succeeded")
            fields["blocked"] = dependencies.check(task_id, after, mode, look_up, is_new=True)
        return [Submitted(**first(task_stream(task_id), stamp), **fields)]
    if existing.purged:
        raise TaskExists(f"Task {task_id} has ended, and its content was purged. Use a new id for new work.", fields=[])
    # A repeat is judged by the defaults of its first submission, which may have changed since.
    repeat = Submitted(**first(existing.stream, stamp), **decided(asked, existing.submitted.defaults or NO_DEFAULTS))
    if fields := differing_fields(existing.submitted, repeat):
        raise TaskExists(
            f"Task {task_id} was first submitted with a different {', '.join(fields)}, and is unchanged. "
            "Use a new id for new work.",
            fields=fields,
        )
    return []


def successor_id(task: Task) -> str | None:
    """The id that a resubmission gets unless it is given one. None if it would be too long."""
    proposed = f"{task.key}~{task.submitted.generation + 1}"
    return proposed if len(proposed) <= MAX_ID else None


def resubmit(
    task: Task,
    stamp: Stamp,
    reason: str | None,
    new_id: str,
    changes: Mapping[str, Any],
    force: bool,
    look_up: dependencies.LookUp,
) -> list[Event]:
    """A new task that links to this one. `new_id` must be free."""
    if task.status not in FINAL:
        instead = "Resolve it" if task.status == "in_doubt" else "Let it end, or cancel it,"
        raise Conflict(f"Task {task.id} is {task.status}. {instead} before you resubmit it.")
    if task.purged:
        raise Conflict(f"The payload of task {task.id} was purged. Submit a new task.")
    if task.successor:
        raise Conflict(f"Task {task.id} was already resubmitted as {task.successor}.", successor=task.successor)
    plan = resubmitted_plan(task, changes)
    if not plan.kind:
        raise Invalid("changes.kind", f"task {task.id} was imported with no kind, so give one")
    changed = plan.at_stage(task.stage)
    # A read-back will see a finished attempt's work, but not that of one which may still be running.
    harmless = changed.idempotent or task.status == "failed" or (changed.verify and task.status == "succeeded")
    if task.status == "succeeded" and plan.stages:
        harmless = all(stage.idempotent or stage.verify or stage.manual for stage in plan.stages)
    if (task.may_have_written or task.status == "succeeded") and not harmless and not force:
        what = "has succeeded" if task.status == "succeeded" else f"was {task.status} after it started"
        raise Conflict(
            f"Task {task.id} {what} and is not idempotent, so its work could be done twice. "
            "If you have checked that this is safe, resubmit it with force."
        )
    spec = {**spec_values(plan), "trigger": "resubmit", "due_at": replace(task, spec=changed).read_back_at}
    spec["blocked"] = dependencies.check(new_id, plan.after, plan.after_mode, look_up, is_new=True)
    spec |= {"scheduled_for": task.submitted.scheduled_for, **handed_over(task)}
    lineage: dict[str, Any] = {"key": task.key, "resubmits": task.id, "generation": task.submitted.generation + 1}
    return [
        Resubmitted(**following(task, stamp), successor=new_id, forced=force, reason=reason),
        Submitted(**first(task_stream(new_id), stamp), **spec, **lineage),
    ]


def resubmitted_plan(task: Task, changes: Mapping[str, Any]) -> Spec:
    """Changes to a stage's settings go to the stage at which the new task begins."""
    begins_at = task.plan.stage_names[0] if task.runs and task.status == "succeeded" else task.stage
    plan = task.plan.changed(changes, begins_at)
    return plan.backfilled({"kind": changes["kind"]}) if "kind" in changes and not task.plan.kind else plan


def differing_fields(left: Spec, right: Spec) -> list[str]:
    def same(field: str) -> bool:
        if field == "payload":
            return same_value(left.payload, right.payload)
        if field == "route":
            return (left.route or left.kind) == (right.route or right.kind) or left.route == right.route
        return getattr(left, field) == getattr(right, field)

    return [field for field in Spec.model_fields if field not in _NOT_CONTENT and not same(field)]


def decided(asked: Mapping[str, Any], defaults: Defaults) -> dict[str, Any]:
    given = {name: value for name, value in asked.items() if value is not None}
    inherited = {name: value for name in _INHERITED if (value := getattr(defaults, name)) is not None}
    fields: dict[str, Any] = {**overlaid(inherited, given), "defaults": Defaults(**inherited)} if inherited else given
    stages: Sequence[Mapping[str, Any]] = fields.get("stages", ())
    if stages:
        shared = {name: fields[name] for name in STAGE_SETTINGS if name in fields}
        fields["stages"] = [overlaid(shared, {k: v for k, v in each.items() if v is not None}) for each in stages]
    return fields


_INHERITED = tuple(Defaults.model_fields)

"""Folds the events of an import into a task."""

from msgspec.structs import replace

from ..errors import IllegalHistory
from .aggregate import Run, Task
from .effects import Effect, Known
from .events import FINAL, Held, Imported, Reimported, Status

_HOLD = "Imported. The old system may still run it; release it once that has stopped."
_DOUBT = "It was running in the old system, or its rows there contradict each other."


def imported(task: Task, event: Imported) -> Task:
    """`task` is as a plain submission would have made it."""
    waiting_since = max(
        filter(None, (event.created_at, *(each.finished_at for each in event.earlier))), default=event.at
    )
    due_at = max(min(waiting_since, event.at), event.not_before or waiting_since)
    # Its wait in the old system does not count towards `expire_after`.
    hold = Held(
        originator_id=task.stream, originator_version=1, at=event.at, actor=event.actor, reason=_HOLD, since=due_at
    )
    task = replace(
        task, created_at=event.created_at or event.at, due_at=due_at, damaged=tuple(event.damaged), hold=hold
    )
    return _as_reported(task, event)


def reimported(task: Task, event: Reimported) -> Task:
    if task.attempts or not isinstance(task.submitted, Imported):
        raise IllegalHistory("only an imported task that was never claimed can be imported again")
    if task.status in FINAL or task.status == "retrying":
        if event.status != task.status:
            raise IllegalHistory(f"an import cannot move a task that is {task.status}")
        return _with_rows(task, event)
    if task.runs and (event.stage or event.earlier):
        passed = (
            Run(e.name, task.runs[-1].round, e.agent, e.started_at, e.finished_at, "succeeded") for e in event.earlier
        )
        runs = (*(run for run in task.runs if run.outcome), *passed)
        runs += (Run(event.stage, task.runs[-1].round),) if event.stage else ()
        spec = task.plan.at_stage(runs[-1].name)
        effect = task.effect if runs[-1].name == task.stage else Effect()
        task = replace(task, runs=runs, spec=spec, policy=task.policy_for(spec, None), effect=effect)
    return _as_reported(task, event)


def _as_reported(task: Task, event: Imported | Reimported) -> Task:
    status = event.status
    task = replace(
        _with_rows(task, event),
        status=status,
        started_at=task.started_at or event.started_at,
        result=event.result,
        note=event.message or (_DOUBT if status == "in_doubt" else None),
        effect=_effect(task, status, event.started_at is not None),
        stage_effects={run.name: Effect(known="happened") for run in task.runs[:-1]},
    )
    if status == "pending" or status == "in_doubt":
        return task
    if status not in ("succeeded", "failed", "cancelled", "reaped"):
        raise IllegalHistory(f"a task cannot be imported as {status}")
    runs = task.runs
    if runs and not runs[-1].outcome:
        already_listed = any(run.name == runs[-1].name for run in runs[:-1])
        runs = runs[:-1] if already_listed else (*runs[:-1], replace(runs[-1], outcome=status))
    return replace(task, runs=runs, finished_at=event.finished_at, note=task.note or f"Imported as {status}.")


def _effect(task: Task, status: Status, started: bool) -> Effect:
    by_status: dict[Status, Known] = {"succeeded": "happened", "failed": "failed", "in_doubt": "under_way"}
    known = by_status.get(status) or ("under_way" if status in FINAL and started else task.effect.known)
    return Effect(known=known, idempotent=task.policy.idempotent)


def _with_rows(task: Task, event: Imported | Reimported) -> Task:
    added = len(event.source_rows or "") + len(event.result or "")
    return replace(task, source_rows=event.source_rows, size=task.size + added)

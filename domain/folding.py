"""Folds events into a task, and rejects any that would take it backwards."""

from collections.abc import Callable, Collection
from datetime import datetime
from itertools import chain, repeat
from typing import Any, cast

from msgspec.structs import replace

from .errors import IllegalHistory
from .event import Event
from .import_folding import imported, reimported
from .task import TASK_PREFIX, Attempt, Budget, Ending, Run, Task
from .task_events import (
    CLAIMABLE,
    FINAL,
    HELD_BY_AGENT,
    Amended,
    Cancelled,
    Claimed,
    DependenciesChanged,
    Finished,
    Flagged,
    Held,
    Imported,
    Move,
    Purged,
    Reaped,
    Reimported,
    Released,
    ReportRefused,
    Resolved,
    Resubmitted,
    Reviewed,
    SetAside,
    Started,
    Status,
    Submitted,
)

UNFINISHED: frozenset[Status] = frozenset({*CLAIMABLE, *HELD_BY_AGENT, "in_doubt"})
ANY = UNFINISHED | FINAL


def evolve(task: Task | None, event: Event) -> Task:
    if task is None:
        if not isinstance(event, Submitted):
            raise IllegalHistory(f"a task cannot begin with {event.type}")
        return imported(_submitted(event), event) if isinstance(event, Imported) else _submitted(event)
    allowed, apply = _STEPS.get(type(event), ((), None))
    if apply is None or task.status not in allowed:
        raise IllegalHistory(f"{event.type} cannot happen to a task that is {task.status}")
    return apply(replace(task, version=event.originator_version, updated_at=event.at), event)


def _submitted(event: Submitted) -> Task:
    runs: tuple[Run, ...] = ()
    if event.stages:
        results = chain(event.earlier_results, repeat(None))  # A purge erases them.
        earlier = (
            Run(e.name, 1, e.agent, e.started_at, e.finished_at, "succeeded", next(results)) for e in event.earlier
        )
        runs = (*earlier, Run(event.stage or event.stages[0].name, event.round))
    return Task(
        id=event.originator_id.removeprefix(TASK_PREFIX),
        version=event.originator_version,
        submitted=event,
        plan=event,
        spec=event.at_stage(runs[-1].name) if runs else event,
        status="pending",
        created_at=event.at,
        updated_at=event.at,
        due_at=max(event.at, event.not_before or event.at, event.due_at or event.at),
        runs=runs,
        blocked=event.blocked,
        size=len(event.payload) + sum(len(each or "") for each in event.earlier_results),
    )


def _claimed(task: Task, event: Claimed) -> Task:
    if task.blocked or task.impasse or task.awaits_approval:
        raise IllegalHistory("the task was claimed while it waited for other tasks or for a person")
    number, place = len(task.attempts) + 1, (task.run.name, task.run.round) if task.run else (None, 1)
    attempt = Attempt(number, event.attempt_id, event.agent, event.at, task.route, task.may_have_written, *place)
    return replace(task, status="claimed", attempts=(*task.attempts, attempt), note=None, flag=None)


def _started(task: Task, event: Started) -> Task:
    if run := task.run:
        run = replace(run, agent=task.attempts[-1].agent, started_at=run.started_at or event.at)
        task = replace(task, runs=(*task.runs[:-1], run))
    spent = task.budget
    spent = replace(spent, read_backs=spent.read_backs + 1) if task.if_absent else replace(spent, runs=spent.runs + 1)
    return replace(
        task,
        status="running",
        may_have_written=True,
        started_at=task.started_at or event.at,
        attempts=_with(task, replace(_holder(task, event.attempt_id), started_at=event.at)),
        budget=replace(spent, unstarted_claims=0),
    )


def _finished(task: Task, event: Finished) -> Task:
    attempt = _holder(task, event.attempt_id)
    if attempt.report:
        raise IllegalHistory(f"attempt {attempt.number} has already finished")
    # A late report keeps the end that the reaper recorded.
    attempt = replace(attempt, ended_at=attempt.ended_at or event.at, outcome=event.outcome, report=event)
    task = replace(
        task,
        attempts=_with(task, attempt),
        result=event.result,
        evidence=event.evidence,
        size=task.size + len(event.result or "") + len(event.evidence or "") + len(event.message or ""),
    )
    if event.error:
        task = replace(task, may_have_written=task.may_have_written_after(event.error, event.read_back))
        task = _spend_failure(task, event.at, event.error.requests or 1)
    task = replace(task, if_absent=event.if_absent)
    if task.runs and (event.next_stage or event.status in FINAL):
        ending = event.outcome if event.next_stage or event.status != "reaped" else "reaped"
        return _hand_on(_end_run(task, ending, event.result, event.message), event, event.reason)
    return _move(task, event.status, event.reason, event.retry_at)


def _report_refused(task: Task, event: ReportRefused) -> Task:
    attempt = task.attempt(event.attempt_id)
    if attempt is None:
        raise IllegalHistory(f"{event.attempt_id} is not one of the task's attempts")
    return replace(task, attempts=_with(task, replace(attempt, report_refused=True)))


def _reaped(task: Task, event: Reaped) -> Task:
    if (event.cause == "expired") != (task.status in CLAIMABLE):
        raise IllegalHistory(f"a task that is {task.status} cannot be reaped as {event.cause}")
    if event.cause == "expired":
        return _move(task, "reaped", event.reason)
    attempt = replace(_holder(task, event.attempt_id), ended_at=event.at, outcome="reaped", reaped_for=event.cause)
    task = replace(task, attempts=_with(task, attempt))
    if attempt.started_at:
        task = _spend_failure(task, event.at, requests=0)
    else:
        task = replace(task, budget=replace(task.budget, unstarted_claims=task.budget.unstarted_claims + 1))
    return _move(replace(task, if_absent=event.if_absent), event.status, event.reason, event.retry_at)


def _cancelled(task: Task, event: Cancelled) -> Task:
    if task.status in HELD_BY_AGENT:
        attempt = replace(task.attempts[-1], ended_at=event.at, outcome="cancelled")
        task = replace(task, attempts=_with(task, attempt))
    return _move(task, "cancelled", _signed("Cancelled", event.actor, event.reason))


def _resolved(task: Task, event: Resolved) -> Task:
    if task.status != "in_doubt" and not task.impasse:
        raise IllegalHistory("the task needed no decision")
    note = _signed(f"Resolved as {event.outcome}", event.actor, event.reason)
    if event.outcome != "retry":
        reported = task.attempts[-1].report if task.attempts else None
        return _hand_on(_end_run(task, event.outcome, reported and reported.result, event.reason), event, note)
    task = replace(task, budget=Budget(), may_have_written=False, if_absent=None)
    return _hand_on(task, event, note)


def _reviewed(task: Task, event: Reviewed) -> Task:
    if not (task.impasse or task.awaits_approval):
        raise IllegalHistory("the task was not waiting for approval")
    task = _end_run(task, "succeeded" if event.approved else "rejected", None, event.reason, event.actor)
    return _hand_on(task, event, _signed("Approved" if event.approved else "Rejected", event.actor, event.reason))


def _dependencies_changed(task: Task, event: DependenciesChanged) -> Task:
    # It falls due when it is freed.
    due_at = max(task.due_at, event.at) if task.blocked and not event.blocked else task.due_at
    return replace(task, blocked=event.blocked, due_at=due_at)


def _amended(task: Task, event: Amended) -> Task:
    payload = {} if event.payload is None else {"payload": event.payload}
    plan = task.plan.changed({**event.changes, **payload}, task.stage)
    if event.mends:
        plan = plan.backfilled({name: event.changes[name] for name in event.mends if name in event.changes})
        task = replace(task, damaged=tuple(name for name in task.damaged if name not in event.mends))
    size = task.size + len(event.payload or "")
    return replace(task, plan=plan, spec=plan.at_stage(task.stage), due_at=event.due_at or task.due_at, size=size)


def _flagged(task: Task, event: Flagged) -> Task:
    return replace(task, flag=event.code)


def _held(task: Task, event: Held) -> Task:
    return replace(task, hold=event)


def _released(task: Task, event: Released) -> Task:
    return replace(task, hold=None)


def _resubmitted(task: Task, event: Resubmitted) -> Task:
    return replace(task, successor=event.successor)


def _purged(task: Task, event: Purged) -> Task:
    return replace(task, purged=True, size=0)


def _set_aside(task: Task, event: SetAside) -> Task:
    return task


def _end_run(
    task: Task, outcome: Ending, result: str | None = None, note: str | None = None, by: str | None = None
) -> Task:
    run = task.run
    if run is None or run.outcome:
        return task
    run = replace(run, agent=by or run.agent, finished_at=task.updated_at, outcome=outcome, result=result, note=note)
    return replace(task, runs=(*task.runs[:-1], run))


def _hand_on(task: Task, move: Move, note: str | None) -> Task:
    task, entering = _move(task, move.status, note), move.next_stage
    if entering is None or move.out_of_rounds:
        return replace(task, impasse=entering)
    names, run = task.plan.stage_names, task.runs[-1]
    if entering.name not in names or (entering.round, names.index(entering.name)) <= (run.round, names.index(run.name)):
        raise IllegalHistory(f"stage {entering.name} of round {entering.round} does not follow {run.name}")
    return replace(
        task,
        runs=(*task.runs, Run(entering.name, entering.round)),
        spec=task.plan.at_stage(entering.name),
        budget=Budget(),
        impasse=None,
        flag=None,
        may_have_written=False,
        if_absent=None,
    )


def _move(task: Task, status: Status, note: str | None, retry_at: datetime | None = None) -> Task:
    if status in FINAL:
        task = _end_run(task, cast(Ending, status))
        return replace(task, status=status, note=note, finished_at=task.updated_at, impasse=None)
    if status in HELD_BY_AGENT:
        raise IllegalHistory(f"an attempt cannot end in {status}")
    return replace(task, status=status, note=note, due_at=retry_at or task.updated_at)


def _spend_failure(task: Task, at: datetime, requests: int) -> Task:
    spent = task.budget
    return replace(
        task,
        budget=replace(spent, requests=spent.requests + requests, first_failed_at=spent.first_failed_at or at),
    )


def _holder(task: Task, attempt_id: str | None) -> Attempt:
    attempt = task.last_attempt
    if attempt is None or attempt.attempt_id != attempt_id:
        raise IllegalHistory(f"attempt {attempt_id} does not hold the task")
    return attempt


def _with(task: Task, attempt: Attempt) -> tuple[Attempt, ...]:
    return (*task.attempts[: attempt.number - 1], attempt, *task.attempts[attempt.number :])


def _signed(action: str, actor: str, reason: str | None) -> str:
    return f"{action} by {actor}: {reason}" if reason else f"{action} by {actor}."


_STEPS: dict[type[Event], tuple[Collection[Status], Callable[[Task, Any], Task]]] = {
    Claimed: (CLAIMABLE, _claimed),
    Reimported: (ANY, reimported),
    Started: ({"claimed"}, _started),
    Finished: ({"running", "in_doubt"}, _finished),
    ReportRefused: (ANY, _report_refused),
    Reaped: (HELD_BY_AGENT | CLAIMABLE, _reaped),
    Flagged: (CLAIMABLE, _flagged),
    Amended: ({*CLAIMABLE, "in_doubt"}, _amended),
    Held: (UNFINISHED, _held),
    Released: (UNFINISHED, _released),
    Purged: (FINAL, _purged),
    SetAside: (ANY, _set_aside),
    Resubmitted: (FINAL, _resubmitted),
    Cancelled: (UNFINISHED, _cancelled),
    Resolved: ({"in_doubt", "pending"}, _resolved),
    Reviewed: (CLAIMABLE, _reviewed),
    DependenciesChanged: (CLAIMABLE, _dependencies_changed),
}

"""The task's state machine: which event may happen in which status, and how each one changes the task."""

from collections.abc import Callable, Collection
from datetime import datetime
from itertools import chain, repeat
from typing import Any, TypeVar, cast, get_type_hints

from msgspec.structs import replace

from ..errors import IllegalHistory
from ..event import Event
from ..json_text import NULL
from ..workflow import changes as workflow
from ..workflow import events as steps
from . import effects, events, outcomes, retries
from .aggregate import TASK_PREFIX, Attempt, Decided, Ending, Run, Task
from .effects import NOT_BEGUN, Effect
from .events import CLAIMABLE, FINAL, HELD_BY_AGENT, STATUSES, UNFINISHED, WAITING, Move, Status
from .imports import imported, reimported
from .policy import Budget, Declaration, policy_of
from .stages import stages_ahead

E = TypeVar("E", bound=Event)
SAME = None
_AFTER_FINISH: frozenset[Status] = STATUSES.difference(HELD_BY_AGENT, {"suspended", "cancelled"})

# fmt: off
TRANSITIONS: dict[type[Event], tuple[Collection[Status], Collection[Status | None] | None]] = {
    # event                      may happen when              leads to
    events.Submitted:           ((),                          {"pending"}),
    events.Imported:            ((),                          {*FINAL, "pending", "in_doubt"}),
    events.Reimported:          (STATUSES,                    FINAL | WAITING),

    # An attempt. `attempts.py` makes these events, and `retries.py` decides which status follows.
    events.Claimed:             (CLAIMABLE,                   {"claimed"}),
    events.Started:             ({"claimed"},                 {"running"}),
    events.Finished:            ({"running", "in_doubt"},     _AFTER_FINISH),
    events.Suspended:           ({"running"},                 {"suspended", "pending", "in_doubt"}),
    events.Reaped:              (HELD_BY_AGENT | CLAIMABLE,   {"retrying", "in_doubt", "reaped"}),
    events.Doubted:             (CLAIMABLE,                   {"in_doubt"}),
    events.ReportRefused:       (STATUSES,                    SAME),

    # A workflow. The modules of `workflow/` make these. The last step that is settled frees a task from doubt.
    steps.StepStarted:          ({"running"},                 SAME),
    steps.StepFinished:         (STATUSES,                    {SAME, "pending", "retrying"}),
    steps.StepLost:             ({"running"},                 SAME),
    steps.StepDoubted:          ({"running"},                 SAME),
    steps.StepReportRefused:    (STATUSES,                    SAME),
    steps.StepResolved:         (UNFINISHED,                  {SAME, "retrying"}),
    steps.WaitBegan:            ({"running"},                 SAME),
    steps.WaitEnded:            ({"running"},                 SAME),
    steps.Signalled:            (UNFINISHED,                  {SAME, "pending"}),
    steps.Spawned:              ({"running"},                 SAME),
    steps.ChildChanged:         (UNFINISHED,                  {SAME, "pending"}),
    steps.Joined:               ({"running"},                 SAME),
    steps.Inherited:            ({"pending"},                 SAME),

    # A person. `actions.py`, `decisions.py`, `resubmission.py` and `purge.py` make these.
    events.Cancelled:           (UNFINISHED,                  {"cancelled"}),
    events.Resolved:            ({"in_doubt", "pending"},     {*CLAIMABLE, "succeeded", "failed"}),
    events.Reviewed:            (CLAIMABLE,                   {"pending", "succeeded", "failed"}),
    events.Held:                (UNFINISHED,                  SAME),
    events.Released:            (UNFINISHED,                  SAME),
    events.Amended:             (WAITING,                     SAME),
    events.Resubmitted:         (FINAL,                       SAME),
    events.Purged:              (FINAL,                       SAME),

    # The server.
    events.Flagged:             (CLAIMABLE,                   SAME),
    events.Redated:             (WAITING,                     SAME),
    events.DependenciesChanged: (CLAIMABLE,                   SAME),
    events.Restored:            (UNFINISHED,                  SAME),
    events.SetAside:            (STATUSES,                    SAME),
}
# fmt: on


def evolve(task: Task | None, event: Event) -> Task:
    """Raises `IllegalHistory` for an event that the table does not allow."""
    if task is None:
        if not isinstance(event, events.Submitted):
            raise IllegalHistory(f"a task cannot begin with {event.type}")
        return imported(_submitted(event), event) if isinstance(event, events.Imported) else _submitted(event)
    kind = type(event)
    allowed, leads_to = TRANSITIONS.get(kind, ((), SAME))
    if task.status not in allowed:
        raise IllegalHistory(f"{event.type} cannot happen to a task that is {task.status}")
    notes = task.notes + 1 if kind is events.Flagged or kind is events.Redated else 0
    after = _CHANGES[kind](replace(task, version=event.originator_version, updated_at=event.at, notes=notes), event)
    leads_to = leads_to or (SAME,)
    if after.status not in leads_to and not (after.status == task.status and SAME in leads_to):
        raise IllegalHistory(f"{event.type} cannot make a task {after.status}")
    return after


_CHANGES: dict[type[Event], Callable[[Task, Any], Task]] = {
    **workflow.CHANGES,
    events.Reimported: reimported,
    events.SetAside: lambda task, _: task,
}


def _applies(change: Callable[[Task, E], Task]) -> Callable[[Task, E], Task]:
    """Registers how an event changes a task. The event is the one that the function's annotation names."""
    _CHANGES[get_type_hints(change)["event"]] = change
    return change


def _submitted(event: events.Submitted) -> Task:
    runs: tuple[Run, ...] = ()
    if event.stages:
        results = chain(event.earlier_results, repeat(None))  # A purge erases them.
        earlier = (
            Run(e.name, 1, e.agent, e.started_at, e.finished_at, "succeeded", next(results)) for e in event.earlier
        )
        runs = (*earlier, Run(event.stage or event.stages[0].name, event.round))
    spec = event.at_stage(runs[-1].name) if runs else event
    task = Task(
        id=event.originator_id.removeprefix(TASK_PREFIX),
        version=event.originator_version,
        submitted=event,
        plan=event,
        spec=spec,
        policy=policy_of(spec, None, event.queue_defaults),
        status="pending",
        created_at=event.at,
        updated_at=event.at,
        due_at=max(event.at, event.not_before or event.at, event.due_at or event.at),
        runs=runs,
        blocked=event.blocked,
        followed=event.followed,
        size=len(event.payload) + sum(len(each or "") for each in event.earlier_results),
    )
    return _inheriting(task, event) if event.resubmits else task


def _inheriting(task: Task, event: events.Submitted) -> Task:
    inherited = {each.stage: each.as_effect() for each in event.effects}
    if event.format_1:
        # It does not say how far the task before it got, so each stage that may have begun keeps the old key.
        for name in [event.stage] if event.stage or not event.stages else event.stage_names:
            verify = bool(event.at_stage(name).verify)
            known = "stopped" if event.due_at and name == task.stage else "not_begun"
            inherited[name] = Effect(_format_1_key(task, verify), known, bool(event.at_stage(name).idempotent), verify)
    current = inherited.pop(task.stage, NOT_BEGUN)
    others = {name: replace(each, inherited=True) for name, each in inherited.items() if name}
    return _declaring(replace(task, effect=current, stage_effects=others), current.declared)


def _format_1_key(task: Task, verify: bool) -> str:
    return f"{task.key}~round-{task.round}" if task.round > 1 and verify else task.key


def _declaring(task: Task, declared: Declaration | None) -> Task:
    effect = task.effect if declared is task.effect.declared else replace(task.effect, declared=declared)
    return replace(task, effect=effect, policy=task.policy_for(task.spec, declared))


@_applies
def _claimed(task: Task, event: events.Claimed) -> Task:
    if task.blocked or task.extra_round or task.awaits_approval:
        raise IllegalHistory("the task was claimed while it waited for other tasks or for a person")
    if event.declared or task.effect.declared:
        task = _declaring(task, event.declared)
    key = event.key or _format_1_key(task, task.policy.verify)
    number = len(task.attempts) + 1
    whose = number, event.attempt_id, event.agent, event.at
    attempt = Attempt(*whose, task.route, key, task.stage, task.round, event.actor, task.policy.timeout)
    if_absent = task.if_absent or event.if_absent
    return replace(
        task, status="claimed", attempts=(*task.attempts, attempt), note=None, flag=None, if_absent=if_absent
    )


@_applies
def _doubted(task: Task, event: events.Doubted) -> Task:
    return _move(_declaring(task, event.declared), "in_doubt", event.reason)


@_applies
def _restored(task: Task, event: events.Restored) -> Task:
    if event.held:
        return replace(task, unchecked=True)
    # A stage that has not run may turn out to be a workflow, whose steps are not idempotent because the stage is.
    unreached = {name for name in stages_ahead(task) if name and name != task.stage} - task.stage_effects.keys()
    may_have_run = Effect(known="stopped", idempotent=True, inherited=True)
    task = replace(task, stage_effects={**task.stage_effects, **dict.fromkeys(unreached, may_have_run)})
    if task.awaits_approval:
        return task
    key = effects.kept_key(task.effect, task.policy) if task.stage else task.key
    key = task.attempts[-1].key if task.claimed_at_this_stage else key
    effect = replace(effects.begun(task.effect, task.policy, key), written_by=event.at)
    # A new doubt must not pass for one that a person has settled.
    return replace(task, effect=effect, effect_before=effect, decisions=())


@_applies
def _started(task: Task, event: events.Started) -> Task:
    attempt = replace(_holder(task, event.attempt_id), started_at=event.at)
    if run := task.run:
        run = replace(run, agent=attempt.agent, started_at=run.started_at or event.at)
        task = replace(task, runs=(*task.runs[:-1], run))
    return replace(
        task,
        status="running",
        effect=effects.begun(task.effect, task.policy, attempt.key),
        effect_before=task.effect,
        started_at=task.started_at or event.at,
        attempts=_with(task, attempt),
        budget=replace(task.budget, runs=task.budget.runs + (not task.if_absent), unstarted_claims=0),
    )


@_applies
def _finished(task: Task, event: events.Finished) -> Task:
    attempt = _holder(task, event.attempt_id)
    if attempt.report:
        raise IllegalHistory(f"attempt {attempt.number} has already finished")
    # A late report keeps the end that the reaper recorded.
    attempt = replace(attempt, ended_at=attempt.ended_at or event.at, outcome=event.outcome, report=event)
    ends_run = event.next_stage is not None or event.status in FINAL
    if task.policy.workflow and not ends_run and not event.error:
        effect = replace(task.effect, known="stopped")
    elif event.outcome == "succeeded":
        effect = outcomes.after_success(task, event.evidence not in (None, NULL), event.at)
    else:
        effect = outcomes.after_failure(task, event.error, event.read_back, event.at)
        effect = outcomes.given_up(task, effect, event.error) if ends_run else effect
    result = task.unproven_result if event.keeps_result else event.result
    is_unproven = event.error and (event.keeps_result or event.error.type in ("cannot_tell", "no_evidence"))
    task = replace(
        task,
        attempts=_with(task, attempt),
        effect=effect,
        result=result,
        unproven_result=result if is_unproven else None,
        evidence=event.evidence,
        budget=retries.spent(task, event),
        if_absent=event.if_absent,
        size=task.size + len(event.result or "") + len(event.evidence or "") + len(event.message or ""),
    )
    if task.runs and ends_run:
        ending = event.outcome if event.next_stage or event.status != "reaped" else "reaped"
        return _hand_on(_end_run(task, ending, result, event.message), event, event.reason)
    return _move(task, event.status, event.reason, event.retry_at)


@_applies
def _suspended(task: Task, event: events.Suspended) -> Task:
    return workflow.with_suspension(_finished(task, event), event)


@_applies
def _report_refused(task: Task, event: events.ReportRefused) -> Task:
    attempt = task.attempt(event.attempt_id)
    if attempt is None:
        raise IllegalHistory(f"{event.attempt_id} is not one of the task's attempts")
    is_current = (attempt.stage, attempt.round) == (task.stage, task.round)
    is_written_off = task.status in FINAL or (task.status in CLAIMABLE and not task.effect.may_have_happened)
    if is_written_off and event.outcome == "succeeded" and attempt.started_at and is_current:
        # The status stays, but the next claim or resubmission must know that the work was done.
        task = replace(task, effect=replace(task.effect, known="happened", written_by=event.at))
    return replace(task, attempts=_with(task, replace(attempt, report_refused=True)))


@_applies
def _reaped(task: Task, event: events.Reaped) -> Task:
    if (event.cause == "expired") != (task.status in CLAIMABLE):
        raise IllegalHistory(f"a task that is {task.status} cannot be reaped as {event.cause}")
    if event.cause == "expired":
        return _move(task, "reaped", event.reason)
    attempt = replace(_holder(task, event.attempt_id), ended_at=event.at, outcome="reaped", reaped_for=event.cause)
    task = replace(task, attempts=_with(task, attempt))
    if attempt.started_at:
        task = replace(task, effect=outcomes.after_loss(task, event.at), budget=retries.spent(task, event))
    else:
        task = replace(task, budget=replace(task.budget, unstarted_claims=task.budget.unstarted_claims + 1))
    return _move(replace(task, if_absent=event.if_absent), event.status, event.reason, event.retry_at)


@_applies
def _cancelled(task: Task, event: events.Cancelled) -> Task:
    if task.status in HELD_BY_AGENT:
        attempt = replace(task.attempts[-1], ended_at=event.at, outcome="cancelled")
        effect = outcomes.after_loss(task, event.at) if attempt.started_at else task.effect
        task = workflow.after_cancel(replace(task, attempts=_with(task, attempt), effect=effect))
    return _move(task, "cancelled", _signed("Cancelled", event.actor, event.reason))


@_applies
def _resolved(task: Task, event: events.Resolved) -> Task:
    if task.status != "in_doubt" and not task.extra_round:
        raise IllegalHistory("the task needed no decision")
    note = _signed(f"Resolved as {event.outcome}", event.actor, event.reason)
    task = replace(task, decisions=(*task.decisions, Decided(task.place, event.outcome, event.redo, event.actor)))
    if event.outcome == "retry" and not event.redo:
        effect = task.effect if task.extra_round else effects.cleared(task.effect)
        return _hand_on(
            replace(task, budget=Budget(), effect=effect, if_absent=None, unproven_result=None), event, note
        )
    succeeded = event.outcome == "succeeded"
    task = replace(task, effect=replace(task.effect, known="happened" if succeeded else "failed"))
    reported = task.attempts[-1].report if task.claimed_at_this_stage else None
    result = (reported and reported.result) or task.unproven_result
    return _hand_on(_end_run(task, "succeeded" if succeeded else "failed", result, event.reason), event, note)


@_applies
def _reviewed(task: Task, event: events.Reviewed) -> Task:
    if not (task.extra_round or task.awaits_approval):
        raise IllegalHistory("the task was not waiting for approval")
    verdict = "approved" if event.approved else "rejected"
    task = replace(task, decisions=(*task.decisions, Decided(task.place, verdict, event.redo, event.actor)))
    task = _end_run(task, "succeeded" if event.approved else "rejected", None, event.reason, event.actor)
    return _hand_on(task, event, _signed(verdict.capitalize(), event.actor, event.reason))


@_applies
def _dependencies_changed(task: Task, event: events.DependenciesChanged) -> Task:
    # Time spent blocked by dependencies does not count as waiting.
    due_at = max(task.due_at, event.at) if task.blocked and event.blocked != task.blocked else task.due_at
    return replace(task, blocked=event.blocked, followed=event.followed, due_at=due_at)


@_applies
def _amended(task: Task, event: events.Amended) -> Task:
    payload = {} if event.payload is None else {"payload": event.payload}
    plan = task.plan.changed({**event.changes, **payload}, task.stage)
    if event.mends:
        plan = plan.backfilled({name: event.changes[name] for name in event.mends if name in event.changes})
        task = replace(task, damaged=tuple(name for name in task.damaged if name not in event.mends))
    task = replace(
        task,
        plan=plan,
        spec=plan.at_stage(task.stage),
        # The operator's word covers the attempts that came before it too.
        effect=replace(task.effect, idempotent=True) if event.changes.get("idempotent") else task.effect,
        followed=tuple(pair for pair in task.followed if pair[0] in plan.after),
        due_at=event.due_at or task.due_at,
        aging_from=event.aging_from or task.aging_from,
        size=task.size + len(event.payload or ""),
    )
    return _declaring(task, task.effect.declared)


@_applies
def _flagged(task: Task, event: events.Flagged) -> Task:
    return replace(task, flag=event.code)


@_applies
def _redated(task: Task, event: events.Redated) -> Task:
    return replace(task, due_at=event.due_at, redated=event)


@_applies
def _held(task: Task, event: events.Held) -> Task:
    return replace(task, hold=event, unchecked=event.since is not None)


@_applies
def _released(task: Task, event: events.Released) -> Task:
    return replace(task, hold=None, unchecked=False, aging_from=event.aging_from or task.aging_from)


@_applies
def _resubmitted(task: Task, event: events.Resubmitted) -> Task:
    return replace(task, successor=event.successor, successor_is_followed=event.followed)


@_applies
def _purged(task: Task, event: events.Purged) -> Task:
    return replace(task, purged=True, unshared=event.unshared, size=0)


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
        return replace(task, extra_round=entering)
    names, run = task.plan.stage_names, task.runs[-1]
    if entering.name not in names or (entering.round, names.index(entering.name)) <= (run.round, names.index(run.name)):
        raise IllegalHistory(f"stage {entering.name} of round {entering.round} does not follow {run.name}")
    stage_effects = {**task.stage_effects, run.name: task.effect}
    effect = replace(effects.upcoming(stage_effects.pop(entering.name, NOT_BEGUN)), inherited=False)
    task = replace(
        task,
        runs=(*task.runs, Run(entering.name, entering.round)),
        spec=task.plan.at_stage(entering.name),
        budget=Budget(),
        extra_round=None,
        flag=None,
        effect=effect,
        stage_effects=stage_effects,
        unproven_result=None,
        if_absent=None,
        journal=task.journal.for_next_stage(),
    )
    return _declaring(task, effect.declared)


def _move(task: Task, status: Status, note: str | None, retry_at: datetime | None = None) -> Task:
    if status in FINAL:
        task = _end_run(task, cast(Ending, status))
        return replace(task, status=status, note=note, finished_at=task.updated_at, extra_round=None)
    return replace(task, status=status, note=note, due_at=retry_at or task.updated_at)


def _holder(task: Task, attempt_id: str | None) -> Attempt:
    attempt = task.last_attempt
    if attempt is None or attempt.attempt_id != attempt_id:
        raise IllegalHistory(f"attempt {attempt_id} does not hold the task")
    return attempt


def _with(task: Task, attempt: Attempt) -> tuple[Attempt, ...]:
    return (*task.attempts[: attempt.number - 1], attempt, *task.attempts[attempt.number :])


def _signed(action: str, actor: str, reason: str | None) -> str:
    return f"{action} by {actor}: {reason}" if reason else f"{action} by {actor}."

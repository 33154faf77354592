"""How each event of a workflow changes its task. `task/state_machine.py` says when each may happen."""

from collections.abc import Callable
from itertools import chain, repeat
from typing import Any

from msgspec.structs import replace

from ..errors import IllegalHistory
from ..event import Event
from ..json_text import NULL
from ..task import effects, outcomes, retries
from ..task.aggregate import Decided, Task
from ..task.events import Failure, Suspended
from ..task.policy import Budget
from . import events
from .events import STEP_CONTENT, StepStatus
from .journal import Journal, Signal, Step, Suspension
from .steps import as_task, begun, renewed, with_other_arguments
from .waits import SIGNAL_ALERT_AFTER


def after_cancel(task: Task) -> Task:
    """Nobody knows how its open steps will end."""
    journal = task.journal
    for step in journal.that_are("running"):
        effect = outcomes.after_loss(as_task(task, step), task.updated_at)
        journal = journal.put(replace(step, status="in_doubt", effect=effect, reason="Its task was cancelled."))
    return replace(task, journal=journal)


def with_suspension(task: Task, event: Suspended) -> Task:
    waits = [_step(task, name) for name in event.waits]
    joins_of: dict[str, tuple[int, ...]] = {}
    for number, names in enumerate(event.joins):
        joins_of |= {name: (*joins_of.get(name, ()), number) for name in names}
    unended = tuple(sum(not _step(task, name).ended_as for name in names) for names in event.joins)
    default = SIGNAL_ALERT_AFTER if task.spec.alert_after is None else task.spec.alert_after
    alerts = [default if each.alert_after is None else each.alert_after for each in waits if each.signal]
    suspension = Suspension(
        "awaiting_signal" if alerts else "awaiting_children" if unended else "sleeping",
        frozenset(event.waits),
        joins_of,
        unended,
        event.retry_at is not None,
        min(alerts, default=None),
    )
    return replace(task, journal=replace(task.journal, suspension=suspension), budget=Budget())


def _step(task: Task, name: str) -> Step:
    if (step := task.journal.steps.get(name)) is None:
        raise IllegalHistory(f"the task has no step {name}")
    return step


def _put(task: Task, step: Step, journal: Journal | None = None) -> Task:
    """The one way in which a step changes its task."""
    before, earlier = task.journal, task.journal.steps.get(step.name)
    journal = (journal or before).put(step)
    task = replace(task, journal=journal, size=task.size + max(journal.size - before.size, 0))
    if step.is_over and not (earlier and earlier.is_over):
        task = replace(task, budget=Budget())  # Progress renews it.
    if task.status == "in_doubt" and before.count("in_doubt") and not journal.count("in_doubt"):
        return replace(task, status="retrying", note=f"Step {step.name} is settled.", due_at=task.updated_at)
    if step.is_over and (suspension := task.suspension) and step.name in suspension.waits:
        return _woken(task)
    return task


def _woken(task: Task) -> Task:
    has_timer = task.suspension and task.suspension.has_timer
    due_at = min(task.due_at, task.updated_at) if has_timer else max(task.due_at, task.updated_at)
    return replace(task, status="pending", note=None, flag=None, due_at=due_at)


def _started(task: Task, event: events.StepStarted) -> Task:
    step = begun(task, event.name, event.attempt_id, event.declared, event.at, event.if_absent)
    return _put(task, replace(step, arguments=event.arguments))


def _finished(task: Task, event: events.StepFinished) -> Task:
    step = _step(task, event.name)
    seen = as_task(task, step)
    if event.outcome == "succeeded":
        effect = outcomes.after_success(seen, event.evidence not in (None, NULL), event.at)
    else:
        effect = outcomes.after_failure(seen, event.error, event.read_back, event.at)
        effect = outcomes.given_up(seen, effect, event.error) if event.status in ("failed", "reaped") else effect
    step = replace(
        _decided(task, step, event),
        effect=effect,
        result=event.result,
        evidence=event.evidence,
        error=event.error,
        message=event.message,
        unreported=step.unreported[:-1],
        is_disputed=False,
    )
    return _put(task, step)


def _lost(task: Task, event: events.StepLost) -> Task:
    step = _step(task, event.name)
    seen = as_task(task, step)
    effect = outcomes.after_failure(seen, event.error, None, event.at) if event.error else None
    effect = effect or outcomes.after_loss(seen, event.at)
    error = event.error or Failure(kind="transient", type="killed")
    return _put(task, replace(_decided(task, step, event), effect=effect, error=error, message=None))


def _decided(task: Task, step: Step, event: events.StepFinished | events.StepLost) -> Step:
    status: StepStatus = event.status if event.status in ("succeeded", "retrying", "in_doubt") else "failed"
    return replace(
        step,
        status=status,
        reason=event.reason,
        due_at=event.retry_at,
        finished_at=event.at if status in ("succeeded", "failed") else None,
        budget=retries.spent(as_task(task, step), event),
        if_absent=event.if_absent,
    )


def _doubted(task: Task, event: events.StepDoubted) -> Task:
    step = replace(_step(task, event.name), reason=event.reason)
    if event.is_disputed:
        return _put(task, replace(step, is_disputed=True, other_arguments=event.arguments))
    return _put(task, replace(step, status="in_doubt"))


def _report_refused(task: Task, event: events.StepReportRefused) -> Task:
    step = _step(task, event.name)
    if event.outcome != "succeeded" or step.status not in ("failed", "retrying") or step.effect.key != event.key:
        return task
    # Its status stays, but a start or a resubmission must know that the work was done.
    return _put(task, replace(step, effect=replace(step.effect, known="happened", written_by=event.at)))


def _resolved(task: Task, event: events.StepResolved) -> Task:
    step = _step(task, event.name)
    if step.shown_status != "in_doubt":
        raise IllegalHistory(f"step {step.name} needed no decision")
    decided = Decided(task.place._replace(step=step.name), event.outcome, None, event.actor)
    task = replace(task, decisions=(*task.decisions, decided))
    if step.is_disputed:
        step = renewed(step) if event.outcome == "retry" else with_other_arguments(step)
        step = replace(step, is_disputed=False)
    step = replace(step, reason=f"Resolved as {event.outcome} by {event.actor}.", due_at=None, if_absent=None)
    if event.outcome == "retry":
        return _put(task, replace(step, status="retrying", effect=effects.cleared(step.effect), budget=Budget()))
    step = replace(step, status=event.outcome, finished_at=event.at, error=None, message=None)
    if event.outcome == "succeeded":
        step = replace(step, result=event.result) if event.result else step
        step = replace(step, effect=replace(step.effect, known="happened"))
    else:
        error, known = Failure(kind="permanent", type="resolved"), step.effect.known
        effect = replace(step.effect, known=known if known == "happened" else "failed")
        step = replace(step, result=None, error=error, message=event.reason, effect=effect)
    return _put(task, step)


def _wait_began(task: Task, event: events.WaitBegan) -> Task:
    step = Step(
        event.name,
        "signal" if event.signal else "sleep",
        "waiting",
        started_at=event.at,
        due_at=event.until,
        signal=event.signal,
        alert_after=event.alert_after,
    )
    journal = task.journal
    if event.signal and (unread := journal.unread.get(event.signal)):
        signal = replace(journal.signals[unread[0]], taken_by=step.name)
        signals, rest = journal.signals.insert(unread[0], signal), journal.unread.insert(event.signal, unread[1:])
        step = replace(step, status="succeeded", result=signal.payload, finished_at=event.at)
        return _put(task, step, replace(journal, signals=signals, unread=rest))
    return _put(task, step, _listening(journal, step, True))


def _wait_ended(task: Task, event: events.WaitEnded) -> Task:
    step = _step(task, event.name)
    step = replace(step, status="failed" if step.signal else "succeeded", finished_at=event.at)
    return _put(task, step, _listening(task.journal, step, False))


def _listening(journal: Journal, step: Step, listens: bool) -> Journal:
    if not step.signal:
        return journal
    others = tuple(name for name in journal.listening.get(step.signal, ()) if name != step.name)
    return replace(
        journal, listening=journal.listening.insert(step.signal, (*others, step.name) if listens else others)
    )


def _signalled(task: Task, event: events.Signalled) -> Task:
    journal = task.journal
    waits = (journal.steps[name] for name in journal.listening.get(event.name, ()))
    step = next((each for each in waits if each.due_at is None or event.at <= each.due_at), None)
    journal = journal.with_signal(Signal(event.name, event.key, event.at, event.payload, step and step.name))
    if step is None:
        return replace(task, journal=journal, size=task.size + len(event.payload or ""))
    step = replace(step, status="succeeded", result=event.payload, finished_at=event.at)
    return _put(task, step, _listening(journal, step, False))


def _spawned(task: Task, event: events.Spawned) -> Task:
    step = task.journal.steps.get(event.name) or Step(event.name, "child", "succeeded")
    return _put(
        task, replace(step, status="succeeded", started_at=event.at, child=event.child, arguments=event.arguments)
    )


def _child_changed(task: Task, event: events.ChildChanged) -> Task:
    before = _step(task, event.name)
    task = _put(task, replace(before, child=event.child, ended_as=event.ended_as))
    if not (suspension := task.suspension) or not (joins := suspension.joins_of.get(event.name)):
        return task
    unended = list(suspension.unended)
    for number in joins:
        unended[number] += bool(before.ended_as) - bool(event.ended_as)
    if not all(unended[number] for number in joins):
        return _woken(task)
    return replace(task, journal=replace(task.journal, suspension=replace(suspension, unended=tuple(unended))))


def _joined(task: Task, event: events.Joined) -> Task:
    for name in event.names:
        task = _put(task, replace(_step(task, name), is_joined=True, finished_at=event.at))
    return task


def _inherited(task: Task, event: events.Inherited) -> Task:
    contents, journal = chain(event.contents, repeat(())), task.journal  # A purge erases them.
    for kept in event.steps:
        fields: dict[str, Any] = vars(kept) | dict(zip(STEP_CONTENT, next(contents), strict=False))
        fields["effect"] = kept.effect.as_effect()
        step = Step(**fields)
        journal = _listening(journal, step, step.status == "waiting").put(step)
    for signal in event.signals:
        journal = journal.with_signal(Signal(**vars(signal), payload=next(iter(next(contents)), None)))
    return replace(task, journal=journal, size=task.size + journal.size - task.journal.size)


CHANGES: dict[type[Event], Callable[[Task, Any], Task]] = {
    events.StepStarted: _started,
    events.StepFinished: _finished,
    events.StepLost: _lost,
    events.StepDoubted: _doubted,
    events.StepReportRefused: _report_refused,
    events.StepResolved: _resolved,
    events.WaitBegan: _wait_began,
    events.WaitEnded: _wait_ended,
    events.Signalled: _signalled,
    events.Spawned: _spawned,
    events.ChildChanged: _child_changed,
    events.Joined: _joined,
    events.Inherited: _inherited,
}

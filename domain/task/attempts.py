"""What an attempt can do. Its `attempt_id` is the fence: only the holder moves the task."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import reduce
from hashlib import blake2b
from typing import Any

from ..errors import Conflict, Forbidden, Invalid, StaleAttempt
from ..event import Event, Stamp, following
from ..json_text import NULL, same_value
from ..workflow import steps
from ..workflow.waits import suspension
from .aggregate import Attempt, Task
from .effects import kept_key, may_run, only_reads_back, stage_key
from .events import (
    CLAIMABLE,
    HELD_BY_AGENT,
    Claimed,
    Decision,
    Doubted,
    Finished,
    Reaped,
    ReportRefused,
    Started,
    Suspended,
)
from .policy import Declaration, Policy
from .reports import Finish
from .retries import after_failure, after_loss, after_success
from .stages import carried_on, rejection
from .state_machine import evolve

MAX_LOG_BYTES = 10 * 1024 * 1024
"""For each attempt."""
LATE_UPLOADS = timedelta(hours=1)


_DONE_AFTER_ALL = "An earlier attempt has reported success, so it is not run again."


def claim(task: Task, agent: str, attempt_id: str, stamp: Stamp, declared: Declaration | None = None) -> list[Event]:
    """`declared` is what the agent says of this kind of task. If that makes a repeat unsafe, a person is asked."""
    if task.status not in CLAIMABLE or task.blocked or task.extra_round or task.awaits_approval:
        raise Conflict(f"Task {task.id} is {task.status}, and cannot be claimed.")
    header, declared = following(task, stamp), _applied(task, declared)
    policy = task.policy if declared is task.effect.declared else task.policy_for(task.spec, declared)
    answer = may_run(task.effect, policy)
    if answer == "ask":
        reason = f"An earlier attempt may have had an effect, and {agent} would not run it as idempotent."
        if policy.workflow or task.effect.workflow:
            reason = f"An earlier attempt may have had an effect, and only one of it and {agent} runs it as a workflow."
        reason = _DONE_AFTER_ALL if task.effect.known == "happened" else reason
        return [Doubted(**header, agent=agent, declared=declared, reason=reason)]
    fields: dict[str, Any] = {"declared": declared} if declared else {}
    if stage := task.stage:
        fields["key"] = _key(task, stage, policy)
    if answer != "run" and not task.if_absent:
        fields["if_absent"] = only_reads_back(task.effect, policy, header["at"])
    return [Claimed(**header, attempt_id=attempt_id, agent=agent, **fields)]


def refill_id(finished: str) -> str:
    """The id of the attempt that takes over a finished one's slot. A repeat of the finish finds it by this."""
    return blake2b(finished.encode(), digest_size=8).hexdigest()


def start(task: Task, attempt_id: str, stamp: Stamp) -> list[Event]:
    attempt = _known(task, attempt_id)
    if attempt is not task.last_attempt or task.status not in HELD_BY_AGENT:
        raise StaleAttempt(f"{_lost(task, attempt)} Do not run it.")
    return [] if attempt.started_at else [Started(**following(task, stamp), attempt_id=attempt_id)]


def finish(
    task: Task,
    report: Finish,
    stamp: Stamp,
    jitter: float,
    waits: Sequence[str] = (),
    joins: Sequence[Sequence[str]] = (),
) -> list[Event]:
    """`waits` and `joins` are what a workflow is suspended for."""
    attempt = _known(task, report.attempt_id)
    if attempt.report and _repeats(report, attempt.report):
        return []
    header = following(task, stamp)
    if attempt is task.last_attempt and not attempt.report:
        if task.policy.workflow and task.status == "running":
            return _finish_workflow(task, report, stamp, jitter, waits, joins)
        if report.outcome == "suspended" and not task.policy.workflow:
            raise Invalid("outcome", f"task {task.id} was not claimed as a workflow, so it cannot be suspended")
        # A workflow's late report settles nothing, since its doubt is about a step.
        is_open = task.status == "running" or (task.status == "in_doubt" and not task.policy.workflow)
        if is_open and attempt.started_at and task.claimed_at_this_stage:
            decision = _decide(task, report, header["at"], jitter)
            keeps = bool(task.unproven_result) and report.result is None and (decision.free or not report.error)
            return [Finished(**header, **report._asdict(), **vars(decision), keeps_result=keeps)]
        if task.status == "claimed":
            raise StaleAttempt(f"Attempt {attempt.number} of task {task.id} has not started. Start it first.")
    if task.purged:
        report = Finish(report.attempt_id, report.outcome, error=report.error)
    notes = [] if attempt.report_refused else [ReportRefused(**header, **report._asdict())]
    raise StaleAttempt(f"{_lost(task, attempt)} The report is noted in its history.", notes)


def _finish_workflow(
    task: Task, report: Finish, stamp: Stamp, jitter: float, waits: Sequence[str], joins: Sequence[Sequence[str]]
) -> list[Event]:
    lost = steps.lose_open(task, stamp, report.error, jitter)
    task = reduce(evolve, lost, task)
    if report.outcome == "succeeded" and not lost:
        task = reduce(evolve, lost := steps.doubt_left_behind(task, stamp), task)
    header, doubt = following(task, stamp), steps.doubt_of(task)
    if report.outcome == "suspended":
        decision = doubt or suspension(task, waits, joins)
        known = task.journal.steps
        if decision.status != "suspended":
            waits = joins = ()
        unsure = tuple(tuple({name: 0 for name in names if known[name].ended_as != "succeeded"}) for names in joins)
        return [*lost, Suspended(**header, **report._asdict(), **vars(decision), waits=tuple(waits), joins=unsure)]
    if lost and not report.error:
        doubt = doubt or Decision(status="retrying", reason="It ended while a step was open, so it is run again.")
    decision = doubt or _decide(task, report, header["at"], jitter)
    return [*lost, Finished(**header, **report._asdict(), **vars(decision))]


def stop_repeat(task: Task, successor: Task, stamp: Stamp) -> list[Event]:
    """A task that was given up as failed has reported success, while its resubmission is yet to run."""
    repeats = successor.status in CLAIMABLE and successor.effect.known == "failed" and not successor.attempts
    if repeats and task.effect.known == "happened" and may_run(task.effect, successor.policy) == "ask":
        agent, declared = task.attempts[-1].agent, successor.effect.declared
        return [Doubted(**following(successor, stamp), agent=agent, declared=declared, reason=_DONE_AFTER_ALL)]
    return []


def reap(task: Task, attempt_id: str, timed_out: bool, stamp: Stamp, jitter: float) -> list[Event]:
    if task.status not in HELD_BY_AGENT or task.attempts[-1].attempt_id != attempt_id:
        return []
    cause = "not_started" if task.status == "claimed" else "timeout" if timed_out else "lease_lost"
    lost = steps.lose_open(task, stamp, cause, jitter)
    task = reduce(evolve, lost, task)
    header = following(task, stamp)
    decision = steps.doubt_of(task) or after_loss(task, cause, header["at"], jitter)
    return [*lost, Reaped(**header, cause=cause, attempt_id=attempt_id, **vars(decision))]


def at_work(task: Task, attempt_id: str) -> Attempt:
    """The attempt, if it may still send output. One that was cancelled or reaped may, until it reports."""
    attempt = _known(task, attempt_id)
    if attempt.started_at is None or attempt.has_reported or task.purged:
        raise StaleAttempt(f"Attempt {attempt.number} of task {task.id} is not running.")
    return attempt


def may_upload(task: Task, attempt_id: str, now: datetime) -> Attempt:
    """The attempt, if it may still send files. Its timeout can make it report before they are all sent."""
    attempt = _known(task, attempt_id)
    ended = attempt.report.at if attempt.report else attempt.ended_at
    is_recent = attempt.started_at and ended and now <= ended + LATE_UPLOADS and not task.purged
    return attempt if is_recent else at_work(task, attempt_id)


def awaits_uploads(task: Task, now: datetime) -> bool:
    """Whether an attempt has reported after its timeout, so that its files may still be on their way."""
    return any(
        each.claimed_at + timedelta(seconds=each.timeout) <= each.report.at and now <= each.report.at + LATE_UPLOADS
        for each in task.attempts
        if each.timeout and each.report and not task.purged
    )


def check_progress(task: Task, attempt_id: str) -> None:
    attempt = at_work(task, attempt_id)
    if attempt is not task.last_attempt or task.status not in ("running", "in_doubt"):
        raise StaleAttempt(_lost(task, attempt))


def check_owner(task: Task, attempt_id: str, bound_agent: str | None) -> None:
    if bound_agent is not None and _known(task, attempt_id).agent != bound_agent:
        raise Forbidden(f"This token is bound to agent {bound_agent}, and the attempt is another agent's.")


def _applied(task: Task, declared: Declaration | None) -> Declaration | None:
    """A deployment cannot change how an effect that may have happened is found."""
    effect = task.effect
    if effect.may_have_happened and effect.verify and task.spec.verify is None:
        delay = (declared and declared.verify_delay) or (effect.declared and effect.declared.verify_delay)
        kept = {"verify": True} if declared and declared.verify else {"verify": True, "verify_delay": delay}
        return (declared or Declaration()).model_copy(update=kept)
    if declared and declared.verify and effect.may_have_happened and task.submitted.rounds_before + task.round > 1:
        # It began under the key of earlier rounds, whose writes a read-back would take for its own.
        return declared.model_copy(update={"verify": None})
    return declared


def _key(task: Task, stage: str, policy: Policy) -> str:
    round = task.submitted.rounds_before + task.round if policy.verify else 1
    return kept_key(task.effect, policy) or stage_key(task.key, stage, round)


def _decide(task: Task, report: Finish, now: datetime, jitter: float) -> Decision:
    if report.outcome == "rejected":
        return rejection(task, report.redo)
    if report.error:
        return carried_on(task, after_failure(task, report.error, report.read_back, now, jitter))
    return carried_on(task, after_success(task, has_evidence=report.evidence not in (None, NULL)))


def _known(task: Task, attempt_id: str) -> Attempt:
    attempt = task.attempt(attempt_id)
    if attempt is None:
        raise StaleAttempt(f"Task {task.id} has no attempt {attempt_id}. Use the attempt_id from the claim.")
    return attempt


def _lost(task: Task, attempt: Attempt) -> str:
    return f"Attempt {attempt.number} no longer holds task {task.id}, which is {task.status}."


def _repeats(report: Finish, recorded: Finished) -> bool:
    return report.outcome == recorded.outcome and same_value(report.result or NULL, recorded.result or NULL)

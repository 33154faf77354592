"""Decides what follows an attempt that did not plainly succeed. `docs/retries.md` has it as one table."""

from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from .spec import RetryPolicy
from .task import Task
from .task_events import Decision, Failure, IfAbsent, ReadBack, ReapCause
from .text import count, span

MAX_UNSTARTED_CLAIMS = 10
MAX_READ_BACK_TRIES = 3

_SUCCESS = Decision(status="succeeded")
_IF_ABSENT: dict[IfAbsent, str] = {
    "failed": "The read-back did not find its effect, so it has failed.",
    "reaped": "The read-back did not find its effect, and no attempts are left.",
    "in_doubt": "The read-back found nothing, but the lost attempt may still be at work, so it is not run again.",
}


class Setback(NamedTuple):
    """An attempt's end, as the retry policy sees it."""

    what: str
    gives_up_as: Literal["failed", "reaped"]
    may_have_written: bool
    has_stopped: bool
    now: datetime
    jitter: float
    """From 0 to 1."""
    retry_after: float | None = None
    requests: int = 0


def backoff(policy: RetryPolicy, failures: int, jitter: float) -> float:
    """Seconds to wait: between a half and the whole of the doubled delay, as `jitter` goes from 0 to 1."""
    doubled = policy.backoff * 2.0 ** min(failures - 1, 64)
    return min(doubled, policy.max_backoff) * (1 + jitter) / 2


def after_success(task: Task, has_evidence: bool) -> Decision:
    if task.spec.verify and not has_evidence:
        return Decision(status="in_doubt", reason="The attempt reported success with no evidence, which verify needs.")
    return _SUCCESS


def after_failure(task: Task, error: Failure, read_back: ReadBack | None, now: datetime, jitter: float) -> Decision:
    spec = task.spec
    wrote = task.may_have_written_after(error, read_back)
    if spec.verify and read_back == "cannot_tell":
        return Decision(status="in_doubt", reason="The read-back cannot tell whether the work has had its effect.")
    if task.if_absent and read_back == "absent":
        return Decision(status=task.if_absent, reason=_IF_ABSENT[task.if_absent])
    what = {"attempt_timeout": "It timed out", "no_evidence": "Its effect did not show"}.get(error.type or "")
    setback = Setback(
        what or f"The error is {error.kind}", "failed", wrote, True, now, jitter, error.retry_after, error.requests or 1
    )
    if task.if_absent:
        return _read_back_again(task, setback)
    if error.kind == "permanent":
        return Decision(status="failed", reason="The error is permanent, so it is not retried.")
    if error.kind in spec.retry.on:
        return _retry_if_safe(task, setback)
    if error.kind == "transient" and wrote and not (spec.idempotent or spec.verify):
        return _doubt(setback)
    return _give_up(task, setback, f"{setback.what}, and retry.on does not cover {error.kind} errors.")


def after_loss(task: Task, cause: ReapCause, now: datetime, jitter: float) -> Decision:
    agent = task.attempts[-1].agent
    if cause == "not_started":
        if task.budget.unstarted_claims + 1 < MAX_UNSTARTED_CLAIMS:
            reason = f"{agent} claimed it and never started it, so it is offered again."
            return Decision(status="retrying", reason=reason, if_absent=task.if_absent)
        reason = f"It was claimed {MAX_UNSTARTED_CLAIMS} times and never started, last by {agent}."
        return Decision(status="in_doubt" if task.awaits_read_back else "reaped", reason=reason)
    what = f"{agent} stopped sending heartbeats"
    if cause == "timeout":
        what = f"The attempt on {agent} passed its timeout of {span(task.spec.timeout or 0)}"
    setback = Setback(what, "reaped", True, False, now, jitter)
    return _read_back_again(task, setback) if task.if_absent else _retry_if_safe(task, setback)


def _retry_if_safe(task: Task, setback: Setback) -> Decision:
    spec = task.spec
    if not setback.may_have_written:
        return _retry(task, setback, "nothing was written")
    if spec.idempotent:
        return _retry(task, setback, "the task is idempotent")
    if spec.verify and setback.has_stopped:
        return _retry(task, setback, "a read-back comes before any further run")
    if spec.verify:
        return _only_read_back(task, setback, f"{setback.what}.", "in_doubt")
    return _doubt(setback)


def _retry(task: Task, setback: Setback, why_safe: str) -> Decision:
    policy, budget, what = task.spec.retry, task.budget, setback.what
    requests = budget.requests + setback.requests
    layers = ""
    if setback.requests > 1:
        layers = f" The handler retries too: {count(budget.runs, 'attempt')} made {count(requests, 'request')}."
    if budget.runs >= policy.max_attempts:
        return _give_up(task, setback, f"{what}, but max_attempts of {policy.max_attempts} is reached.{layers}")
    if policy.max_requests is not None and requests >= policy.max_requests:
        return _give_up(task, setback, f"{what}, but max_requests of {policy.max_requests} is reached.{layers}")

    left = policy.deadline - (setback.now - (budget.first_failed_at or setback.now)).total_seconds()
    delay, asked = backoff(policy, budget.runs, setback.jitter), setback.retry_after or 0
    if max(delay, asked) > left:
        wait = f"Retry-After asks for {span(asked)}, which" if asked > left else "another attempt"
        return _give_up(
            task, setback, f"{what}, but {wait} would pass the retry deadline of {span(policy.deadline)}.{layers}"
        )
    # A floor is the same for every task that failed together, so the jitter goes on top of it.
    floor = max(asked, task.spec.verify_delay if task.spec.verify and setback.may_have_written else 0)
    delay = max(delay, floor, min(floor * (1 + setback.jitter / 4), left))
    reason = f"{what}, and {why_safe}: retrying after {span(delay)}.{layers}"
    return Decision(status="retrying", reason=reason, retry_at=setback.now + timedelta(seconds=delay))


def _give_up(task: Task, setback: Setback, reason: str) -> Decision:
    if task.spec.verify and setback.may_have_written:
        return _only_read_back(task, setback, reason, setback.gives_up_as)
    return Decision(status=setback.gives_up_as, reason=reason)


def _only_read_back(task: Task, setback: Setback, reason: str, if_absent: IfAbsent) -> Decision:
    delay = task.spec.verify_delay
    return Decision(
        status="retrying",
        reason=f"{reason} It may have had its effect, so a read-back after {span(delay)} will decide.",
        retry_at=setback.now + timedelta(seconds=delay),
        if_absent=if_absent,
    )


def _read_back_again(task: Task, setback: Setback) -> Decision:
    """An attempt that was only to read back ended without an answer."""
    assert task.if_absent
    if task.budget.read_backs >= MAX_READ_BACK_TRIES:
        return Decision(status="in_doubt", reason=f"{MAX_READ_BACK_TRIES} attempts to read it back gave no answer.")
    return _only_read_back(task, setback, f"{setback.what}.", task.if_absent)


def _doubt(setback: Setback) -> Decision:
    return Decision(
        status="in_doubt", reason=f"{setback.what}. Its work may have had an effect, so it is not run again."
    )

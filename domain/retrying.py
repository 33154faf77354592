"""Decides what follows an attempt that failed or was lost."""

from datetime import datetime, timedelta

from .spec import RetryPolicy
from .task import Task
from .task_events import Decision, Failure, ReapCause, Status
from .text import count, span

MAX_UNSTARTED_CLAIMS = 10


def backoff(policy: RetryPolicy, failures: int, jitter: float) -> float:
    """Seconds to wait: between a half and the whole of the doubled delay, as `jitter` goes from 0 to 1."""
    doubled = policy.backoff * 2.0 ** min(failures - 1, 64)
    return min(doubled, policy.max_backoff) * (1 + jitter) / 2


def after_failure(task: Task, error: Failure, now: datetime, jitter: float) -> Decision:
    if error.kind != "transient":
        return Decision(status="failed", reason="The error is not known to be transient, so it is not retried.")
    what = "The error is transient"
    if error.effects == "none":
        return _retry(task, f"{what} and nothing was written", "failed", now, jitter)
    return _retry_if_safe(task, what, "failed", now, jitter)


def after_loss(task: Task, cause: ReapCause, now: datetime, jitter: float) -> Decision:
    agent = task.attempts[-1].agent
    if cause == "timeout":
        what = f"The attempt on {agent} passed its timeout of {span(task.spec.timeout or 0)}"
        return _retry_if_safe(task, what, "reaped", now, jitter)
    if cause == "lease_lost":
        return _retry_if_safe(task, f"{agent} stopped sending heartbeats", "reaped", now, jitter)
    if task.budget.unstarted_claims + 1 >= MAX_UNSTARTED_CLAIMS:
        reason = f"It was claimed {MAX_UNSTARTED_CLAIMS} times and never started, last by {agent}."
        return Decision(status="reaped", reason=reason)
    return Decision(status="retrying", reason=f"{agent} claimed it and never started it, so it is offered again.")


def _retry_if_safe(task: Task, what: str, spent: Status, now: datetime, jitter: float) -> Decision:
    if task.spec.idempotent:
        return _retry(task, f"{what}, and the task is idempotent", spent, now, jitter)
    return Decision(status="in_doubt", reason=f"{what}. Its work may have had an effect, so it is not run again.")


def _retry(task: Task, what: str, spent: Status, now: datetime, jitter: float) -> Decision:
    policy, budget = task.spec.retry, task.budget
    if budget.runs >= policy.max_attempts:
        return Decision(status=spent, reason=f"{what}, but its {count(policy.max_attempts, 'attempt')} ran out.")
    delay = backoff(policy, budget.runs, jitter)
    retry_at = now + timedelta(seconds=delay)
    if retry_at > (budget.first_failed_at or now) + timedelta(seconds=policy.deadline):
        return Decision(status=spent, reason=f"{what}, but the retry deadline of {span(policy.deadline)} is up.")
    return Decision(status="retrying", reason=f"{what}: retrying in {span(delay)}.", retry_at=retry_at)

"""What each event of a task means for its lease."""

from ...domain.event import Event
from ...domain.task.aggregate import Task
from ...domain.task.events import Cancelled, Claimed, Finished, Reaped, Resolved, Started
from ...store.tables.leases import Lease, LeaseChanges
from ...store.times import SECOND

TIMEOUT_MARGIN = 7 * SECOND
"""An agent ends its own attempt at the timeout. It has this long, or a lease if that is shorter, to say so."""


def keep_lease(leases: LeaseChanges, task: Task, event: Event, now: int, uptime: int, lease_end: int) -> None:
    """`task` is as the event has left it."""
    if not task.attempts or (type(event) is Reaped and event.cause == "expired"):
        return
    kind, attempt = type(event), task.attempts[-1]
    attempt_id = attempt.attempt_id
    if kind is Claimed or kind is Started:
        leases.put(lease_for(task, now, uptime, lease_end))
    elif kind is Finished:
        leases.drop(attempt_id)
    elif kind is Reaped or kind is Cancelled or kind is Resolved:
        if attempt.outcome == "cancelled" or (kind is Reaped and attempt.reaped_for == "timeout"):
            leases.mark(attempt_id, "stopping")  # It may still be at work, so it keeps its slot.
        elif task.status == "in_doubt":
            leases.mark(attempt_id, "lapsed")
        elif attempt.reaped_for != "timeout":
            leases.drop(attempt_id)


def lease_for(task: Task, now: int, uptime: int, lease_end: int) -> Lease:
    """A fresh one for the attempt that holds the task."""
    attempt, timeout, deadline = task.attempts[-1], task.policy.timeout, None
    if timeout and attempt.started_at:
        deadline = uptime + int(timeout * SECOND) + min(TIMEOUT_MARGIN, lease_end - uptime)
    state = "running" if attempt.started_at else "claimed"
    return Lease(attempt.attempt_id, task.id, task.spec.queue, attempt.agent, state, lease_end, deadline, now)

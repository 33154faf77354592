"""Webhooks that hear of tasks that end."""

from datetime import datetime
from typing import Literal

from ..reply import Reply
from ..task.events import FINAL, Cancelled, Finished, Reaped, Resolved, Reviewed, Status
from ..text import moment
from ..why.fixes import command
from .alert import Finding
from .webhooks import message

FinalStatus = Literal["succeeded", "failed", "cancelled", "reaped"]

MAY_END = tuple(each.type for each in (Finished, Reaped, Cancelled, Resolved, Reviewed))
"""An imported task that has ended did so in another system, so its events are not here."""
FAILING_AFTER = 4
"""Tries of one message."""


class TaskSelection(Reply):
    """An empty list matches all."""

    queues: list[str] = []
    kinds: list[str] = []
    statuses: list[FinalStatus] = []

    def matches(self, queue: str, kind: str, status: str) -> bool:
        pairs = ((self.queues, queue), (self.kinds, kind), (self.statuses, status))
        return all(not wanted or value in wanted for wanted, value in pairs)


def ended_as(event_type: str, leads_to: Status | None) -> Status | None:
    status = "cancelled" if event_type == Cancelled.type else leads_to
    return status if event_type in MAY_END and status in FINAL else None


def ending_message(task_id: str, queue: str, kind: str, status: Status, at: datetime) -> str:
    """It holds no content, which a purge could not reach."""
    data = {"id": task_id, "queue": queue, "kind": kind, "status": status, "finished_at": moment(at)}
    return message(f"task.{status}", at, data)


def failing_webhook(name: str, error: str) -> Finding:
    return Finding(
        type="task_overdue",
        cause=f"webhook_failing {name}",
        count=1,
        message=f"Webhook {name} is not getting its messages. {error}",
        fix=command("webhook list"),
        reason="webhook_failing",
    )

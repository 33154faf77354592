"""What the token of an attempt may do."""

from collections.abc import Sequence

from ...domain.access import Caller
from ...domain.task import credentials
from ...store.database import Connection
from ...store.tables import agents, tokens
from ..repository import load_dependencies, load_tasks


def caller_of(db: Connection, task_id: str, attempt_id: str) -> Caller | None:
    for task in load_tasks(db, [task_id]):
        if tokens.ended_among(db, [each.claimed_by for each in task.attempts[-1:]]):
            return None
        known = agents.read(db, [task.attempts[-1].agent]) if task.attempts else []
        limit = tokens.scope_of(db, task.attempts[-1].claimed_by) if task.attempts else None
        return credentials.caller_for(task, attempt_id, known[0].offer.queues if known else None, limit)
    return None


def check_owned(db: Connection, caller: Caller, task_ids: Sequence[str]) -> None:
    """Ids that no task has are passed over."""
    credentials.check_owned(caller, load_dependencies(db, task_ids))

"""Queries that explain one task: why it waits, and how it differs from others."""

from ..domain.comparing import Difference, differences
from ..domain.reasons import Reason
from ..domain.task import Task
from ..projections import tasks as task_view
from ..projections.tasks import RAN, TaskFilter
from ..store.database import Connection
from .loading import load_task, load_tasks
from .outlook import Outlook
from .settings import Settings

_PEERS = 20


def why(db: Connection, settings: Settings, task_id: str, agent: str | None = None) -> tuple[Task, list[Reason]]:
    """With `agent`, as if there were no other."""
    task = load_task(db, task_id)
    return task, Outlook(db, settings, agent).why(task)


def compare(db: Connection, task_id: str, other_id: str | None) -> tuple[list[str], list[Difference]]:
    """With another task, or with the latest like it that reached an agent. Returns their ids too."""
    task = load_task(db, task_id)
    others = [load_task(db, other_id)] if other_id else _peers(db, task)
    return [other.id for other in others], differences(task, others)


def _peers(db: Connection, task: Task) -> list[Task]:
    kind, queue = task.spec.kind, task.spec.queue
    for narrowing in ({"kind": kind, "queue": queue}, {"kind": kind}, {"queue": queue}, {}):
        wanted = TaskFilter(RAN, never_claimed=False)._replace(**narrowing)
        task_ids = [each for each in task_view.find(db, wanted, None, _PEERS + 1)[0] if each != task.id]
        if task_ids:
            return load_tasks(db, task_ids[:_PEERS])
    return []

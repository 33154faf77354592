"""Queries that explain one task: why it waits, and how it differs from others."""

from ...domain.alerts import integrity_findings
from ...domain.errors import LogDamaged
from ...domain.task.aggregate import Task
from ...domain.why.diff import Difference, differences
from ...domain.why.fixes import Reason
from ...projections import tasks as task_view
from ...projections.comparer import Comparer
from ...projections.tasks import RAN, TaskFilter
from ...projections.view import ViewsBroken
from ...store.database import Connection, Rejected
from ..repository import load_task, load_tasks
from ..settings import Settings
from .dispatch_snapshot import Outlook

_PEERS = 20


def why(db: Connection, settings: Settings, task_id: str, agent: str | None = None) -> tuple[Task | None, list[Reason]]:
    """With `agent`, as if there were no other. There is no task to give if its history is damaged."""
    try:
        task = load_task(db, task_id)
    except LogDamaged as damage:
        return None, [integrity_findings.damaged_history(str(damage), damage.details["position"])]
    outlook = Outlook(db, settings, agent)
    if outlook.views_broken:
        return task, outlook.why(task)
    try:
        mismatches = Comparer(db, trusting=True).of_streams({task.stream: task}, [task.stream])
        reasons = outlook.why(task)
    except (Rejected, ViewsBroken):
        return task, [integrity_findings.broken_views()]
    if not mismatches:
        return task, reasons
    fields = {
        name: {"log": right, "view": found if isinstance(found, int | None) else str(found)}
        for each in mismatches
        for name, (right, found) in each.fields.items()
    }
    damaged = integrity_findings.damaged_row([str(each) for each in mismatches], fields)
    return task, [damaged, *(each for each in reasons if each.code != "ready")]


def compare(db: Connection, task_id: str, other_id: str | None) -> tuple[list[str], list[Difference]]:
    """With another task, or with the latest like it that reached an agent. Returns their ids too."""
    task = load_task(db, task_id)
    others = [load_task(db, other_id)] if other_id else _peers(db, task)
    return [other.id for other in others], differences(task, others)


def _peers(db: Connection, task: Task) -> list[Task]:
    kind, queue = task.plan.kind, task.plan.queue
    for narrowing in ({"kind": kind, "queue": queue}, {"kind": kind}, {"queue": queue}, {}):
        wanted = TaskFilter(RAN, never_claimed=False)._replace(**narrowing)
        task_ids = [each for each in task_view.find(db, wanted, None, _PEERS + 1)[0] if each != task.id]
        if task_ids:
            return load_tasks(db, task_ids[:_PEERS])
    return []

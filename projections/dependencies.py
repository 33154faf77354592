"""`onward_dependencies`: a row for each id in the `after` of an unfinished task."""

from collections.abc import Sequence
from operator import attrgetter

from ..domain.task.aggregate import TASK_PREFIX, Task
from ..domain.task.dependencies import blocked_by
from ..domain.task.events import FINAL, Status
from ..domain.task.spec import AfterMode
from ..store.database import Connection, Row
from .view import View


def _rows(task: Task) -> list[Row]:
    if not task.plan.after or task.status in FINAL:
        return []
    awaited = "resubmission" if task.blocked == "dependency_failed" else task.blocked and task.plan.after_mode
    return [(task.id, other, awaited) for other in sorted(set(task.awaited))]


DEPENDENCIES = View(
    name="onward_dependencies",
    columns={"task_id": "{key}", "after_id": "{key}", "awaited": "TEXT"},
    key="task_id, after_id",
    indexes={"after": "(after_id)"},
    source=Task,
    prefix=TASK_PREFIX,
    rows=_rows,
    only_if=attrgetter("plan.after"),
)


def needing(db: Connection, task_id: str) -> list[str]:
    """Up to five unfinished tasks that depend on this one."""
    return db.column("SELECT task_id FROM onward_dependencies WHERE after_id = ? LIMIT 5", task_id)


def awaiting(db: Connection, ended: Sequence[str], resubmitted: Sequence[str], limit: int) -> list[str]:
    """The blocked tasks that wait for one of these tasks to end or to be resubmitted."""
    return db.column(
        """SELECT DISTINCT task_id FROM onward_dependencies WHERE after_id = ANY(?)
           AND (awaited <> 'resubmission' OR (awaited IS NOT NULL AND after_id = ANY(?))) LIMIT ?""",
        *([*ended, *resubmitted], list(resubmitted), limit),
    )


def awaiting_any(db: Connection, after: str, limit: int) -> list[str]:
    sql = (
        "SELECT DISTINCT task_id FROM onward_dependencies WHERE task_id > ? AND awaited IS NOT NULL ORDER BY 1 LIMIT ?"
    )
    return db.column(sql, after, limit)


def decidable(db: Connection, task_ids: Sequence[str]) -> list[str]:
    """The tasks whose dependencies have all ended, or include a failure. This avoids loading the other tasks."""
    sql = """SELECT DISTINCT task_id, awaited, status FROM onward_dependencies JOIN onward_tasks ON id = after_id
             WHERE task_id = ANY(?) ORDER BY task_id"""
    statuses: dict[tuple[str, AfterMode], list[Status]] = {}
    for task_id, awaited, status in db.rows(sql, list(task_ids)):
        statuses.setdefault((task_id, "finished" if awaited == "finished" else "succeeded"), []).append(status)
    return [task_id for (task_id, mode), each in statuses.items() if blocked_by(each, mode) != "dependency_pending"]

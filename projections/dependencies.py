"""`onward_dependencies`: which unfinished tasks name which in `after`."""

from collections.abc import Sequence
from operator import attrgetter

from ..domain.task.aggregate import TASK_PREFIX, Task
from ..domain.task.events import FINAL
from ..store.database import Connection, Row, Where
from .view import View

_NOT_SUCCEEDED = "'failed', 'cancelled', 'reaped'"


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
    """A few unfinished tasks that will be given this one's result."""
    return db.column("SELECT task_id FROM onward_dependencies WHERE after_id = ? LIMIT 5", task_id)


def awaiting(db: Connection, ended: Sequence[str], resubmitted: Sequence[str], limit: int) -> list[str]:
    """The tasks to which this is news."""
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
    """Those whose dependencies have all ended, or include one that failed. It spares loading them to learn it."""
    where = Where().among("task_id", task_ids)
    return db.column(
        f"""SELECT task_id FROM onward_dependencies JOIN onward_tasks ON id = after_id {where} GROUP BY task_id
            HAVING min(CASE WHEN status IN ('succeeded', {_NOT_SUCCEEDED}) THEN 1 ELSE 0 END) = 1
                OR max(CASE WHEN awaited <> 'finished' AND status IN ({_NOT_SUCCEEDED}) THEN 1 END) = 1""",
        *where.parameters,
    )

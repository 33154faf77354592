"""`onward_dependencies`: a row for each id in the `after` of an unfinished task.

A child that would be cancelled with its parent has a row too, and so has a parent that waits for children. Their
`after_id` has a slash, which no task's id has."""

from collections.abc import Sequence
from typing import NamedTuple

from ..domain.dispatch.lanes import Lane
from ..domain.task.aggregate import TASK_PREFIX, Task
from ..domain.task.events import FINAL, Status
from ..store.database import Connection, Row, Where
from ..store.tables import archived_tasks
from .lanes import decode_lane
from .view import View

Edge = tuple[str, str]
"""The id of a task, and that of one of its dependents."""
_JOINING = "/joining"


def children_of(parent_key: str) -> str:
    return f"{parent_key}/children"


def _rows(task: Task) -> list[Row]:
    awaited = set[str]() if task.status in FINAL else {*task.awaited, *_kin(task)}
    return [(task.id, other) for other in sorted(awaited)]


def _kin(task: Task) -> tuple[str, ...]:
    parent = (children_of(task.parent.key),) if task.parent and task.follows_parent else ()
    return (*parent, _JOINING) if task.suspension and task.suspension.unended else parent


def _basis(task: Task) -> object:
    if task.plan.after or task.parent or task.status == "suspended":
        return task.plan.after, task.followed, task.status in FINAL, _kin(task)
    return None


DEPENDENCIES = View(
    name="onward_dependencies",
    columns={"task_id": "{key}", "after_id": "{key}"},
    key="task_id, after_id",
    indexes={"after": "(after_id, task_id)"},
    source=Task,
    prefix=TASK_PREFIX,
    rows=_rows,
    basis=_basis,
)


def exist(db: Connection) -> bool:
    return db.row("SELECT 1 FROM onward_dependencies LIMIT 1") is not None


def needing(db: Connection, task_id: str) -> list[str]:
    """Up to five unfinished tasks that depend on this one."""
    return db.column("SELECT task_id FROM onward_dependencies WHERE after_id = ? LIMIT 5", task_id)


def dependents(db: Connection, task_ids: Sequence[str], limit: int) -> list[Edge]:
    sql = "SELECT after_id, task_id FROM onward_dependencies WHERE after_id = ANY(?) ORDER BY after_id, task_id LIMIT ?"
    return db.rows(sql, list(task_ids), limit)


def awaited(db: Connection, names: Sequence[str]) -> set[str]:
    """Those of them that an unfinished task waits for."""
    return set(db.column("SELECT DISTINCT after_id FROM onward_dependencies WHERE after_id = ANY(?)", list(names)))


def later_dependents(db: Connection, task_id: str, after: str, limit: int) -> list[str]:
    """In order of id. With no `task_id`, those of any task, each once for every task that it waits for."""
    where = Where().add("after_id = ?", task_id or None).add("task_id > ?", after)
    return db.column(
        f"SELECT task_id FROM onward_dependencies {where} ORDER BY task_id LIMIT ?", *where.parameters, limit
    )


def upstream_size(db: Connection, task_id: str) -> int:
    """The content of all the tasks that this one waits for. Their results are part of it."""
    sql = "SELECT sum(size) FROM onward_dependencies JOIN onward_tasks ON id = after_id WHERE task_id = ?"
    return int(db.value(sql, task_id) or 0)


class Ancestor(NamedTuple):
    status: Status
    lane: Lane | None
    after: list[str]
    joining: bool = False
    """It waits for children, which only its own history names."""


# PostgreSQL would join by reading a whole table at each link of the chain. OFFSET makes it seek.
_LINKS = {
    "postgres": "LATERAL (SELECT after_id FROM onward_dependencies WHERE task_id = above.id OFFSET 0) AS links",
    "sqlite": "onward_dependencies WHERE task_id = above.id",
}


def ancestors(db: Connection, task_ids: Sequence[str]) -> dict[str, Ancestor]:
    """These tasks, and all that they wait for, perhaps through others."""
    rows = db.rows(
        f"""WITH RECURSIVE above(id) AS (
                SELECT id FROM onward_tasks WHERE id = ANY(?) UNION SELECT after_id FROM above, {_LINKS[db.dialect]}
            )
            SELECT t.id, status, routing, after_id FROM above JOIN onward_tasks t ON t.id = above.id
            LEFT JOIN onward_lanes l ON l.id = lane LEFT JOIN onward_dependencies ON task_id = t.id""",
        list(task_ids),
    )
    found: dict[str, Ancestor] = {}
    for task_id, status, routing, after_id in rows:
        task = found.setdefault(task_id, Ancestor(status, routing and decode_lane(routing), []))
        task.after.extend([after_id] if after_id and "/" not in after_id else [])
        if after_id == _JOINING:
            found[task_id] = task._replace(joining=True)
    named = {*task_ids, *(name for each in found.values() for name in each.after)}
    return found | {each.id: Ancestor(each.status, None, []) for each in archived_tasks.find(db, named - found.keys())}

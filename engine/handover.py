"""The results that a claimed task's agent is given from the tasks that it waited for."""

from collections.abc import Sequence
from typing import NamedTuple

from ..domain.task import Task
from ..domain.task_events import Status
from ..store.database import Connection
from .loading import load_tasks

MAX_RESULT_BYTES = 8 * 1024 * 1024
"""For one task. The results past it are left out, and marked so."""
_AT_ONCE = 20


class Upstream(NamedTuple):
    id: str
    status: Status
    result: str | None
    omitted: bool


def upstream_of(db: Connection, task: Task) -> list[Upstream]:
    found: list[Upstream] = []
    room = MAX_RESULT_BYTES
    for start in range(0, len(task.plan.after), _AT_ONCE):
        for other in load_tasks(db, task.plan.after[start : start + _AT_ONCE]):
            omitted = other.purged or len(other.result or "") > room
            room -= 0 if omitted else len(other.result or "")
            found.append(Upstream(other.id, other.status, None if omitted else other.result, omitted))
    return found


def upstream_of_each(db: Connection, tasks: Sequence[Task]) -> dict[str, list[Upstream]]:
    return {task.id: upstream_of(db, task) for task in tasks if task.plan.after}

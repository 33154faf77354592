"""The results that a claimed task's agent is given from the tasks that it waited for."""

from collections.abc import Sequence
from typing import NamedTuple

from ...domain.task.aggregate import Task
from ...domain.task.events import Status
from ...store.database import Connection
from ..repository import load_tasks

MAX_RESULT_BYTES = 8 * 1024 * 1024
"""For one task. The results past it are left out, and marked so."""
_AT_ONCE = 20


class Upstream(NamedTuple):
    id: str
    """As `after` names it."""
    status: Status
    result: str | None
    omitted: bool
    resubmitted_as: str | None


def upstream_of(db: Connection, task: Task) -> list[Upstream]:
    found: list[Upstream] = []
    room, pairs = MAX_RESULT_BYTES, list(zip(task.plan.after, task.awaited, strict=True))
    for start in range(0, len(pairs), _AT_ONCE):
        some = pairs[start : start + _AT_ONCE]
        loaded = {each.id: each for each in load_tasks(db, [awaited for _, awaited in some])}
        for name, other in ((name, loaded[awaited]) for name, awaited in some if awaited in loaded):
            omitted = other.purged or len(other.result or "") > room
            room -= 0 if omitted else len(other.result or "")
            successor = other.id if other.id != name else None
            found.append(Upstream(name, other.status, None if omitted else other.result, omitted, successor))
    return found


def upstream_of_each(db: Connection, tasks: Sequence[Task]) -> dict[str, list[Upstream]]:
    return {task.id: upstream_of(db, task) for task in tasks if task.plan.after}

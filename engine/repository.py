"""Typed access to aggregates, for queries and commands alike."""

from collections.abc import Sequence
from typing import TypeVar

from msgspec import Struct

from ..domain.aggregates import Aggregate
from ..domain.dispatch.queues import Queue, QueueSettings
from ..domain.errors import NotFound
from ..domain.task.aggregate import TASK_PREFIX, Task, task_stream
from ..domain.task.archived import ArchivedTask
from ..domain.task.dependencies import Dependency, LookUp
from ..domain.why.reasons import Reason
from ..store import streams
from ..store.database import Connection
from ..store.integrity import Damage
from ..store.streams import Found
from ..store.times import instant

A = TypeVar("A", bound=Aggregate)


class Shown(Struct, frozen=True):
    """A task, and what is known of it beyond its events."""

    task: Task
    rules: QueueSettings
    progress: str | None = None
    waits_for: Reason | None = None
    archived: bool = False
    """If so, a command has only an outline of the task. A query reads all of it from the archive."""


class Affected(Struct, frozen=True):
    """The task that a command made or changed."""

    shown: Shown
    is_new: bool = False
    changed: bool = True
    """False if an action found its work done."""


def no_such_task(task_id: str) -> NotFound:
    return NotFound(
        f"No task has the id {task_id}. It was never submitted to this server, or this token cannot see it."
    )


def as_task(found: Found | None, task_id: str) -> Task:
    if type(found) is Task:
        return found
    raise found.refusal() if isinstance(found, Damage | ArchivedTask) else no_such_task(task_id)


def load_task(db: Connection, task_id: str) -> Task:
    return as_task(streams.load(db, [task_stream(task_id)]).get(task_stream(task_id)), task_id)


def load_sound(db: Connection, kind: type[A], wanted: Sequence[str]) -> list[A]:
    """Those of the streams that exist and can be replayed."""
    found = streams.load(db, wanted)
    return [each for stream in wanted if isinstance(each := found.get(stream), kind)]


def load_tasks(db: Connection, task_ids: Sequence[str]) -> list[Task]:
    return load_sound(db, Task, [task_stream(task_id) for task_id in task_ids])


def load_dependencies(db: Connection, task_ids: Sequence[str]) -> list[Dependency]:
    """A few at a time, keeping none of their content."""
    found: list[Dependency] = []
    for start in range(0, len(task_ids), 50):
        loaded = streams.load(db, [task_stream(each) for each in task_ids[start : start + 50]])
        found += (as_dependency(stream, each) for stream, each in loaded.items())
    return found


def last_resubmission(task_id: str, look_up: LookUp) -> Dependency:
    """The task itself, if it has none. Archived ones count."""
    while True:
        found = next(iter(look_up([task_id])), Dependency(task_id, None))
        if not found.successor:
            return found
        task_id = found.successor


def as_dependency(stream: str, found: Found) -> Dependency:
    is_sound = isinstance(found, Task | ArchivedTask)
    return Dependency.of(found) if is_sound else Dependency(stream.removeprefix(TASK_PREFIX), None)


def usable_queue(found: Found | None) -> Queue | None:
    """A queue whose settings are damaged counts as paused, since its limits are unknown."""
    if isinstance(found, Damage):
        return Queue(
            found.stream or "", 0, instant(0), QueueSettings(paused=True, concurrency=0), None, ((instant(0), None),)
        )
    return found if isinstance(found, Queue) else None

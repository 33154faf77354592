"""Reads of tasks. The views say which; what is shown is always folded from the log."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import takewhile
from typing import Any, NamedTuple

from eventsourcing.application import AggregateNotFoundError

from ..domain.aggregates import replay
from ..domain.errors import IllegalHistory, LogDamaged, NotFound
from ..domain.task import Task, task_stream
from ..domain.text import moment
from ..projections import tasks as task_view
from ..store import log, output, streams
from ..store.database import Connection, Where
from ..store.streams import Damage
from .application import Dispatcher
from .batch import no_such_task


class Shown(NamedTuple):
    """A task, and what is known of it beyond its events."""

    task: Task
    progress: str | None = None


def load_task(db: Connection, task_id: str) -> Task:
    found = streams.load(db, [task_stream(task_id)]).get(task_stream(task_id))
    if isinstance(found, Damage):
        raise found.refusal()
    if not isinstance(found, Task):
        raise no_such_task(task_id)
    return found


def load_tasks(db: Connection, task_ids: Sequence[str]) -> list[Task]:
    """Those of the tasks that exist and can be replayed."""
    wanted = [task_stream(task_id) for task_id in task_ids]
    found = streams.load(db, wanted)
    return [task for stream in wanted if isinstance(task := found.get(stream), Task)]


def show_task(db: Connection, task_id: str) -> Shown:
    return _shown(db, [load_task(db, task_id)])[0]


def list_tasks(
    db: Connection, wanted: task_view.TaskFilter, after: task_view.Cursor | None, limit: int
) -> tuple[list[Shown], task_view.Cursor | None]:
    task_ids, following = task_view.find(db, wanted, after, limit)
    return _shown(db, load_tasks(db, task_ids)), following


def task_as_of(application: Dispatcher, task_id: str, at: datetime | None, version: int | None) -> Task:
    def until(state: Any, events: Iterable[Any]) -> Any:
        return replay(state, takewhile(lambda event: at is None or event.at <= at, events))

    try:
        task: Any = application.repository.get(task_stream(task_id), version=version, projector_func=until)
    except AggregateNotFoundError:
        raise (NotFound(f"No task had the id {task_id} at {moment(at)}.") if at else no_such_task(task_id)) from None
    except (ValueError, IllegalHistory) as error:
        raise LogDamaged(f"The history of task {task_id} is damaged: {streams.describe(error)}.") from None
    if at is None and task.version != version:
        raise NotFound(f"Task {task_id} has no version {version}. Its latest is {task.version}.")
    return task


def history(db: Connection, task_id: str, after: int, limit: int) -> tuple[list[log.Record], bool]:
    stream = task_stream(task_id)
    records, more = log.page(db, Where().add("stream = ?", stream).add("version > ?", after), "version", limit)
    if not records and not log.select(db, Where().add("stream = ?", stream), "version", 1):
        raise no_such_task(task_id)
    return records, more


def read_log(db: Connection, task_id: str, attempt: int | None, after: int) -> tuple[Task, list[output.Chunk], bool]:
    return load_task(db, task_id), *output.read_log(db, task_id, attempt, after)


def _shown(db: Connection, tasks: Sequence[Task]) -> list[Shown]:
    progress = output.progress_by_attempt(db, [task.id for task in tasks if task.started_at])
    return [Shown(task, task.last_attempt and progress.get(task.last_attempt.attempt_id)) for task in tasks]

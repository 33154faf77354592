"""Reads of tasks. The views say which; what is shown is always folded from the log."""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import NamedTuple

from ...domain.alerts.findings import has_cause
from ...domain.dispatch.lanes import Code, Lane
from ...domain.errors import NotFound, Refusal
from ...domain.scopes import outside
from ...domain.task.actions import ACTIONS
from ...domain.task.aggregate import Task, task_stream
from ...domain.task.archived import ArchivedTask
from ...domain.task.artifacts import name_problem
from ...domain.task.events import SETTLED, Status
from ...domain.text import count, moment
from ...projections import group_lanes, lanes, scopes
from ...projections import tasks as task_view
from ...projections.tasks import Cursor, InLanes, TaskFilter
from ...store import log, streams
from ...store.database import Connection
from ...store.tables import artifacts, output
from ...store.tables.artifacts import Stored
from ..engine import Engine
from ..repository import Shown, as_task, load_task, load_tasks, no_such_task
from ..settings import Settings
from .dispatch_snapshot import DispatchSnapshot

_LONG_HISTORY = 100
_CHILDREN_AT_ONCE = 1000


def check_visible(db: Connection, task_id: str) -> None:
    if not scopes.visible(db, [task_id]):
        raise no_such_task(task_id)


def show_if_settled(db: Connection, settings: Settings, task_id: str) -> Shown | None:
    """It may show one that is not."""
    return None if _still_going(db, task_id) is not None else show_task(db, settings, task_id)


def _still_going(db: Connection, task_id: str) -> int | None:
    """The number of attempts of an unsettled task whose history is too long to fold at each of its events."""
    if log.latest_version(db, task_stream(task_id)) < _LONG_HISTORY or log.read_head(db).views_broken:
        return None
    row = task_view.outline(db, task_id)
    return row[1] if row and row[0] not in SETTLED else None


def ended_children(db: Connection, settings: Settings, joins: Sequence[Sequence[str]]) -> list[list[Shown] | Refusal]:
    """For each join, a page of its children. The pages share a bound, but none is empty."""
    snapshot, room, pages = DispatchSnapshot(db, settings), 4 * log.PAGE_BYTES, list[list[Shown] | Refusal]()
    for task_ids in joins:
        weights = {} if snapshot.views_broken else task_view.weights(db, task_ids[:_CHILDREN_AT_ONCE])
        sizes = [weights.get(each, log.PAGE_BYTES) for each in task_ids[: _CHILDREN_AT_ONCE if room > 0 else 1]]
        page = task_ids[: log.fitting(sizes)]
        room -= sum(sizes[: len(page)])
        loaded = streams.load(db, [task_stream(each) for each in page])
        try:
            children = [as_task(loaded.get(task_stream(each)), each) for each in page]
            if scope := db.scope:
                for child in (each for each in children if not scope.covers_a_stage(each.id, each.placement)):
                    raise outside(f"it does not hold the child {child.id}")
            pages.append(_shown(snapshot, children))
        except Refusal as refusal:
            pages.append(refusal)
    return pages


def show_task(db: Connection, settings: Settings, task_id: str) -> Shown:
    return _shown(DispatchSnapshot(db, settings), [load_task(db, task_id)])[0]


def list_tasks(
    db: Connection, settings: Settings, wanted: TaskFilter, why: Code | None, after: Cursor | None, limit: int
) -> tuple[list[Shown], Cursor | None]:
    snapshot = DispatchSnapshot(db, settings)
    task_ids, following = task_view.find(db, _narrowed(snapshot, wanted, why), after, limit)
    return _shown(snapshot, load_tasks(db, list(task_ids))), following


def select_ids(
    db: Connection, settings: Settings, wanted: TaskFilter, why: Code | None, after: Cursor | None, limit: int
) -> tuple[dict[str, int], Cursor | None]:
    return task_view.find(db, _narrowed(DispatchSnapshot(db, settings), wanted, why), after, limit, to_load=False)


def count_tasks(db: Connection, settings: Settings, wanted: TaskFilter, why: Code | None) -> dict[str, int]:
    return task_view.count_by_status(db, _narrowed(DispatchSnapshot(db, settings), wanted, why))


def count_up_to(db: Connection, settings: Settings, wanted: TaskFilter, why: Code | None, most: int) -> int:
    return task_view.count_up_to(db, _narrowed(DispatchSnapshot(db, settings), wanted, why), most)


def task_as_of(db: Connection, task_id: str, at: datetime | None, version: int | None) -> Task:
    found = streams.load_as_of(db, task_stream(task_id), version, at)
    if found is None and at:
        load_task(db, task_id)
        raise NotFound(f"No task had the id {task_id} at {moment(at)}.")
    task = as_task(found, task_id)
    if at is None and task.version != version:
        raise NotFound(f"Task {task_id} has no version {version}. Its latest is {task.version}.")
    return task


def read_log(db: Connection, task_id: str, attempt: int | None, after: int) -> tuple[bool, list[output.Chunk], bool]:
    """Whether the task is settled, a page of its output, and whether more follows."""
    task = None if (attempts := _still_going(db, task_id)) is not None else load_task(db, task_id)
    attempts = len(task.attempts) if task else attempts or 0
    if attempt and attempt > attempts:
        raise NotFound(f"Task {task_id} has had {count(attempts, 'attempt')}, so it has no attempt {attempt}.")
    return bool(task and task.status in SETTLED), *output.read_log(db, task_id, attempt, after)


def _shown(snapshot: DispatchSnapshot, tasks: Sequence[Task]) -> list[Shown]:
    progress = output.progress_by_attempt(snapshot.db, [task.id for task in tasks if task.started_at])
    return [
        Shown(
            task,
            snapshot.usage.rules(task.spec.queue),
            task.last_attempt and progress.get(task.last_attempt.attempt_id),
            snapshot.decisive(task),
            snapshot.db.is_unpacked,
        )
        for task in tasks
    ]


def _narrowed(snapshot: DispatchSnapshot, wanted: TaskFilter, why: Code | None) -> TaskFilter:
    """Turns into lanes and statuses what the view has no column for: `why`, the cause and the action."""
    for parent in load_tasks(snapshot.db, [wanted.parent] if wanted.parent else []):
        wanted = wanted._replace(parent=parent.key)  # A resubmission keeps the children.
    gates: set[Code] = set()
    if wanted.action:
        action = ACTIONS[wanted.action]
        possible, gates = {*action.statuses, *action.other_statuses}, set(action.gates)
        statuses = sorted(possible.intersection(wanted.statuses or action.statuses))
        wanted = wanted._replace(statuses=statuses) if statuses else wanted._replace(ids=[])
    if not (why or wanted.cause or gates):
        return wanted

    def has_it(lane: Lane, due: bool, group: str | None = None) -> bool:
        if gates and gates.isdisjoint(lane.gates):
            return False
        if why and all(reason.code != why for reason in snapshot.of_lane(lane, due, group)):
            return False
        return not wanted.cause or has_cause(lane, snapshot.of_lane(lane, due, group)[0], wanted.cause)

    found = InLanes([], [], snapshot.db.now, {})
    for row in lanes.every(snapshot.db, wanted.queue):
        for due, lane_ids in ((True, found.due), (False, found.future)):
            if has_it(row.lane, due):
                lane_ids.append(row.id)
        if full := snapshot.full_groups(row):
            meant = has_it(row.lane, True, full[0]), has_it(row.lane, False, full[0])
            found.full.update((group_lanes.id_in(row.id, group), meant) for group in full)
    return wanted._replace(lanes=found)


MAX_RESULT_BYTES = 8 * 1024 * 1024
"""For one task. The results past it are left out, and marked so."""
_AT_ONCE = 20


class Upstream(NamedTuple):
    id: str
    """As `after` names it."""
    status: Status
    result: str | None
    omitted: bool
    purged: bool
    resubmitted_as: str | None


def upstream_of(db: Connection, task: Task) -> list[Upstream]:
    found: list[Upstream] = []
    remaining, pairs = MAX_RESULT_BYTES, list(zip(task.plan.after, task.awaited, strict=True))
    for start in range(0, len(pairs), _AT_ONCE):
        some = pairs[start : start + _AT_ONCE]
        loaded = streams.load(db, [task_stream(awaited) for _, awaited in some])
        for name, awaited in some:
            if not isinstance(other := loaded.get(task_stream(awaited)), Task | ArchivedTask):
                continue
            is_hidden = db.scope and not db.scope.covers_a_stage(other.id, other.placement)
            # A claim never waits for the archive.
            result, is_archived = (other.result, False) if isinstance(other, Task) else (None, True)
            omitted = bool(is_hidden) or is_archived or other.purged or len(result or "") > remaining
            remaining -= 0 if omitted else len(result or "")
            successor = other.id if other.id != name else None
            found.append(Upstream(name, other.status, None if omitted else result, omitted, other.purged, successor))
    return found


def upstream_of_each(db: Connection, tasks: Sequence[Task]) -> dict[str, list[Upstream]]:
    return {task.id: upstream_of(db, task) for task in tasks if task.plan.after}


def listed(db: Connection, task_id: str, attempt: int | None, after: tuple[int, str], limit: int) -> list[Stored]:
    load_task(db, task_id)
    return artifacts.page(db, task_id, attempt, after, limit)


def named(db: Connection, task_id: str, attempt: int, name: str) -> Stored:
    task = load_task(db, task_id)
    possible = 0 < attempt <= len(task.attempts) and not name_problem(name)
    if possible and (stored := artifacts.find(db, task_id, attempt, name)):
        return stored
    raise NotFound(f"Attempt {attempt} of task {task_id} has no such file. `onward artifacts` lists what it has.")


async def content(engine: Engine, task_id: str, file: Stored) -> AsyncIterator[bytes]:
    """A snapshot for each chunk, so that a slow reader holds no connection to the database."""
    position = sent = 0
    while sent < file.size:
        data = await engine.read_about(task_id, artifacts.chunk, task_id, file.upload, position)
        if not data:
            raise NotFound(f"{file.name} of task {task_id} was purged while it was being read, or is damaged.")
        yield data
        position, sent = position + 1, sent + len(data)

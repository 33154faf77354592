"""Chooses the streams of the next slice, from one snapshot."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import cache, partial
from typing import Any, NamedTuple

from ...domain.alerts.alert import ALERT_PREFIX, Alert
from ...domain.dispatch.queues import QUEUE_PREFIX, Queue
from ...domain.dispatch.shared_reasons import LANE_PREFIX, SharedReason, lane_stream
from ...domain.retention import Cutoffs, not_needed
from ...domain.schedules.ticks import TICK_PREFIX, Tick
from ...domain.task.aggregate import Task, task_stream
from ...domain.task.attempts import awaits_uploads
from ...domain.task.purge import ended_before
from ...projections import dependencies, lanes
from ...projections import tasks as task_view
from ...projections.dependencies import children_of
from ...store import log, streams
from ...store.database import Connection, Row
from ...store.integrity import Damage
from ...store.tables import archived_tasks, leases, output, webhooks
from ...store.times import instant, micros
from ..queries.schedules import newest_entries
from ..repository import last_resubmission, load_dependencies

_EVENT_BYTES = 800
"""With it, a page of the log's size is about 5,000 events."""


class Selection(NamedTuple):
    rows: dict[str, list[Row]]
    """By stream, as `streams.load_with_rows` gives them."""
    following: Any
    """Where the next one begins. None at the end."""
    tasks: Sequence[Task] = ()
    output: dict[str, int] = {}
    """The sizes of what is attached to them."""
    waits_for_webhook: str | None = None


Selector = Callable[[Connection, Any, int], Selection]
"""It is given the last one's `following`, and the most streams to take."""


def retention_of_queues(db: Connection) -> dict[str, float]:
    """A queue whose settings are damaged keeps its tasks."""
    found = streams.load_prefixed(db, QUEUE_PREFIX)
    damaged = [name.removeprefix(QUEUE_PREFIX) for name, each in found.items() if isinstance(each, Damage)]
    own = {each.id: each.rules.retain for each in found.values() if isinstance(each, Queue) and each.rules.retain}
    return own | dict.fromkeys(damaged, db.now / 1e6)


def _parts(cutoffs: Cutoffs) -> list[tuple[datetime, str | None, list[str]]]:
    """Each has a time, and one queue or the queues to leave out."""
    rest = [(cutoffs.default, None, list(cutoffs.by_queue))] if cutoffs.default else []
    return [*((before, queue, list[str]()) for queue, before in cutoffs.by_queue.items()), *rest]


def count(db: Connection, cutoffs: Cutoffs) -> int:
    """Those that are still needed count too."""
    return sum(task_view.count_ended_before(db, micros(at), queue, but) for at, queue, but in _parts(cutoffs))


def selectors(cutoffs: Cutoffs) -> Iterator[Selector]:
    for part in _parts(cutoffs):
        yield partial(_tasks, cutoffs, *part)
    if cutoffs.default:
        yield from (
            partial(_others, each, micros(cutoffs.default)) for each in (TICK_PREFIX, ALERT_PREFIX, LANE_PREFIX)
        )


def needed(db: Connection, tasks: Sequence[Task]) -> set[str]:
    """The ids of those that an unfinished task waits for, or that have a child which must hear of a cancel."""
    names = {task.id: task.id for task in tasks}
    names |= {
        children_of(task.key): task.id for task in tasks if task.journal.counts.get("child") and not task.successor
    }
    return {names[each] for each in dependencies.awaited(db, list(names))}


def _tasks(
    cutoffs: Cutoffs, before: datetime, queue: str | None, but: list[str], db: Connection, after: Any, limit: int
) -> Selection:
    listed = task_view.ended_before(db, micros(before), queue, but, after, limit)
    sizes = output.sizes(db, [row[1] for row in listed])
    weights = ((size or 0) + _EVENT_BYTES * (version or 0) + sizes[task_id] for _, task_id, size, version in listed)
    some = listed[: log.fitting(weights)]
    loaded, rows = streams.load_with_rows(db, [task_stream(row[1]) for row in some])
    # The log decides. A row that is ahead of it may mean that events are missing, which the scrubber will judge.
    tasks = [
        task
        for _, task_id, _, version in some
        if type(task := loaded.get(task_stream(task_id))) is Task and task.version == version
        if (cutoff := cutoffs.of(task.spec.queue)) and ended_before(task, cutoff) and _is_linked(rows[task.stream])
    ]
    kept = needed(db, tasks) | set(leases.tasks_with_one(db, [task.id for task in tasks]))
    kept.update(task.id for task in tasks if awaits_uploads(task, instant(db.now)))
    following = [(each.position, each.name) for each in webhooks.every(db) if each.tasks]
    told_to, webhook = min(following, default=(2**62, None))
    untold = {task.id for task in tasks if rows[task.stream][-1][0] > told_to}
    tasks = not_needed(
        [task for task in tasks if task.id not in kept and task.id not in untold],
        cache(partial(last_resubmission, look_up=partial(load_dependencies, db))),
        cache(partial(_is_archived, db)),
    )
    return Selection(
        {task.stream: rows[task.stream] for task in tasks},
        some[-1][:2] if len(some) < len(listed) or len(listed) == limit else None,
        tasks,
        {task.id: sizes[task.id] for task in tasks if task.id in sizes},
        webhook if untold else None,
    )


def _others(prefix: str, before: int, db: Connection, after: Any, limit: int) -> Selection:
    listed = log.quiet_streams(db, prefix, after or "", before, limit)
    some = [stream for stream, _ in listed[: log.fitting(_EVENT_BYTES * events for _, events in listed)]]
    loaded, rows = streams.load_with_rows(db, some)
    in_use = set(newest_entries(db).values()) if some and prefix == TICK_PREFIX else set[str | None]()
    in_use.update(lane_stream(row.id) for row in (lanes.every(db) if some and prefix == LANE_PREFIX else ()))
    over = [
        stream
        for stream, each in loaded.items()
        if isinstance(each, Tick | SharedReason) or (isinstance(each, Alert) and not each.is_open)
        if stream not in in_use and each.updated_at < instant(before) and _is_linked(rows[stream])
    ]
    has_more = len(some) < len(listed) or len(listed) == limit
    return Selection({stream: rows[stream] for stream in over}, some[-1] if has_more else None)


def _is_archived(db: Connection, task_id: str) -> bool:
    return bool(archived_tasks.find(db, [task_id]))


def _is_linked(rows: Sequence[Row]) -> bool:
    """An event that follows a missing one cannot be checked, so it waits until the log is mended."""
    return all(row[-1] is not None or row[0] == 1 for row in rows)

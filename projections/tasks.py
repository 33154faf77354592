"""`onward_tasks` and `onward_task_tags`: finding tasks."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from ..domain.matching import lane_of
from ..domain.task import Task
from ..store.database import Connection, Row, Where
from ..store.log import fitting
from ..store.times import maybe_micros, micros
from .lanes import lane_id
from .view import View


def _task_rows(task: Task) -> list[Row]:
    spec, lane = task.spec, lane_of(task)
    return [
        (
            task.id,
            task.version,
            task.status,
            spec.queue,
            spec.kind,
            json.dumps(spec.labels, ensure_ascii=False) if spec.labels else "[]",
            spec.assignee,
            spec.priority,
            task.attempts[-1].agent if task.attempts else None,
            len(task.attempts),
            micros(task.created_at),
            maybe_micros(task.started_at),
            maybe_micros(task.finished_at),
            lane and micros(task.due_at),
            lane and lane_id(lane),
            task.size,
        )
    ]


TASKS = View(
    name="onward_tasks",
    columns={
        "id": "{key}",
        "version": "INTEGER",
        "status": "{key}",
        "queue": "{key}",
        "kind": "{key}",
        "labels": "TEXT",
        "assignee": "TEXT",
        "priority": "INTEGER",
        "agent": "{key}",
        "attempts": "INTEGER",
        "created_at": "{int}",
        "started_at": "{int}",
        "finished_at": "{int}",
        "due_at": "{int}",
        "lane": "{int}",
        "size": "{int}",
    },
    key="id",
    indexes={
        "waiting": "(lane, due_at, created_at) WHERE lane IS NOT NULL",
        "created": "(created_at)",
        "status": "(status, created_at)",
        "queue": "(queue, created_at)",
    },
    source=Task,
    rows=_task_rows,
)

TAGS = View(
    name="onward_task_tags",
    columns={"task_id": "{key}", "tag": "{key}", "created_at": "{int}"},
    key="task_id, tag",
    indexes={"tag": "(tag, created_at)"},
    source=Task,
    rows=lambda task: [(task.id, tag, micros(task.created_at)) for tag in task.spec.tags],
    sparse=True,
)


class TaskFilter(NamedTuple):
    statuses: Sequence[str] = ()
    queue: str | None = None
    kind: str | None = None
    agent: str | None = None
    tag: str | None = None
    never_claimed: bool | None = None


Cursor = tuple[int, str]
"""The creation time and id of the last task of a page."""


def find(db: Connection, wanted: TaskFilter, after: Cursor | None, limit: int) -> tuple[list[str], Cursor | None]:
    """A page of ids, newest first, and where the next begins."""
    source, where, created = _matching(wanted)
    if after:
        where.add(f"{created} <= ? AND ({created} < ? OR id < ?)", after[0], *after)
    rows = db.rows(
        f"SELECT {created}, id, size FROM {source} {where} ORDER BY {created} DESC, id DESC LIMIT ?",
        *where.parameters,
        limit + 1,
    )
    taken = fitting(size or 0 for _, _, size in rows[:limit])
    last = rows[taken - 1] if taken < len(rows) else None
    return [task_id for _, task_id, _ in rows[:taken]], (last[0], last[1]) if last else None


def _matching(wanted: TaskFilter) -> tuple[str, Where, str]:
    """The tables, the conditions, and the column of creation times that has the best index."""
    where = Where().among("status", wanted.statuses)
    where.add("queue = ?", wanted.queue).add("kind = ?", wanted.kind).add("agent = ?", wanted.agent)
    if wanted.never_claimed is not None:
        where.add("attempts = 0" if wanted.never_claimed else "attempts > 0")
    if wanted.tag is None:
        return "onward_tasks t", where, "t.created_at"
    return (
        "onward_task_tags g JOIN onward_tasks t ON id = task_id",
        where.add("tag = ?", wanted.tag),
        "g.created_at",
    )

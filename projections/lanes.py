"""`onward_lanes`: a row for each lane that has tasks, so that a claim seeks instead of scanning."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

import msgspec

from ..domain.dispatch.lanes import Lane, Offer, lane_of
from ..domain.dispatch.windows import Window
from ..domain.task.aggregate import Task
from ..store.database import Connection, Row, Where
from ..store.times import micros
from .view import Table, ViewsBroken

LANES = Table(
    name="onward_lanes",
    columns={
        "id": "{int}",
        "queue": "{key}",
        "kind": "{key}",
        "assignee": "{key}",
        "label": "{key}",
        "gate": "{key}",
        "priority": "{int}",
        "several": "INTEGER",
        "verify": "INTEGER",
        "routing": "TEXT",
        "next_due": "{int}",
        "ready_at": "{int}",
    },
    key="id",
    indexes={
        "offer": "(gate, assignee, label, kind, ready_at, priority, next_due, several, verify, queue)",
        "parked": "(queue, ready_at) WHERE ready_at > next_due",
    },
)
"""Claims pass a lane by until its `ready_at`. That is its `next_due`, unless a claim has parked it."""

UNTIL_WOKEN = 2**62

_SLICE = 200
_FEW = 50
_IF_EARLIER = (
    "ON CONFLICT (id) DO UPDATE SET next_due = excluded.next_due, ready_at = excluded.ready_at "
    "WHERE onward_lanes.next_due IS NULL OR excluded.next_due < onward_lanes.next_due"
)
_HAS_LABELS = {
    "postgres": "routing::jsonb -> 'labels' <@ ?::jsonb",
    "sqlite": "NOT EXISTS (SELECT value FROM json_each(routing, '$.labels') EXCEPT SELECT value FROM json_each(?))",
}
_CANDIDATE = "id, version, size, due_at, created_at"
_DECODER = msgspec.json.Decoder(Lane, dec_hook=lambda _, fields: Window.model_validate(fields))
_ENCODER = msgspec.json.Encoder(enc_hook=vars)


class Candidate(NamedTuple):
    id: str
    version: int | None
    size: int
    place: tuple[int, int]
    """In line: when it fell due, and when it was made."""


class LaneRow(NamedTuple):
    id: int
    lane: Lane
    next_due: int
    ready_at: int


@lru_cache(maxsize=4096)
def lane_id(lane: Lane) -> int:
    return int.from_bytes(blake2b(_ENCODER.encode(lane), digest_size=8).digest(), signed=True)


@lru_cache(maxsize=4096)
def decode_lane(routing: str) -> Lane:
    try:
        return _DECODER.decode(routing)
    except (msgspec.MsgspecError, TypeError) as error:
        raise ViewsBroken(f"onward_lanes: a routing cannot be read: {error}") from None


@lru_cache(maxsize=4096)
def lane_row(lane: Lane) -> Row:
    """The lane's row, without its times."""
    # The index holds one label for each lane. Use the longest, which is most likely to be rare.
    label = max(lane.labels, key=len, default="")
    several = int(len(lane.labels) > 1)
    gate = lane.gates[0] if lane.gates else ""
    routing = _ENCODER.encode(lane).decode()
    return (
        lane_id(lane),
        lane.queue,
        lane.kind,
        lane.assignee or "",
        label,
        gate,
        lane.priority,
        several,
        int(lane.verify),
        routing,
    )


def enter(db: Connection, tasks: Iterable[Task]) -> None:
    """Insert a lane row for each waiting task that lacks one, or move the lane's `next_due` earlier."""
    earliest: dict[Lane, datetime] = {}
    for task in tasks:
        if (lane := lane_of(task)) and task.due_at < earliest.setdefault(lane, task.due_at):
            earliest[lane] = task.due_at
    db.insert(
        LANES.name,
        LANES.columns,
        [(*lane_row(lane), micros(due), micros(due)) for lane, due in earliest.items()],
        _IF_EARLIER,
    )


def refresh(db: Connection, lanes: Collection[Lane], suffix: str = "") -> None:
    """Rewrite the rows of these lanes. An empty lane gets no row."""
    if not lanes:
        return
    rows = [(*lane_row(lane), None, None) for lane in lanes]
    db.run(f"DELETE FROM onward_lanes{suffix} WHERE id = ANY(?)", [row[0] for row in rows])
    db.insert(LANES.name + suffix, LANES.columns, rows)
    recount(db, [row[0] for row in rows], suffix)


def recount(db: Connection, lane_ids: Collection[object], suffix: str = "") -> None:
    """Update `next_due` after tasks have left these lanes, and delete the lanes that are now empty."""
    if lane_ids:
        table = LANES.name + suffix
        first = f"(SELECT min(due_at), min(due_at) FROM onward_tasks{suffix} WHERE lane = {table}.id)"
        db.run(f"UPDATE {table} SET (next_due, ready_at) = {first} WHERE id = ANY(?)", list(lane_ids))
        db.run(f"DELETE FROM {table} WHERE id = ANY(?) AND next_due IS NULL", list(lane_ids))


def park(db: Connection, until: Mapping[int, int]) -> None:
    """`until` gives a time for each lane, by its id."""
    for at in set(until.values()):
        parked = [lane_id for lane_id, each in until.items() if each == at]
        db.run("UPDATE onward_lanes SET ready_at = ? WHERE id = ANY(?)", at, parked)


def unpark(db: Connection, queues: Collection[str], parked_until: int = 0) -> None:
    """The lanes of these queues that are parked until that time, or for longer."""
    if queues:
        sql = (
            "UPDATE onward_lanes SET ready_at = next_due WHERE queue = ANY(?) AND ready_at >= ? AND ready_at > next_due"
        )
        db.run(sql, list(queues), parked_until)


def unfounded(db: Connection, among: Sequence[object] | None = None) -> list[int]:
    """The lanes whose `next_due` matches no task in `onward_tasks`."""
    where = Where().add("NOT EXISTS (SELECT 1 FROM onward_tasks WHERE lane = onward_lanes.id AND due_at = next_due)")
    where.add("id = ANY(?)", among)
    return db.column(f"SELECT id FROM onward_lanes {where}", *where.parameters)


def rows_by_id(db: Connection, lane_ids: list[int]) -> dict[int, Row]:
    rows = db.rows(f"SELECT {', '.join(LANES.columns)} FROM onward_lanes WHERE id = ANY(?)", lane_ids)
    return {row[0]: row for row in rows}


def due_for(
    db: Connection,
    offers: Sequence[Offer],
    now: int,
    limit: int,
    skipped: Collection[int] = (),
    closed_queues: Collection[str] = (),
    closed_kinds: Collection[str] = (),
) -> list[LaneRow]:
    """Lanes with due tasks that these offers match, best first. The offers differ only in agent name."""
    offer = offers[0]
    where = Where().add("gate = ''").among("assignee", ["", *(each.agent for each in offers)])
    where.among("label", ["", *offer.labels]).among("kind", offer.kinds).among("queue", offer.queues)
    where.add("ready_at <= ?", now).add("(verify = 0 OR kind = ANY(?))", list(offer.verifies))
    where.add(f"(several = 0 OR {_HAS_LABELS[db.dialect]})", _ENCODER.encode(offer.labels).decode())
    where.add("NOT id = ANY(?)", list(skipped) or None).add("NOT queue = ANY(?)", list(closed_queues) or None)
    where.add("NOT kind = ANY(?)", list(closed_kinds) or None)
    # The database sorts every lane that matches, so only their ids go through the sort.
    order = "ORDER BY priority DESC, next_due"
    best = f"SELECT id FROM onward_lanes {where} {order} LIMIT ?"
    return _select(db, f"WHERE id IN ({best}) {order}", *where.parameters, limit)


def count(db: Connection, at_most: int) -> int:
    return db.value("SELECT count(*) FROM (SELECT 1 FROM onward_lanes LIMIT ?) AS lanes", at_most)


def top_priority(db: Connection, now: int) -> int | None:
    """Of the lanes that have due tasks and no gate."""
    return db.value("SELECT max(priority) FROM onward_lanes WHERE gate = '' AND next_due <= ?", now)


def ungated_if_few(db: Connection) -> list[LaneRow] | None:
    """All the lanes that have no gate, or None if they are too many to look through for each claim."""
    found = _select(db, "WHERE gate = '' LIMIT ?", _FEW)
    return found if len(found) < _FEW else None


def every(db: Connection, queue: str | None = None) -> Iterator[LaneRow]:
    """Yield the lanes in pages, because labels can create any number of lanes."""
    after = None
    while True:
        where = Where().add("id > ?", after).add("queue = ?", queue)
        found = _select(db, f"{where} ORDER BY id LIMIT {_SLICE}", *where.parameters)
        yield from found
        if len(found) < _SLICE:
            return
        after = found[-1].id


def _select(db: Connection, tail: str, *parameters: object) -> list[LaneRow]:
    rows = db.rows(f"SELECT id, routing, next_due, ready_at FROM onward_lanes {tail}", *parameters)
    return [LaneRow(found, decode_lane(routing), *times) for found, routing, *times in rows]


def first_due(db: Connection, lane_ids: Sequence[int], now: int, limit: int) -> list[Candidate]:
    """The tasks that have been due for longest in these lanes."""
    order = "ORDER BY due_at, created_at LIMIT ?"
    if db.dialect == "sqlite":  # SQLite stops scanning each lane early without help.
        sql = f"SELECT {_CANDIDATE} FROM onward_tasks WHERE lane = ANY(?) AND due_at <= ? {order}"
        return as_candidates(db.rows(sql, list(lane_ids), now, limit))
    sql = f"""SELECT {_CANDIDATE} FROM unnest(?::bigint[]) AS wanted(value), LATERAL (
                  SELECT {_CANDIDATE} FROM onward_tasks WHERE lane = wanted.value AND due_at <= ? {order}
              ) AS heads {order}"""
    return as_candidates(db.rows(sql, list(lane_ids), now, limit, limit))


def first_unexpired(db: Connection, lane: Lane, aging_by: int, now: int, limit: int) -> list[Candidate]:
    """As `first_due`, without the tasks of `first_expired`."""
    sql = f"""SELECT {_CANDIDATE} FROM onward_tasks WHERE lane = ? AND {aging_column(lane)} > ? AND due_at <= ?
              ORDER BY due_at, created_at LIMIT ?"""
    return as_candidates(db.rows(sql, lane_id(lane), aging_by, now, limit))


def first_expired(db: Connection, lane: Lane, aging_by: int, limit: int) -> list[Candidate]:
    """The tasks in a lane whose `expire_after` period began at or before `aging_by`."""
    column = aging_column(lane)
    sql = f"SELECT {_CANDIDATE} FROM onward_tasks WHERE lane = ? AND {column} <= ? ORDER BY {column} LIMIT ?"
    return as_candidates(db.rows(sql, lane_id(lane), aging_by, limit))


def aging_column(lane: Lane) -> str:
    return "aging_from" if lane.excused else "due_at"


def dated_after(db: Connection, now: int, limit: int) -> list[Candidate]:
    """The waiting tasks whose wait counts from a time that has not come. It reads every task that is not due."""
    sql = f"""SELECT {_CANDIDATE} FROM onward_tasks
              WHERE lane IN (SELECT id FROM onward_lanes) AND due_at > ? AND dated_at > ? LIMIT ?"""
    return as_candidates(db.rows(sql, now, now, limit))


def as_candidates(rows: list[Row]) -> list[Candidate]:
    return [
        Candidate(task_id, version, size if isinstance(size, int) else 0, (due_at, created_at or 0))
        for task_id, version, size, due_at, created_at in rows
    ]

"""Loads many aggregates with one query. Each event is checked against its digest on the way."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from pydantic import ValidationError

from ..domain.aggregates import Aggregate, apply
from ..domain.errors import IllegalHistory
from ..domain.task.events import Purged
from . import log
from .codec import to_event
from .database import Connection, Row, Where
from .integrity import Damage, fault_in
from .log import Record

Loaded = dict[str, Aggregate | Damage]

_SELECT = f"""SELECT {", ".join(Record._fields)},
                     (SELECT digest FROM onward_events earlier WHERE earlier.position = e.position - 1)
              FROM onward_events e"""
_STREAM = Record._fields.index("stream")


def load(db: Connection, streams: Sequence[str]) -> Loaded:
    """A stream that does not exist is left out."""
    return _load(db, Where().among("stream", streams)) if streams else {}


def load_prefixed(db: Connection, prefix: str) -> Loaded:
    """Every stream of one kind, such as "queue/"."""
    return _load(db, Where().add("stream >= ? AND stream < ?", prefix, prefix[:-1] + "0"))  # "0" follows "/".


def load_slice(db: Connection, after: str, events: int) -> Loaded:
    """The next whole streams in order of name, with about so many events. Empty at the end of the log."""
    sizes = db.rows(
        f"SELECT stream, {log.content_size(db)} FROM onward_events WHERE stream > ? ORDER BY stream, version LIMIT ?",
        *(after, events),
    )
    if not sizes:
        return {}
    last = sizes[log.fitting(size for _, size in sizes) - 1][0]
    return _load(db, Where().add("stream > ? AND stream <= ?", after, last))


def _load(db: Connection, where: Where) -> Loaded:
    rows = db.rows(f"{_SELECT} {where} ORDER BY stream, version", *where.parameters)
    return {stream: _fold(group) for stream, group in groupby(rows, lambda row: row[_STREAM])}


def _fold(rows: Iterable[Row]) -> Aggregate | Damage:
    state = erased = None
    for row in rows:
        record = Record._make(row[:-1])
        try:
            if problem := fault_in(record, b"" if record.position == 1 else row[-1]):
                raise ValueError(problem)
            state = apply(state, to_event(record))
        except (ValueError, IllegalHistory) as error:
            return Damage(record.stream, record.position, describe(error))
        if record.type == Purged.type:
            erased = None
        elif record.content is None and record.content_hash is not None:
            erased = erased or Damage(record.stream, record.position, "its content was erased, and not by a purge")
    assert state is not None
    return erased or state


def describe(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return str(error)

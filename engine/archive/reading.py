"""Reads an archived task by unpacking it into a scratch database, on which the usual queries run."""

import threading
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from cachetools import TTLCache

from ...domain.errors import Gone
from ...domain.task.archived import ArchivedTask
from ...projections.projector import create_views, fill
from ...store import log, schema, streams
from ...store.archive import catalog, files
from ...store.archive.catalog import Entry
from ...store.archive.locations import ArchiveError, Location
from ...store.database import Connection, Row
from ...store.sqlite import scratch
from ...store.tables import archived_tasks, output

T = TypeVar("T")

_COLUMNS = {table.name: table.columns for table in output.ATTACHED}
_KEPT_SECONDS = 30
"""A page or a download makes many reads."""


class Whereabouts(NamedTuple):
    task: ArchivedTask
    entry: Entry
    now: int


def whereabouts(db: Connection, task_id: str) -> Whereabouts | None:
    found = archived_tasks.find(db, [task_id])
    return Whereabouts(found[0], catalog.entry(db, found[0].archive), db.now) if found else None


class UnpackedTasks:
    def __init__(self, location: str | None) -> None:
        self._location, self._lock = location, threading.Lock()
        self._kept = TTLCache[tuple[str, bool], tuple[threading.Lock, Connection]](32, _KEPT_SECONDS)

    def read(self, found: Whereabouts, query: Callable[[Connection], T], may_say_where: bool) -> T:
        key = (found.task.id, found.task.stream in found.entry.erasures)
        with self._lock:
            kept = self._kept.get(key)
        kept = kept or (threading.Lock(), self._unpack(found, may_say_where))
        with self._lock:
            self._kept[key] = kept
        with kept[0]:
            kept[1].scope = None
            return query(kept[1])

    def expire(self) -> None:
        """So that purged content does not linger until the next read."""
        with self._lock:
            self._kept.expire()

    def _unpack(self, found: Whereabouts, may_say_where: bool) -> Connection:
        task, entry = found.task, found.entry
        ended = f"Task {task.id} ended as {task.status}"
        if entry.is_discarded:
            raise Gone(f"{ended}, and was deleted with no archive. Its id stays taken.", ended_as=task.status)
        try:
            places = catalog.locations(entry, self._location)
            return catalog.from_any(entry, places, lambda location, name: _scratch_copy(location, name, found))
        except ArchiveError as error:
            place = f"{entry.stored.location}/{entry.stored.name}"
            where = str(error) if place in str(error) else f"It is in {place}{files.EVENTS}. {error}"
            advice = where if may_say_where else "An operator of the whole server can see more."
            raise Gone(f"{ended}, and is archived, but cannot be read now. {advice}", ended_as=task.status) from error


def _scratch_copy(location: Location, name: str, found: Whereabouts) -> Connection:
    db, stream = scratch(found.now), found.task.stream
    schema.migrate(db)
    create_views(db)

    def keep(table: str, row: Row) -> None:
        if stream not in found.entry.erasures:
            db.insert(table, _COLUMNS[table], [row])

    records = files.unpack(location, name, {stream}, keep).histories(found.entry.erasures).get(stream)
    if not records:
        raise ArchiveError("Its record names a file that does not hold it. Run `onward verify`.")
    log.insert(db, records)
    log.write_head(db, log.Head(records[-1].position, records[-1].digest, found.now, 0))
    fill(db, streams.load(db, [stream]))
    db.is_unpacked = True
    return db

"""`rebuild`: replays the log into new tables while servers work, catches up, and switches in one step.

Each step is a separate transaction, and only the last one changes the live tables, so it is safe to kill a rebuild at
any point. The newest rebuild writes a mark, and an older one stops when it sees that mark."""

import logging
import re
import secrets
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager

from ..store import integrity, log, streams
from ..store.database import Connection, Database, DatabaseUnavailable, Rejected, StoreError
from ..store.integrity import Damage
from ..store.tables import marks
from ..store.times import SECOND
from . import additions
from .projector import TABLES, create_views, fill, replace

logger = logging.getLogger("onward.projections")

_MARK = "rebuild"
_SLICE_EVENTS = 1500
_CATCH_UP_EVENTS = 1000
_DELETED_AT_ONCE = 2000
_SWITCH_SECONDS = 60
_ABANDONED_AFTER = 15 * SECOND
_LEFTOVER = re.compile(r"onward_\w+__[0-9a-f]{8}")


class Superseded(StoreError):
    pass


def is_under_way(db: Connection) -> bool:
    mark = marks.read(db, _MARK)
    return mark is not None and 0 <= db.now - mark[1] < _ABANDONED_AFTER


def make_way(db: Connection) -> bool:
    """Whether streams may leave the log. A rebuild would keep their rows, so one that has stalled is told to stop."""
    if is_under_way(db):
        return False
    marks.write(db, _MARK, None)
    return True


class Rebuild:
    def __init__(self, database: Database, advance: Callable[[int], None] = lambda _: None) -> None:
        """`advance` is called with the number of events replayed so far."""
        self._database = database
        self._advance = advance
        self._suffix = "__" + secrets.token_hex(4)
        self._position = 0
        self.damage: list[Damage] = []
        self.restored_guards: list[str] = []
        self.left_behind: list[str] = []
        """What users had added to the old tables, and the new ones lack."""

    def run(self) -> None:
        self._begin()
        self._drop_leftovers()
        self._replay()
        deadline = time.monotonic() + _SWITCH_SECONDS
        while True:
            try:
                if self._catch_up():
                    break
                deadline = time.monotonic() + _SWITCH_SECONDS
            except DatabaseUnavailable as error:
                if time.monotonic() > deadline:
                    raise DatabaseUnavailable(
                        f"The new views could not be switched in ({error}). "
                        "End any long transaction that reads them, and rebuild again."
                    ) from error
                time.sleep(0.5)
        for each in self.left_behind:
            logger.warning("The rebuild has not carried over %s.", each)
        self._drop_leftovers()

    def _begin(self) -> None:
        with self._database.write() as db:
            marks.write(db, _MARK, self._suffix)
            create_views(db, self._suffix)
            self._position = log.read_head(db).position

    def _drop_leftovers(self) -> None:
        """The old views, and those of rebuilds that did not end. SQLite visits each row to drop a table."""
        while True:
            with self._database.write() as db:
                in_use = (marks.read(db, _MARK) or ("/", 0))[0]
                left = [name for name in db.tables() if _LEFTOVER.fullmatch(name) and not name.endswith(in_use)]
                if not left:
                    return
                if db.dialect == "postgres" or not _delete_some(db, min(left)):
                    db.script(f"DROP TABLE {min(left)};")

    def _replay(self) -> None:
        after, replayed = "", 0
        while True:
            with self._database.read() as db:
                loaded = streams.load_slice(db, after, _SLICE_EVENTS)
            if not loaded:
                return
            with self._step() as db:
                fill(db, loaded, self._suffix)
            self.damage += (each for each in loaded.values() if isinstance(each, Damage))
            replayed += sum(getattr(each, "version", 0) for each in loaded.values())
            after = next(reversed(loaded))
            self._advance(replayed)

    def _catch_up(self) -> bool:
        """Replay new events under the lock, so that busy servers cannot stay ahead. True means it has switched."""
        with self._step() as db:
            head = log.read_head(db)
            reached = min(head.position, self._position + _CATCH_UP_EVENTS)
            changed = sorted(log.streams_changed(db, self._position, reached))
            for start in range(0, len(changed), 100):
                some = changed[start : start + 100]
                replace(db, streams.load(db, some, from_snapshots=False), some, self._suffix)
            if reached == head.position:
                self._switch(db, head)
        self._position = reached
        return reached == head.position

    def _switch(self, db: Connection, head: log.Head) -> None:
        # Use a short lock timeout. An open reader blocks the switch, and the waiting switch blocks every writer.
        db.run("SET LOCAL lock_timeout = 200" if db.dialect == "postgres" else "PRAGMA legacy_alter_table = ON")
        added = additions.read(db)
        additions.release(db, added)
        old: list[str] = []
        for table in TABLES:
            additions.reset_rights(db, table.name, self._suffix)
            old += _retire(db, table.name)
            db.script(f"ALTER TABLE {table.name}{self._suffix} RENAME TO {table.name};")
        self.left_behind = additions.restore(db, added)
        for name in old:
            if why := additions.attempt(db, f"DROP TABLE IF EXISTS {name}"):
                self.left_behind.append(f"what still uses the old table, which is kept as {name} ({why})")
        if missing := integrity.missing_guards(db):
            integrity.install_guards(db)
            self.restored_guards = missing
        log.write_head(db, head._replace(views_broken=0))
        marks.write(db, _MARK, None)

    @contextmanager
    def _step(self) -> Generator[Connection]:
        with self._database.write() as db:
            mark = marks.read(db, _MARK)
            if mark is None or mark[0] != self._suffix:
                raise Superseded("Another rebuild has taken its place, or it stalled while tasks were archived.")
            marks.write(db, _MARK, self._suffix)
            yield db


def _delete_some(db: Connection, table: str) -> bool:
    try:
        return (
            db.changed(f"DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} LIMIT ?)", _DELETED_AT_ONCE) > 0
        )
    except Rejected:
        return False  # Somebody had replaced it with a table of another shape.


def _retire(db: Connection, name: str) -> list[str]:
    """Free the name. Returns the table to drop in this commit, if there is one."""
    if db.dialect == "sqlite":
        for trigger in db.column("SELECT name FROM sqlite_master WHERE type = 'trigger' AND tbl_name = ?", name):
            db.run('DROP TRIGGER "{}"'.format(trigger.replace('"', '""')))  # Emptying the table must not fire it.
        if name in db.tables():
            db.script(f"ALTER TABLE {name} RENAME TO {name}__{secrets.token_hex(4)};")
        return []
    kept = f"{name}_replaced_{secrets.token_hex(3)}"
    db.script(f"ALTER TABLE IF EXISTS {name} RENAME TO {kept};")
    return [kept]

"""SQLite: one file, in WAL mode, synced at every commit."""

import sqlite3
import threading
import time
import weakref
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path

import msgspec

from ..domain.alerts.server_faults import WriteFault
from .database import (
    BadDatabase,
    Clock,
    Connection,
    Database,
    DatabaseUnavailable,
    Duplicate,
    Reclaimed,
    Rejected,
    Row,
    StoreError,
    Translated,
)

_BUSY_SECONDS = 10
_CHECKPOINT_WAIT_MS = 100
_QUICK_TO_REWRITE = 32 * 1024 * 1024
_ROWS_AT_ONCE = 50
_OLDEST = (3, 32, 0)
"""Older versions allow 999 variables in a statement, which is too few for `_ROWS_AT_ONCE` rows of a view."""
_UPGRADE = (
    "Onward needs SQLite 3.32 or later, with the JSON functions. "
    "Use a Python that has such a SQLite, or give --database a PostgreSQL URL."
)
_TRANSIENT = {
    sqlite3.SQLITE_BUSY: WriteFault.LOCKED,
    sqlite3.SQLITE_LOCKED: WriteFault.LOCKED,
    sqlite3.SQLITE_IOERR: WriteFault.DISK_ERROR,
    sqlite3.SQLITE_FULL: WriteFault.DISK_FULL,
    sqlite3.SQLITE_CANTOPEN: WriteFault.UNREACHABLE,
    sqlite3.SQLITE_READONLY: WriteFault.READ_ONLY,
    sqlite3.SQLITE_NOMEM: WriteFault.UNREACHABLE,
    sqlite3.SQLITE_PROTOCOL: WriteFault.LOCKED,
}


class SqliteConnection(Connection):
    dialect = "sqlite"
    types = {"key": "TEXT", "int": "INTEGER", "bytes": "BLOB", "greatest": "max"}

    def __init__(self, raw: sqlite3.Connection, now: int) -> None:
        super().__init__(now)
        self._raw = raw

    def changed(self, sql: str, *parameters: object) -> int:
        with _translated:
            return self._execute(sql, parameters).rowcount

    def _fetch(self, sql: str, parameters: Sequence[object]) -> list[Row]:
        with _translated:
            return self._execute(sql, parameters).fetchall()

    def insert(self, table: str, columns: Iterable[str], rows: Sequence[Row], on_conflict: str = "") -> None:
        # Many rows go in each statement, because `executemany` must wait for the GIL again after every row.
        names = tuple(columns)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[start : start + _ROWS_AT_ONCE]
            with _translated:
                self._raw.execute(_insertion(table, names, len(some), on_conflict), list(chain.from_iterable(some)))

    def script(self, sql: str) -> None:
        # `executescript` would commit the open transaction.
        statement = ""
        for line in self.with_types(sql).splitlines(keepends=True):
            statement += line
            if sqlite3.complete_statement(statement):
                self.run(statement)
                statement = ""

    def tables(self) -> set[str]:
        return set(self.column("SELECT name FROM sqlite_master WHERE type = 'table'"))

    def stored_bytes(self) -> int:
        free = self.value("PRAGMA freelist_count")
        return (self.value("PRAGMA page_count") - free) * self.value("PRAGMA page_size")

    def _execute(self, sql: str, parameters: Sequence[object]) -> sqlite3.Cursor:
        values = [msgspec.json.encode(each).decode() if isinstance(each, list) else each for each in parameters]
        return self._raw.execute(_in_dialect(sql), values)


def scratch(now: int) -> SqliteConnection:
    """An empty database with no file name, for one thread at a time. It is gone once nothing refers to it."""
    raw = sqlite3.connect("", isolation_level=None, check_same_thread=False)
    raw.execute("BEGIN")
    weakref.finalize(db := SqliteConnection(raw, now), raw.close)
    return db


def keep_private(path: Path) -> None:
    """A file that was copied or made by hand may be open to every user, and it holds credentials."""
    for ending in ("", "-wal", "-shm"):
        with suppress(OSError):
            file = Path(f"{path.resolve()}{ending}")
            if file.is_file() and (mode := file.stat().st_mode) & 0o007:
                file.chmod(mode & 0o770)


class Sqlite(Database):
    def __init__(self, path: Path, clock: Clock | None = None) -> None:
        if sqlite3.sqlite_version_info < _OLDEST:
            raise BadDatabase(f"This Python has SQLite {sqlite3.sqlite_version}. {_UPGRADE}")
        with closing(sqlite3.connect(":memory:")) as probe:
            try:
                probe.execute("SELECT value FROM json_each('[]')")  # Before 3.38, a build had to ask for it.
            except sqlite3.OperationalError:
                raise BadDatabase(f"This Python's SQLite was built without JSON. {_UPGRADE}") from None
        self.name = f"sqlite:///{path}"
        self._path = path
        self._clock = clock or (lambda: time.time_ns() // 1000)
        self._writing = threading.Lock()
        self._idle: list[sqlite3.Connection] = []
        try:
            with suppress(FileExistsError):
                path.touch(mode=0o600, exist_ok=False)  # Only this user may read payloads and logs.
            self._writer = self._connect()
            self._writer.execute("PRAGMA journal_mode = WAL")
            self._writer.execute("PRAGMA temp_store = MEMORY")
            self._writer.execute("PRAGMA cache_size = -32768")
        except (OSError, sqlite3.Error) as error:
            raise BadDatabase(f"Cannot open {path} as a SQLite database: {error}. Check --database.") from error

    @contextmanager
    def write(self, *, pipelined: bool = False) -> Generator[Connection]:
        with self._writing:
            yield from self._transaction(self._writer, "BEGIN IMMEDIATE")

    @contextmanager
    def read(self) -> Generator[Connection]:
        try:
            raw = self._idle.pop()
        except IndexError:
            with _translated:
                raw = self._connect()
                raw.execute("PRAGMA query_only = ON")
        try:
            yield from self._transaction(raw, "BEGIN")
        finally:
            self._idle.append(raw)

    def reclaim(self, patience: float, rewrite: bool = False) -> Reclaimed:
        with _translated, closing(self._connect()) as raw:
            # When SQLite moves a row to another page, it can leave a copy behind that `secure_delete` never sees.
            (size,) = raw.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()
            if rewrite := rewrite or size <= _QUICK_TO_REWRITE:
                raw.execute("VACUUM")
            # A checkpoint stops writers while it waits for readers, so it waits only briefly each time.
            raw.execute(f"PRAGMA busy_timeout = {_CHECKPOINT_WAIT_MS}")
            deadline = time.monotonic() + patience
            while True:
                raw.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()  # This part stops nobody.
                (busy, *_), *_ = raw.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
                if not busy:
                    return "wholly" if rewrite else "but_fragments"
                if time.monotonic() >= deadline:
                    return "blocked"
                time.sleep(2 * _CHECKPOINT_WAIT_MS / 1000)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
        with self._writing:
            self._writer.close()

    def _transaction(self, raw: sqlite3.Connection, begin: str) -> Generator[Connection]:
        with _translated:
            raw.execute(begin)
        try:
            yield SqliteConnection(raw, self._clock())
            with _translated:
                raw.commit()
        finally:
            if raw.in_transaction:
                raw.rollback()

    def _connect(self) -> sqlite3.Connection:
        raw = sqlite3.connect(
            self._path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False, cached_statements=512
        )
        raw.execute("PRAGMA synchronous = FULL")
        raw.execute("PRAGMA fullfsync = ON")  # On macOS a plain fsync stops at the drive's cache.
        raw.execute("PRAGMA wal_autocheckpoint = 8000")  # Checkpoint less often, to copy busy pages fewer times.
        raw.execute("PRAGMA secure_delete = ON")  # Overwrite erased content in free pages.
        return raw


@lru_cache(maxsize=512)
def _insertion(table: str, columns: tuple[str, ...], rows: int, on_conflict: str) -> str:
    row = f"({', '.join('?' * len(columns))})"
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES {', '.join([row] * rows)} {on_conflict}"


@lru_cache(maxsize=512)
def _in_dialect(sql: str) -> str:
    return sql.replace(" = ANY(?)", " IN (SELECT value FROM json_each(?))")


def _ours(error: sqlite3.Error) -> StoreError:
    code: int = getattr(error, "sqlite_errorcode", 0)
    if code & 0xFF in _TRANSIENT:
        return DatabaseUnavailable(str(error), _TRANSIENT[code & 0xFF])
    unique = code in (sqlite3.SQLITE_CONSTRAINT_UNIQUE, sqlite3.SQLITE_CONSTRAINT_PRIMARYKEY)
    return (Duplicate if unique or "already recorded" in str(error) else Rejected)(str(error))


_translated = Translated(sqlite3.Error, _ours)

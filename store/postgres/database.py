"""PostgreSQL: any number of servers, and one log to a schema. A transaction pooler can sit in between."""

import socket
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager, suppress

import psycopg
from psycopg_pool import ConnectionPool

from ...domain.alerts.server_faults import WriteFault
from ..database import Clock, Connection, Database, DatabaseUnavailable, StoreError
from ..log import FROM_HEAD
from . import lock
from .connection import PostgresConnection, Session, translated
from .location import locate
from .notifier import Notifier
from .pipeline import Pipeline

Raw = Session

_POOL_SECONDS = 2
_NOW = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint"
_WRITER_SETTINGS = {
    # Every statement of a writer has an index made for it, so stale statistics get no say.
    **dict.fromkeys(("enable_seqscan", "enable_bitmapscan", "enable_mergejoin", "enable_hashjoin", "jit"), "off"),
    "plan_cache_mode": "force_generic_plan",
    "client_min_messages": "warning",  # The commit looks for a warning.
}
_DURABLE = """CASE WHEN current_setting('synchronous_commit') IN ('off', 'local')
              THEN set_config('synchronous_commit', 'on', true) END"""
_ROLE = """CASE WHEN pg_is_in_recovery() THEN 'standby'
           WHEN current_setting('synchronous_standby_names') <> '' THEN 'replicated' ELSE 'alone' END"""
# Only a transaction that writes waits for the standby. One that merely found its work done must wait too, because
# what it found may come from a commit whose wait was cut short.
_WRITE_SOMETHING = "UPDATE onward_head SET at = at WHERE id = 1 AND txid_current_if_assigned() IS NULL"


class Postgres(Database):
    def __init__(self, url: str, clock: Clock | None = None, lock_seconds: float = 5) -> None:
        self._clock, self._lock_seconds = clock, lock_seconds
        self._options, self.name, self._schema, self._behind_pooler = locate(url)
        # A pooler's sessions can differ in their paths, and each path would be another log.
        in_schema = f"set_config('search_path', quote_ident({_literal(self._schema)}), true)"
        settings = {**_WRITER_SETTINGS, "lock_timeout": int(lock_seconds * 1000)}
        setting = ", ".join(f"set_config('{name}', '{value}', true)" for name, value in settings.items())
        # The lock has a statement to itself: one that also read would miss the previous commit.
        self._writing = (
            "BEGIN ISOLATION LEVEL READ COMMITTED",
            f"SELECT {in_schema}, {setting}, {_DURABLE}",
            lock.TAKE,
        )
        self._reading = ("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", f"SELECT {in_schema}; SET LOCAL jit = off")
        self._primary_only = False
        self._position = 0
        """The latest that this server has seen of the log's head."""
        self._in_use: set[Raw] = set()
        self._readers = self._pool(max_size=8)
        self._writers = self._pool(max_size=3)
        self._notifier = Notifier(self._connect, self._schema)

    @contextmanager
    def write(self, *, pipelined: bool = False) -> Generator[Connection]:
        self._seek_primary()
        begin = (*self._writing, f"SELECT {_ROLE}, {_NOW}" + f", {FROM_HEAD}" * pipelined)
        with self._transaction(self._writers, begin, pipelined) as (db, role):
            yield db
            if role == "replicated":
                db.run(_WRITE_SOMETHING)

    @contextmanager
    def read(self) -> Generator[Connection]:
        begin = (*self._reading, f"SELECT {_ROLE}, {_NOW}" + f", {FROM_HEAD}" * self._primary_only)
        with self._transaction(self._readers, begin) as (db, _):
            yield db

    def hang_up(self) -> None:
        for raw in self._in_use.copy():
            with (
                suppress(OSError, psycopg.Error),
                socket.fromfd(raw.fileno(), socket.AF_INET, socket.SOCK_STREAM) as line,
            ):
                line.shutdown(socket.SHUT_RDWR)

    def follow_primary(self) -> None:
        self._primary_only = True
        self._seek_primary()

    def why_slow(self) -> WriteFault:
        try:
            with self._connect() as raw:
                return WriteFault.NO_STANDBY if lock.waits_for_standby(raw, self._schema) else WriteFault.SLOW
        except psycopg.Error:
            return WriteFault.UNREACHABLE

    def notify(self) -> None:
        self._notifier.send()

    def listen(self, on_notice: Callable[[], None]) -> None:
        if not self._behind_pooler:  # There a LISTEN would stay with a session that others then use.
            self._notifier.start(on_notice)

    def close(self) -> None:
        self._notifier.stop()
        self._readers.close()
        self._writers.close()

    @contextmanager
    def _transaction(
        self, pool: ConnectionPool[Raw], begin: Sequence[str], pipelined: bool = False
    ) -> Generator[tuple[PostgresConnection, str]]:
        raw, db, role = self._begin(pool, begin, pipelined)
        try:
            if self._clock:
                db.now = self._clock()
            yield db, role
            db.commit()
        except DatabaseUnavailable as error:
            if error.fault is WriteFault.READ_ONLY:
                self._reconnect()
            raise
        finally:
            self._end(pool, raw, db)

    def _end(self, pool: ConnectionPool[Raw], raw: Raw, db: PostgresConnection) -> None:
        db.end()
        self._in_use.discard(raw)
        pool.putconn(raw)

    def _begin(
        self, pool: ConnectionPool[Raw], begin: Sequence[str], pipelined: bool, retry: bool = True
    ) -> tuple[Raw, PostgresConnection, str]:
        with translated:
            self._in_use.add(raw := pool.getconn())
        if pipelined and not raw.own_pipeline:
            # Behind a pooler a session is not ours to keep, so nothing is prepared in it.
            raw.own_pipeline = Pipeline(raw, prepare=not self._behind_pooler)
        db, seen = PostgresConnection(raw, raw.own_pipeline if pipelined else None), self._position
        try:
            role = db.begin(begin)
            # A standby would not object to a write that finds its work done.
            if role == "standby" and (self._primary_only or pool is self._writers):
                raise DatabaseUnavailable("the connection leads to a standby", WriteFault.READ_ONLY)
            if db.head and self._primary_only:
                # A former primary may not know that it is one. If a new connection agrees, the log did go back.
                if db.head[0] < seen and retry:
                    raise DatabaseUnavailable("the connection leads to an older copy of the log")
                self._position = db.head[0] if db.head[0] < seen else max(db.head[0], self._position)
            return raw, db, role
        except StoreError as error:
            self._end(pool, raw, db)
            if not isinstance(error, DatabaseUnavailable):
                raise
            if error.fault is WriteFault.LOCKED:
                self._deal_with_holder()
            else:
                self._reconnect()
            if not retry:
                raise
        return self._begin(pool, begin, pipelined, retry=False)

    def _deal_with_holder(self) -> None:
        with suppress(psycopg.Error), self._connect() as raw:
            if lock.waits_for_standby(raw, self._schema):
                raise DatabaseUnavailable("the holder of the log's lock waits for a standby", WriteFault.NO_STANDBY)
            lock.evict_if_frozen(raw, self._schema, self._lock_seconds)

    def _seek_primary(self) -> None:
        """With one host there is no choice, and each transaction's own check says better what is wrong."""
        # PgBouncer tells every client what its first session said, even after that standby is promoted.
        if "," in self._options.get("host", "") + self._options.get("hostaddr", "") and not self._behind_pooler:
            self._options.setdefault("target_session_attrs", "read-write")

    def _reconnect(self) -> None:
        """After a restart or a failover, every idle connection is as wrong as the one that failed."""
        self._readers.drain()
        self._writers.drain()

    def _connect(self) -> Raw:
        return Session.connect(**self._options)

    def _pool(self, max_size: int) -> ConnectionPool[Raw]:
        # The pool's own backoff grows to minutes. Giving up early lets the next request try at once.
        return ConnectionPool[Raw](
            connection_class=Session,
            kwargs=lambda: self._options,
            min_size=0,  # A connection made now would not know yet that it must seek the primary.
            max_size=max_size,
            timeout=_POOL_SECONDS,
            reconnect_timeout=1,
            open=True,
        )


def _literal(text: str) -> str:
    """In hex, so that no character of it can be taken for a quote or a parameter."""
    return f"convert_from(decode('{text.encode().hex()}', 'hex'), 'UTF8')"

"""PostgreSQL: any number of servers, and one log to a schema. A transaction pooler can sit in between."""

import logging
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool

from ..database import BadDatabase, Clock, Connection, Database, DatabaseUnavailable, Row, StoreError
from ..log import FROM_HEAD
from .connection import PostgresConnection, first_line, translated
from .notifier import Notifier

log = logging.getLogger("onward.store")

Raw = psycopg.Connection[Row]

_LOCK_CLASS = 0x4F4E5744  # "ONWD"
_POOL_SECONDS = 2
_NOW = "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint"
# Every statement of a writer has an index made for it, so stale statistics get no say.
_PLANNING = ", ".join(
    [
        f"set_config('{name}', 'off', true)"
        for name in ("enable_seqscan", "enable_bitmapscan", "enable_mergejoin", "enable_hashjoin", "jit")
    ]
    + ["set_config('plan_cache_mode', 'force_generic_plan', true)"]
)
_DURABLE = (
    "CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', true) END"
)
_BEGIN_READING = ("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", "SET LOCAL jit = off", _NOW)
# A peer that vanishes without closing its socket must not hang a request for hours.
_CONNECTION_DEFAULTS = {
    "application_name": "onward",
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 3,
    "keepalives_count": 3,
    "tcp_user_timeout": 20_000,
}


class Postgres(Database):
    def __init__(self, url: str, clock: Clock | None = None, lock_seconds: float = 5) -> None:
        self._clock = clock
        self._lock_ms = int(lock_seconds * 1000)
        self._options = _connection_options(url)
        self.name, self._schema, self._behind_pooler = self._identify()
        self._take_lock = (
            "BEGIN ISOLATION LEVEL READ COMMITTED",
            f"SELECT set_config('lock_timeout', '{self._lock_ms}', true), {_PLANNING}, {_DURABLE}",
            # The lock has a statement to itself: one that also read would miss the previous commit.
            f"SELECT pg_advisory_xact_lock({_LOCK_CLASS}, {self._schema}::oid::int)",
        )
        self._readers = self._pool(max_size=8)
        self._writers = self._pool(max_size=3)
        self._notifier = Notifier(self._connect, channel=f"onward_{self._schema}")

    def write(self, *, pipelined: bool = False) -> AbstractContextManager[Connection]:
        begin = (*self._take_lock, f"{_NOW}, {FROM_HEAD}" if pipelined else _NOW)
        return self._transaction(self._writers, begin, pipelined)

    def read(self) -> AbstractContextManager[Connection]:
        return self._transaction(self._readers, _BEGIN_READING)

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
    ) -> Generator[Connection]:
        raw, db = self._begin(pool, begin, pipelined)
        try:
            if self._clock:
                db.now = self._clock()
            yield db
            db.commit()
        finally:
            db.end()
            pool.putconn(raw)

    def _begin(
        self, pool: ConnectionPool[Raw], begin: Sequence[str], pipelined: bool, retry: bool = True
    ) -> tuple[Raw, PostgresConnection]:
        with translated():
            raw = pool.getconn()
        # Behind a pooler a session is not ours to keep, so nothing is prepared in it.
        raw.prepare_threshold = 0 if pipelined and not self._behind_pooler else None
        db = PostgresConnection(raw)
        try:
            db.begin(begin, pipelined)
            return raw, db
        except StoreError as error:
            blocked = isinstance(error.__cause__, psycopg.errors.LockNotAvailable)
            lost = isinstance(error, DatabaseUnavailable) and not blocked
            db.end()
            pool.putconn(raw)
            if blocked:
                self._evict_lock_holder()
            elif lost:
                pool.drain()  # After a restart, every idle connection is as dead as this one.
            if not (retry and (blocked or lost)):
                raise
        return self._begin(pool, begin, pipelined, retry=False)

    def _evict_lock_holder(self) -> None:
        """No timeout of PostgreSQL's ends a holder that froze while sending or receiving."""
        with suppress(psycopg.Error), self._connect() as raw:
            evicted = raw.execute(
                """SELECT pid, pg_terminate_backend(pid) FROM pg_locks l JOIN pg_stat_activity a USING (pid)
                   WHERE locktype = 'advisory' AND granted AND classid = %s::oid AND objid = %s::oid
                     AND objsubid = 2 AND a.datname = current_database()
                     AND a.xact_start < clock_timestamp() - %s * interval '1 millisecond'""",
                (_LOCK_CLASS, self._schema, self._lock_ms),
            )
            for pid, _ in evicted:
                log.warning("Ended PostgreSQL process %s, which held the log's lock for too long.", pid)

    def _identify(self) -> tuple[str, int, bool]:
        try:
            with self._connect() as raw:
                info = raw.info
                name = f"postgresql://{info.host}:{info.port}/{info.dbname}"
                # A pooler makes up the process id that it gives a client.
                behind_pooler = raw.execute("SELECT pg_backend_pid()").fetchone() != (info.backend_pid,)
                encoding = info.parameter_status("server_encoding")
                schema = raw.execute("SELECT oid FROM pg_namespace WHERE nspname = current_schema()").fetchone()
        except psycopg.Error as error:
            raise BadDatabase(f"Cannot connect to PostgreSQL: {first_line(error)}. Check --database.") from None
        if encoding != "UTF8":
            raise BadDatabase(f"{name} has the encoding {encoding}. Create the database with ENCODING 'UTF8'.")
        if schema is None:
            raise BadDatabase(f"No schema on the search_path exists in {name}. Create it first.")
        return name, schema[0], behind_pooler

    def _connect(self) -> Raw:
        return psycopg.connect(**self._options)

    def _pool(self, max_size: int) -> ConnectionPool[Raw]:
        # The pool's own backoff grows to minutes. Giving up early lets the next request try at once.
        return ConnectionPool[Raw](
            kwargs=self._options,
            min_size=1,
            max_size=max_size,
            timeout=_POOL_SECONDS,
            reconnect_timeout=1,
            open=True,
        )


def _connection_options(url: str) -> dict[str, Any]:
    try:
        given = conninfo_to_dict(url)
    except psycopg.Error:
        given = None
    # libpq's messages quote the URL, and a password with a bare @ in it is read as part of the host.
    if given is None or "@" in str(given.get("host", ""))[1:] or str(given.get("port", "")).strip("0123456789,"):
        raise BadDatabase(
            "The PostgreSQL URL cannot be read. Write it as postgresql://USER:PASSWORD@HOST:PORT/NAME, "
            "and percent-encode any of @ / : ? % in the password."
        )
    return {
        **_CONNECTION_DEFAULTS,
        **given,
        "client_encoding": "UTF8",
        "autocommit": True,
        "prepare_threshold": None,
    }

"""The writer's connection to PostgreSQL. It waits for the server only when it needs an answer.

A commit is some twenty statements. Through a cursor each costs a round trip, a parse and a plan, which
together outweigh the work. Here they are prepared once, and sent in libpq's pipeline mode."""

from collections.abc import Iterable, Sequence
from itertools import count
from typing import cast

import msgspec
import psycopg
from psycopg import generators, pq
from psycopg.adapt import Transformer
from psycopg.errors import error_from_result

from .database import Row
from .postgres_connection import PostgresConnection, translated

_MAX_PREPARED = 300
_SEND_AT_ONCE = 4096
"""A statement with this many bytes of parameters is sent at once, so that the server works while we do."""

Prepared = dict[str, bytes]
"""The names of one session's prepared statements, by their text."""


class PipelinedConnection(PostgresConnection):
    """An error shows at the next read or at the commit, not at the statement that caused it."""

    def __init__(self, cursor: psycopg.Cursor[Row], now: int, prepared: Prepared | None) -> None:
        """`prepared` is None behind a pooler, where a session is not ours to keep."""
        super().__init__(cursor, now)
        self._raw = cursor.connection
        self._prepared = prepared
        self._unanswered = 0
        self._raw.pgconn.enter_pipeline_mode()

    def run(self, sql: str, *parameters: object) -> None:
        with translated():
            self._send(sql, [_as_text(each) for each in parameters])

    def changed(self, sql: str, *parameters: object) -> int:
        self.run(sql, *parameters)
        return self._last_answer().command_tuples or 0

    def rows(self, sql: str, *parameters: object) -> list[Row]:
        self.run(sql, *parameters)
        answer, reader = self._last_answer(), Transformer(self._raw)
        reader.set_pgresult(answer)
        return reader.load_rows(0, answer.ntuples, tuple)

    def insert(self, table: str, columns: Iterable[str], rows: Sequence[Row]) -> None:
        """All the rows are one parameter, so the statement is the same for any number of them."""
        if not rows:
            return
        names = tuple(columns)
        records = [dict(zip(names, row, strict=True)) for row in rows]
        for name, values in zip(names, zip(*rows, strict=True), strict=True):
            if bytes in set(map(type, values)):
                for record, value in zip(records, values, strict=True):
                    record[name] = None if value is None else "\\x" + value.hex()
        listed = ", ".join(names)
        sql = f"INSERT INTO {table} ({listed}) SELECT {listed} FROM json_populate_recordset(NULL::{table}, ?)"
        with translated():
            self._send(sql, [msgspec.json.encode(records)])

    def script(self, sql: str) -> None:
        raise NotImplementedError("A pipeline takes one statement at a time, and no DDL.")

    def commit(self) -> None:
        self.run("COMMIT")
        self._last_answer()
        self._raw.pgconn.exit_pipeline_mode()

    def _send(self, sql: str, parameters: Sequence[bytes | None]) -> None:
        session, prepared = self._raw.pgconn, self._prepared
        if prepared is not None and sql not in prepared and len(prepared) < _MAX_PREPARED:
            prepared[sql] = b"onward_%d" % len(prepared)
            session.send_prepare(prepared[sql], _numbered(sql))
            self._unanswered += 1
        if prepared and sql in prepared:
            session.send_query_prepared(prepared[sql], parameters)
        else:
            session.send_query_params(_numbered(sql), parameters)
        self._unanswered += 1
        if sum(len(each) for each in parameters if each) > _SEND_AT_ONCE:
            session.flush()

    def _last_answer(self) -> pq.abc.PGresult:
        raw, answers = self._raw, list[pq.abc.PGresult]()
        with translated():
            raw.pgconn.pipeline_sync()
            raw.wait(generators.send(raw.pgconn))
            for _ in range(self._unanswered + 1):  # The sync has an answer too.
                answers += raw.wait(generators.fetch_many(raw.pgconn))
                if not answers or answers[-1].status == pq.ExecStatus.FATAL_ERROR:
                    raise error_from_result(answers[-1]) if answers else psycopg.OperationalError("no answer")
        self._unanswered = 0
        return answers[-2]


def _numbered(sql: str) -> bytes:
    first, *rest = sql.split("?")
    return (first + "".join(f"${number}{part}" for number, part in zip(count(1), rest))).encode()


def _as_text(value: object) -> bytes | None:
    if isinstance(value, list):
        items = (str(each).replace("\\", "\\\\").replace('"', '\\"') for each in cast(list[object], value))
        return ('{"' + '","'.join(items) + '"}').encode() if value else b"{}"
    if isinstance(value, bytes):
        return b"\\x" + value.hex().encode()
    return None if value is None else str(value).encode()

"""The writer's connection to PostgreSQL. It waits for the server only when it needs an answer.

A commit is a dozen statements or more. Through a cursor each costs a round trip, a parse and a plan, which
together outweigh the work. Here they are prepared once, and sent in libpq's pipeline mode."""

from collections.abc import Iterable, Sequence
from itertools import count
from typing import cast

import psycopg
from psycopg import generators, pq
from psycopg.abc import PQGen
from psycopg.adapt import Transformer
from psycopg.errors import error_from_result

from ..database import Row
from .arrays import holds_bytes, insertion, literal
from .connection import PostgresConnection, translated

_MAX_PREPARED = 300


class Session:
    """What lasts from one transaction of a connection to the next."""

    def __init__(self, prepares: bool) -> None:
        """It prepares nothing behind a pooler, where a session is not ours to keep."""
        self.room = _MAX_PREPARED if prepares else 0
        self.prepared: dict[str, bytes] = {}
        """The names of its statements, by their text."""
        self.reader = Transformer()


class PipelinedConnection(PostgresConnection):
    """An error shows at the next read or at the commit, not at the statement that caused it."""

    def __init__(self, raw: psycopg.Connection[Row], session: Session) -> None:
        super().__init__(raw)
        self._session = session
        self._unanswered = 0

    def begin(self, statements: Sequence[str]) -> None:
        """The last of them selects the time and the log's head."""
        with translated():
            self._raw.pgconn.enter_pipeline_mode()
            for sql in statements:
                self._send(sql, ())
        (found,) = self._last_rows()
        self.now, self.head = found[0], found[1:]

    def run(self, sql: str, *parameters: object) -> None:
        with translated():
            self._send(sql, [_as_text(each) for each in parameters])

    def changed(self, sql: str, *parameters: object) -> int:
        self.run(sql, *parameters)
        return self._last_answer().command_tuples or 0

    def rows(self, sql: str, *parameters: object) -> list[Row]:
        self.run(sql, *parameters)
        return self._last_rows()

    def insert(self, table: str, columns: Iterable[str], rows: Sequence[Row], on_conflict: str = "") -> None:
        if not rows:
            return
        arrays = list(zip(*rows, strict=True))
        sql = insertion(table, tuple(columns), tuple(map(holds_bytes, arrays)))
        with translated():
            self._send(f"{sql} {on_conflict}", list(map(literal, arrays)))
            self._raw.pgconn.flush()  # So that the server works while we do.

    def script(self, sql: str) -> None:
        raise NotImplementedError("A pipeline takes one statement at a time, and no DDL.")

    def commit(self) -> None:
        self.run("COMMIT")
        self._last_answer()
        self._raw.pgconn.exit_pipeline_mode()

    def _send(self, sql: str, parameters: Sequence[bytes | None]) -> None:
        line, prepared = self._raw.pgconn, self._session.prepared
        name = prepared.get(sql)
        if name is None and len(prepared) < self._session.room:
            name = prepared[sql] = b"onward_%d" % len(prepared)
            line.send_prepare(name, _numbered(sql))
            self._unanswered += 1
        if name:
            line.send_query_prepared(name, parameters)
        else:
            line.send_query_params(_numbered(sql), parameters)
        self._unanswered += 1

    def _last_rows(self) -> list[Row]:
        answer, reader = self._last_answer(), self._session.reader
        if not answer.ntuples:
            return []
        reader.set_pgresult(answer)
        return reader.load_rows(0, answer.ntuples, tuple)

    def _last_answer(self) -> pq.abc.PGresult:
        with translated():
            return self._raw.wait(self._answers())[-2]

    def _answers(self) -> PQGen[list[pq.abc.PGresult]]:
        line, answers = self._raw.pgconn, list[pq.abc.PGresult]()
        line.pipeline_sync()
        yield from generators.send(line)
        for _ in range(self._unanswered + 1):  # The sync has an answer too.
            answers += yield from generators.fetch_many(line)
            if not answers or answers[-1].status == pq.ExecStatus.FATAL_ERROR:
                raise error_from_result(answers[-1]) if answers else psycopg.OperationalError("no answer")
        self._unanswered = 0
        return answers


def _numbered(sql: str) -> bytes:
    first, *rest = sql.split("?")
    return (first + "".join(f"${number}{part}" for number, part in zip(count(1), rest))).encode()


def _as_text(value: object) -> bytes | None:
    if isinstance(value, list):
        return literal(cast("list[object]", value))
    if isinstance(value, bytes):
        return b"\\x" + value.hex().encode()
    return None if value is None else str(value).encode()

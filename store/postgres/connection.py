"""One transaction on PostgreSQL, and its errors in our terms."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import cast

import msgspec
import psycopg

from ...domain.alerts.server_faults import WriteFault
from ..database import Connection, DatabaseUnavailable, Duplicate, Rejected, Row, StoreError, Translated
from .pipeline import Pipeline

_CONTROL = re.compile(rb"\\(?:u00..|[bfnrt])")
_ENCODER = msgspec.json.Encoder()
_FAULTS: dict[str | None, WriteFault] = {
    psycopg.errors.DiskFull.sqlstate: WriteFault.DISK_FULL,
    psycopg.errors.IoError.sqlstate: WriteFault.DISK_ERROR,
    psycopg.errors.ReadOnlySqlTransaction.sqlstate: WriteFault.READ_ONLY,
    psycopg.errors.LockNotAvailable.sqlstate: WriteFault.LOCKED,
}


class Session(psycopg.Connection[Row]):
    own_pipeline: Pipeline | None = None
    """It remembers what the session has prepared."""


class PostgresConnection(Connection):
    """In a pipeline it waits only for the answers that it needs, so an error can show at a later statement."""

    dialect = "postgres"
    types = {"key": 'TEXT COLLATE "C"', "int": "BIGINT", "bytes": "BYTEA", "greatest": "GREATEST"}

    def __init__(self, raw: Session, pipeline: Pipeline | None) -> None:
        super().__init__(now=0)
        self._raw, self._pipeline = raw, pipeline
        self._committed = False

    def begin(self, statements: Sequence[str]) -> str:
        """The last of them selects a word, which is returned, and the time. It may select the log's head after them."""
        with translated:
            if self._pipeline:
                self._pipeline.enter()
                for sql in statements[:-1]:
                    self._pipeline.send(sql, [])
                found = self.row(statements[-1])
            else:
                found = self._raw.execute("; ".join(statements).encode()).set_result(-1).fetchone()
        if found is None:
            raise Rejected("onward_head has lost its row")
        self.now, self.head = found[1], found[2:] or None
        return found[0]

    def run(self, sql: str, *parameters: object) -> None:
        with translated:
            self._send(sql, parameters)

    def changed(self, sql: str, *parameters: object) -> int:
        with translated:
            sent = self._send(sql, parameters)
            return (sent.answer().command_tuples or 0) if isinstance(sent, Pipeline) else sent.rowcount

    def _fetch(self, sql: str, parameters: Sequence[object]) -> list[Row]:
        with translated:
            sent = self._send(sql, parameters)
            return sent.rows(sent.answer()) if isinstance(sent, Pipeline) else sent.fetchall()

    def insert(self, table: str, columns: Iterable[str], rows: Sequence[Row], on_conflict: str = "") -> None:
        """Each column goes as one array, so that one prepared statement inserts any number of rows."""
        if not rows:
            return
        by_column = list(map(list[object], zip(*rows, strict=True)))
        binary = tuple([type(next(filter(None, values), None)) is bytes for values in by_column])
        with translated:
            self._send(_insertion(table, tuple(columns), binary, on_conflict), _arrays(by_column))
            if self._pipeline:
                self._pipeline.flush()  # PostgreSQL stores these rows while the next are made.

    def script(self, sql: str) -> None:
        if self._pipeline:
            raise Rejected("a pipeline takes one statement at a time")
        with translated:
            self._raw.execute(self.with_types(sql).encode())

    def tables(self) -> set[str]:
        return set(self.column("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"))

    def stored_bytes(self) -> int:
        sql = """SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables
                 WHERE schemaname = current_schema() AND starts_with(relname, 'onward_')"""
        return int(self.value(sql) or 0)

    def commit(self) -> None:
        warnings: list[str] = []

        def note(notice: psycopg.errors.Diagnostic) -> None:
            if notice.severity_nonlocalized == "WARNING":
                warnings.append(notice.message_primary or "")

        self._raw.add_notice_handler(note)
        try:
            with translated:
                sent = self._send("COMMIT", ())
                is_pipeline = isinstance(sent, Pipeline)
                answer = (sent.answer().command_status or b"").decode() if is_pipeline else sent.statusmessage
        finally:
            self._raw.remove_notice_handler(note)
        if answer != "COMMIT":  # After an error that the caller swallowed, COMMIT succeeds and keeps nothing.
            raise Rejected("the transaction had already failed")
        self._committed = True
        if warnings:  # If the wait for a standby is cancelled, COMMIT succeeds, and only a warning says so.
            raise DatabaseUnavailable(warnings[0], WriteFault.NO_STANDBY)

    def end(self) -> None:
        """Undo whatever is not committed."""
        if self._pipeline and not self._committed:
            self._raw.close()  # Left half way, so nobody knows what it has prepared.
        with suppress(psycopg.Error):
            self._pipeline.exit() if self._pipeline else self._raw.rollback()

    def _send(self, sql: str, parameters: Sequence[object]) -> Pipeline | psycopg.Cursor[Row]:
        """Returns what has its answer."""
        given = [_arrays([cast("list[object]", each)])[0] if isinstance(each, list) else each for each in parameters]
        if not self._pipeline:
            return self._raw.execute(_in_dialect(sql), given)
        self._pipeline.send(sql, given)
        return self._pipeline


@lru_cache(maxsize=512)
def _insertion(table: str, columns: tuple[str, ...], binary: tuple[bool, ...], on_conflict: str) -> str:
    sources = [
        "decode(unnest(?::text[]), 'base64')"
        if is_binary
        else f"unnest(coalesce(?, ARRAY[(NULL::{table}).{column}]))"  # The coalesce gives it the column's type.
        for column, is_binary in zip(columns, binary, strict=True)
    ]
    return f"INSERT INTO {table} ({', '.join(columns)}) SELECT {', '.join(sources)} {on_conflict}"


def _arrays(columns: Sequence[Sequence[object]]) -> list[str]:
    """PostgreSQL's text for each array, with bytes in base64. psycopg would adapt each item in Python."""
    # It is JSON's, but for its braces and for control characters, which stand for themselves.
    lines = _ENCODER.encode_lines(columns)
    arrays = lines.split(b"\n")[:-1]
    if _CONTROL.search(lines):
        arrays = [_CONTROL.sub(_unescaped, each.replace(b"\\\\", b"\xff")).replace(b"\xff", b"\\\\") for each in arrays]
    return [f"{{{each[1:-1].decode()}}}" for each in arrays]


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return msgspec.json.decode(b'"%b"' % escape[0]).encode()


@lru_cache(maxsize=512)
def _in_dialect(sql: str) -> bytes:
    return sql.replace("%", "%%").replace("?", "%s").encode()


def _ours(error: psycopg.Error) -> StoreError:
    if isinstance(error, psycopg.errors.UniqueViolation):
        return Duplicate(first_line(error))
    if isinstance(error, psycopg.errors.ProgramLimitExceeded):
        return Rejected(first_line(error))
    if isinstance(error, psycopg.OperationalError | psycopg.InterfaceError | psycopg.errors.ReadOnlySqlTransaction):
        return DatabaseUnavailable(first_line(error), _FAULTS.get(error.sqlstate, WriteFault.UNREACHABLE))
    # With no code it is libpq's own word that the connection is lost, and a commit may have landed.
    if type(error) is psycopg.DatabaseError and not error.sqlstate:
        return DatabaseUnavailable(first_line(error))
    return Rejected(first_line(error))


translated = Translated(psycopg.Error, _ours)


def first_line(error: Exception) -> str:
    return " ".join(str(error).strip().partition("\n")[0].split())

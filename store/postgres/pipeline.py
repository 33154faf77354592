"""libpq's pipeline mode, with prepared statements. psycopg's own costs more for each statement than PostgreSQL does."""

import re
import selectors
from functools import lru_cache
from itertools import count

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import DiagnosticField, ExecStatus
from psycopg.pq.abc import PGresult

from ..database import Row

_MOST_PREPARED = 300


class Pipeline:
    """For one session. Between `enter` and `exit` nothing else may use it, and after an error it must be closed."""

    def __init__(self, raw: psycopg.Connection[Row], prepare: bool) -> None:
        self._line, self._adapters = raw.pgconn, Transformer(raw)
        self._names: dict[tuple[str, object], bytes] = {}
        self._most_prepared = _MOST_PREPARED if prepare else 0
        self._socket, self._selector = raw.fileno(), selectors.DefaultSelector()
        self._selector.register(self._socket, selectors.EVENT_READ)

    def enter(self) -> None:
        self._line.enter_pipeline_mode()

    def exit(self) -> None:
        self._line.exit_pipeline_mode()

    def send(self, sql: str, parameters: list[object]) -> None:
        """It may stay in a buffer until `flush` or `answer`."""
        values = self._adapters.dump_sequence(parameters, [PyFormat.AUTO] * len(parameters))
        types, formats = self._adapters.types, self._adapters.formats
        name = self._names.get((sql, types))
        if name is None and len(self._names) < self._most_prepared:
            name = self._names[sql, types] = b"onward_%d" % len(self._names)
            self._line.send_prepare(name, _numbered(sql), types)
        if name:
            self._line.send_query_prepared(name, values, formats)
        else:
            self._line.send_query_params(_numbered(sql), values, types, formats)

    def flush(self) -> None:
        """Lets PostgreSQL begin on what was sent."""
        while self._line.flush():
            self._selector.modify(self._socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
            self._receive()  # PostgreSQL may take no more until its answers are read.
            self._selector.modify(self._socket, selectors.EVENT_READ)

    def answer(self) -> PGresult:
        """Waits for all that was sent. Returns the last statement's result, or raises the first error."""
        self._line.pipeline_sync()
        self.flush()
        last, ends = None, 0
        while ends < 2:  # One None ends each statement. Two in a row mean that the connection is lost.
            while self._line.is_busy():
                self._receive()
            if (result := self._line.get_result()) is None:
                ends += 1
            elif (status := result.status) == ExecStatus.FATAL_ERROR:
                raise _error(result)
            elif status != ExecStatus.PIPELINE_SYNC:
                last, ends = result, 0
            elif last:
                return last
        raise psycopg.OperationalError("the database gave no answer")

    def rows(self, result: PGresult) -> list[Row]:
        self._adapters.set_pgresult(result)
        return self._adapters.load_rows(0, result.ntuples, tuple)

    def _receive(self) -> None:
        self._selector.select()
        self._line.consume_input()


def _error(result: PGresult) -> psycopg.Error:
    code = result.error_field(DiagnosticField.SQLSTATE) or b""
    try:
        return psycopg.errors.lookup(code.decode())(result.get_error_message())
    except KeyError:  # With no code it is libpq's own word that the connection is lost.
        return psycopg.OperationalError(result.get_error_message())


@lru_cache(maxsize=512)
def _numbered(sql: str) -> bytes:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()

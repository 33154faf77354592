"""One transaction on PostgreSQL, and its errors in our terms."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache

import psycopg

from ..database import Connection, DatabaseUnavailable, Duplicate, Rejected, Row


class PostgresConnection(Connection):
    dialect = "postgres"
    types = {"key": 'TEXT COLLATE "C"', "int": "BIGINT", "bytes": "BYTEA"}

    def __init__(self, raw: psycopg.Connection[Row]) -> None:
        super().__init__(now=0)
        self._raw = raw

    def begin(self, statements: Sequence[str]) -> None:
        """The last of them selects the time."""
        with translated():
            self.now = self._cursor.execute("; ".join(statements).encode()).set_result(-1).fetchall()[0][0]

    @cached_property
    def _cursor(self) -> psycopg.Cursor[Row]:
        return self._raw.cursor()

    def changed(self, sql: str, *parameters: object) -> int:
        with translated():
            return self._cursor.execute(_in_dialect(sql), parameters).rowcount

    def rows(self, sql: str, *parameters: object) -> list[Row]:
        with translated():
            return self._cursor.execute(_in_dialect(sql), parameters).fetchall()

    def insert(self, table: str, columns: Iterable[str], rows: Sequence[Row], on_conflict: str = "") -> None:
        if not rows:
            return
        target = f"{table} ({', '.join(columns)})"
        with translated():
            if on_conflict:
                sql = f"INSERT INTO {target} VALUES ({', '.join('?' * len(rows[0]))}) {on_conflict}"
                self._cursor.executemany(_in_dialect(sql), rows)
            else:
                with self._cursor.copy(f"COPY {target} FROM STDIN".encode()) as copy:
                    for row in rows:
                        copy.write_row(row)

    def script(self, sql: str) -> None:
        with translated():
            self._cursor.execute(self.with_types(sql).encode())

    def tables(self) -> set[str]:
        return set(self.column("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"))

    def commit(self) -> None:
        with translated():
            # After an error that the caller swallowed, COMMIT succeeds and keeps nothing.
            if self._cursor.execute(b"COMMIT").statusmessage != "COMMIT":
                raise Rejected("the transaction had already failed")


@lru_cache(maxsize=512)
def _in_dialect(sql: str) -> bytes:
    return sql.replace("%", "%%").replace("?", "%s").encode()


@contextmanager
def translated() -> Generator[None]:
    try:
        yield
    except psycopg.errors.UniqueViolation as error:
        raise Duplicate(first_line(error)) from error
    except psycopg.errors.ProgramLimitExceeded as error:
        raise Rejected(first_line(error)) from error
    except (psycopg.OperationalError, psycopg.InterfaceError, psycopg.errors.ReadOnlySqlTransaction) as error:
        raise DatabaseUnavailable(first_line(error)) from error
    except psycopg.Error as error:
        # With no code it is libpq's own word that the connection is lost, and a commit may have landed.
        if type(error) is psycopg.DatabaseError and not error.sqlstate:
            raise DatabaseUnavailable(first_line(error)) from error
        raise Rejected(first_line(error)) from error


def first_line(error: Exception) -> str:
    return " ".join(str(error).strip().partition("\n")[0].split())

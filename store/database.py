"""The database interface, and opening a database by URL. SQL is written once, with `?` for parameters."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, TypeVar

from ..domain.alerts.server_faults import WriteFault
from ..domain.scopes import Scope

E = TypeVar("E", bound=Exception)
Row = tuple[Any, ...]
Clock = Callable[[], int]
"""Returns microseconds since 1970. Only tests pass a clock; otherwise the time comes from the database."""
DEFAULT_DATABASE = "sqlite:///onward.db"
Reclaimed = Literal["wholly", "but_fragments", "blocked", "left_to_vacuum"]
"""How far erased content is gone from the database's files."""
_QUERY_EFFORT = 6


class StoreError(Exception):
    pass


class BadDatabase(StoreError):
    """The database cannot be used as it is given. The message says what to do."""


class DatabaseUnavailable(StoreError):
    """Trying again later may work. A commit that was in progress may have succeeded."""

    def __init__(self, message: str, fault: WriteFault = WriteFault.UNREACHABLE) -> None:
        super().__init__(message)
        self.fault = fault


class Rejected(StoreError):
    """The database refused a statement, and the transaction will not commit."""


class Duplicate(Rejected):
    pass


class Translated(Generic[E]):
    """Its block raises a driver's errors as ours. A generator would cost as much as a small statement."""

    def __init__(self, theirs: type[E], ours: Callable[[E], StoreError]) -> None:
        self._theirs, self._ours = theirs, ours

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, self._theirs):
            raise self._ours(error) from error


class Connection(ABC):
    """One open transaction. `column = ANY(?)` takes a list on both databases."""

    dialect: ClassVar[Literal["postgres", "sqlite"]]
    types: ClassVar[dict[str, str]]
    """This dialect's column types for `{key}` (text compared bytewise), `{int}` and `{bytes}`, and its `{greatest}`."""

    def __init__(self, now: int) -> None:
        self.now = now
        """The start of the transaction, in microseconds since 1970. A writer reads it after taking the lock."""
        self.head: Row | None = None
        """The row of `onward_head` at that time, if it was read in the same round trip."""
        self.effort = 0
        """The work done so far. The unit is about what it takes to read or write one row."""
        self.write_fault: WriteFault | None = None
        """For a server's reader: why that server cannot write at present."""
        self.scope: Scope | None = None
        """For a server's reader: the tasks that its caller may see."""
        self.is_unpacked = False
        """It is a scratch copy of one archived task."""

    def run(self, sql: str, *parameters: object) -> None:
        self.changed(sql, *parameters)

    @abstractmethod
    def changed(self, sql: str, *parameters: object) -> int:
        """Run one statement, and count the rows that it changed."""

    @abstractmethod
    def _fetch(self, sql: str, parameters: Sequence[object]) -> list[Row]: ...

    @abstractmethod
    def insert(self, table: str, columns: Iterable[str], rows: Sequence[Row], on_conflict: str = "") -> None:
        """`on_conflict` is a whole ON CONFLICT clause. With it, no two of the rows may have one key."""

    @abstractmethod
    def script(self, sql: str) -> None:
        """Run several statements of DDL, with `types` filled in."""

    @abstractmethod
    def tables(self) -> set[str]: ...

    @abstractmethod
    def stored_bytes(self) -> int:
        """What Onward's tables and indexes take."""

    def rows(self, sql: str, *parameters: object) -> list[Row]:
        found = self._fetch(sql, parameters)
        self.effort += _QUERY_EFFORT + len(found)
        return found

    def row(self, sql: str, *parameters: object) -> Row | None:
        found = self.rows(sql, *parameters)
        return found[0] if found else None

    def value(self, sql: str, *parameters: object) -> Any:
        found = self.rows(sql, *parameters)
        return found[0][0] if found else None

    def column(self, sql: str, *parameters: object) -> list[Any]:
        return [row[0] for row in self.rows(sql, *parameters)]

    def with_types(self, sql: str) -> str:
        for name, column_type in self.types.items():
            sql = sql.replace(f"{{{name}}}", column_type)
        return sql


def replacing(key: str, columns: Iterable[str]) -> str:
    """An ON CONFLICT clause that replaces the existing row with the same key."""
    changes = ", ".join(f"{each} = excluded.{each}" for each in columns if each not in key.split(", "))
    return f"ON CONFLICT ({key}) DO UPDATE SET {changes}"


class Database(ABC):
    name: str
    """The database's location. It is safe to print, because it contains no password."""

    @abstractmethod
    def write(self, *, pipelined: bool = False) -> AbstractContextManager[Connection]:
        """A transaction that holds the log's lock. It is durable when the block ends.

        A `pipelined` one is faster, but a statement's error may be raised by a later statement."""

    @abstractmethod
    def read(self) -> AbstractContextManager[Connection]:
        """A consistent, read-only snapshot. It neither waits for writers nor delays them."""

    @abstractmethod
    def close(self) -> None: ...

    def hang_up(self) -> None:  # noqa: B027 - no call to SQLite waits without end
        """Make the transactions that are under way in other threads fail, even if the database does not answer."""

    def follow_primary(self) -> None:  # noqa: B027 - one file has no standby
        """From now on read only from the primary, as a server must. A command such as `export` may use a standby."""

    def why_slow(self) -> WriteFault:
        """Why a write is taking long."""
        return WriteFault.SLOW

    def reclaim(self, patience: float, rewrite: bool = False) -> Reclaimed:
        """Remove erased content from the database's own files, and wait so many seconds for its other users.

        With `rewrite` it may stop writers for a time that grows with what is stored."""
        return "left_to_vacuum"

    def notify(self) -> None:  # noqa: B027 - with one server there is nobody to tell
        """Tell other servers that the log has grown. The notice may be lost, so they also poll."""

    def listen(self, on_notice: Callable[[], None]) -> None:  # noqa: B027
        """Call `on_notice`, from another thread, when another server calls `notify`."""


class Where:
    """Builds the WHERE clause of a query with optional filters."""

    def __init__(self) -> None:
        self._conditions: list[str] = []
        self.parameters: list[object] = []

    def add(self, condition: str, *parameters: object) -> "Where":
        """Add a condition, unless one of its parameters is None."""
        if None not in parameters:
            self._conditions.append(condition)
            self.parameters.extend(parameters)
        return self

    def among(self, column: str, values: Iterable[object]) -> "Where":
        """Add a condition, unless there are no values."""
        listed = list(values)
        if len(listed) == 1:
            return self.add(f"{column} = ?", listed[0])
        return self.add(f"{column} = ANY(?)", listed or None)

    def __str__(self) -> str:
        return "WHERE " + " AND ".join(self._conditions) if self._conditions else ""


def open_database(url: str, clock: Clock | None = None, *, create: bool = True) -> Database:
    if url.startswith("sqlite:///"):
        from .sqlite import Sqlite, keep_private

        name = url.removeprefix("sqlite:///")
        if name in ("", ":memory:"):
            raise BadDatabase("Onward keeps what it acknowledges, so SQLite needs a file: sqlite:///onward.db")
        path = Path(name).expanduser().absolute()
        if not create and not path.exists():
            raise BadDatabase(f"There is no database at {path}. Name yours with --database.")
        if create:
            keep_private(path)
        return Sqlite(path, clock)
    if url.startswith(("postgresql://", "postgres://")) or ("=" in url and "://" not in url):
        from .postgres.database import Postgres

        return Postgres(url, clock)
    if "://" not in url and "@" not in url:  # Do not print a URL with an @, which may hold a password.
        raise BadDatabase(f"Write a SQLite database as a URL: sqlite:///{url}")
    raise BadDatabase("The database must be sqlite:///PATH or postgresql://USER:PASSWORD@HOST:PORT/NAME.")

"""A table of another system, wherever it is kept."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import NamedTuple, Self

from ...protocol.wire import RawJson

Cell = str | int | float | Decimal | bool | datetime | date | bytes | RawJson | None
"""Text is as it was written, but for the spellings of "nothing", which are None. A nested value is `RawJson`."""


class SourceError(Exception):
    """The source cannot be read as it is given. The message names the cause, and the option that helps."""


class Row(NamedTuple):
    number: int
    """Where its user would look for it: the line of a file, the row of a sheet, the place in a table."""
    cells: Sequence[Cell]


class Source(ABC):
    name: str
    """Fit to print: it holds no password."""
    columns: Sequence[str]
    unique_keys: Sequence[tuple[str, ...]] | None = None
    """The primary key first, then other unique constraints. None for a file, which has no constraints."""
    has_primary_key: bool | None = None
    estimated_rows: int | None = None
    notes: Sequence[str] = ()
    """What was passed over that is not a record, such as a title above the header."""

    @abstractmethod
    def rows(self) -> Iterator[Row]:
        """Streams every record. Each call begins again, and gives the same ones."""

    def close(self) -> None:  # noqa: B027
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

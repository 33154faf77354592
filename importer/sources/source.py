"""The interface of every table reader, and the conversions of its cells."""

import base64
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from typing import NamedTuple, Self

from ...domain.text import fold, storable
from ...protocol.wire import RawJson

Cell = str | int | float | Decimal | bool | datetime | date | bytes | RawJson | None
"""Text is as it was written, but for the spellings of "nothing", which are None. A nested value is `RawJson`."""

_NOT_A_WORD = re.compile(r"[\W_]+")
TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1", "1.0", "是"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0", "0.0", "否"), False),
}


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


def as_text(cell: Cell) -> str | None:
    """For ids and names: the number 7.0 is "7", and the text "007" stays. Space around it is dropped."""
    if isinstance(cell, str):
        return (cell if cell.isprintable() else storable(cell)).strip() or None
    match cell:
        case None:
            return None
        case bool():
            return "true" if cell else "false"
        case float() | Decimal() if math.isfinite(cell) and cell == int(cell):
            return str(int(Decimal(str(cell))))
        case date():
            return cell.isoformat()
        case bytes():
            with suppress(UnicodeDecodeError):
                if (text := cell.decode()).isprintable():
                    return text or None
            return f"\\x{cell.hex()}"
        case RawJson():
            return cell.text
        case _:
            return str(cell)


def as_json(cell: Cell) -> RawJson:
    """Text that holds a JSON object or list is that value. Bytes become `{"base64": …}`, and are never unpickled."""
    match cell:
        case str() if cell.lstrip().startswith(("{", "[")):
            with suppress(ValueError):
                return RawJson.parse(cell)
        case bytes():
            return RawJson.of({"base64": base64.b64encode(cell).decode()})
        case float() | Decimal():
            return RawJson(str(cell)) if Decimal(cell).is_finite() else RawJson.of(str(cell))
        case date():
            return RawJson.of(cell.isoformat())
        case _:
            pass
    return RawJson.of(cell)


def find_column(name: str, columns: Sequence[str]) -> int | None:
    """The index of the column with this exact name, or else with the same `column_form`."""
    if name in columns:
        return columns.index(name)
    return next((place for place, column in enumerate(columns) if column_form(column) == column_form(name)), None)


def column_form(name: str) -> str:
    """The form in which column names are compared: `Created At`, `createdAt` and `created_at` are one."""
    return _NOT_A_WORD.sub("", fold(name)) or name

"""A cell as text and as JSON."""

import base64
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from decimal import Decimal

from ...domain.text import fold, storable
from ...protocol.wire import RawJson
from .source import Cell

_NOT_A_WORD = re.compile(r"[\W_]+")
TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1", "1.0", "是"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0", "0.0", "否"), False),
}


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

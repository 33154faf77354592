"""Times as databases, spreadsheets and people write them."""

import re
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import lru_cache
from zoneinfo import ZoneInfo

from dateutil import parser

from .sources.source import Cell, SourceError

_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:|$)|\d{8}T")
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_YEAR_LAST = re.compile(r"\s*(\d\d?)([/.-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d.])(.*)", re.S)
_YEAR_FIRST = re.compile(r"(\d{4}) ?[/.年-] ?(\d\d?) ?[/.月-] ?(\d\d?)(?!\d) ?日?(.*)", re.S)
_OFFSET = re.compile(
    r"(:\d\d(?:[.,]\d+)?(?: ?[AP]M)?) ?(?:GMT|UTC)?([+-])(\d\d?):?(\d\d)?(?: \(.*\)| [A-Z]{3,5})?", re.I
)
_HALF_DAY = re.compile(r"(上午|下午) ?([\d:.]+)")
_LONGEST = 80
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPREADSHEET_EPOCH = datetime.fromisoformat("1899-12-30")
# dateutil fills missing parts from a default. If these two defaults give different results, a part is missing.
_DEFAULTS = (datetime.fromisoformat("2000-01-01"), datetime.fromisoformat("2004-03-02"))


class TimeReader:
    """Reads one column. Call `observe` on every cell first: one 25/12/2026 decides how 01/02/2026 is read."""

    def __init__(self, column: str, zone: ZoneInfo | None, day_first: bool | None) -> None:
        self.column = column
        self.zone = zone
        self.day_first = day_first
        self._proofs: dict[bool, str] = {}

    def observe(self, cell: Cell) -> None:
        if isinstance(cell, str) and (found := _YEAR_LAST.match(cell)):
            first, second = int(found[1]), int(found[3])
            if min(first, second) <= 12 < max(first, second) <= 31:
                self._proofs.setdefault(first > 12, cell)

    def read(self, cell: Cell) -> datetime | None:
        """Raises `ValueError` if the cell is not a time, and `SourceError` if the order of day and month is unknown."""
        try:
            at = self._read(cell)
        except (ValueError, ArithmeticError):
            raise ValueError(f"{str(cell)[:_LONGEST]!r} is not a time such as 2027-01-31T09:00:00+08:00") from None
        return at.replace(tzinfo=self.zone) if at and self.zone and at.tzinfo is None else at

    def _read(self, cell: Cell) -> datetime | None:
        match cell:
            case str():
                return self._from_text(cell.strip())
            case None | datetime():
                return cell
            case date():
                return datetime.combine(cell, datetime.min.time())
            case int() | float() | Decimal() if not isinstance(cell, bool):
                return _from_number(Decimal(str(cell)))
            case _:
                raise ValueError

    def _from_text(self, text: str) -> datetime | None:
        if not text or text.startswith("0000-00-00"):  # MySQL's value for "no time".
            return None
        if len(text) > _LONGEST:
            raise ValueError
        if _ISO.match(text):
            try:
                return datetime.fromisoformat(text)
            except ValueError:
                pass
        if _NUMBER.fullmatch(text):
            return _from_number(Decimal(text))
        text = " ".join(text.split())
        if found := _YEAR_FIRST.match(text):
            return _on_day(int(found[1]), int(found[2]), int(found[3]), found[4])
        if found := _YEAR_LAST.match(text):
            first, second, year = int(found[1]), int(found[3]), int(found[4])
            year += 0 if year > 99 else 2000 if year < 69 else 1900
            day, month = (first, second) if self._is_day_first(text, first, second, found[2]) else (second, first)
            return _on_day(year, month, day, found[5])
        if not re.search(r"[A-Za-z]{3}", text):
            raise ValueError
        at = _parse(text, _DEFAULTS[0])
        if at != _parse(text, _DEFAULTS[1]):
            raise ValueError
        return at

    def _is_day_first(self, text: str, first: int, second: int, separator: str) -> bool:
        if self.day_first is not None:
            return self.day_first
        if first == second or max(first, second) > 12 or min(first, second) == 0:
            return first > 12
        if len(self._proofs) == 1:
            return True in self._proofs
        if separator == "." and not self._proofs:  # No country writes the month first with dots.
            return True
        mixed = " The column has both {!r} and {!r}.".format(*self._proofs.values()) if self._proofs else ""
        raise SourceError(
            f"In column {self.column}, {text!r} could have the day or the month first.{mixed} "
            "Say which with --day-first or --month-first."
        )


def _from_number(number: Decimal) -> datetime | None:
    if number == 0:  # Used for "no time" in columns that cannot be null.
        return None
    if 20_000 < number < 80_000:  # A spreadsheet's count of days, from 1954 to 2119.
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86_400))
    if found := re.fullmatch(r"((?:19|20)\d{6})(\d{6})?", str(number)):
        return datetime.fromisoformat(f"{found[1]}T{found[2] or '00'}")
    for per_second in (1, 10**3, 10**6, 10**9):  # Unix time from 1973 to 2128: the ranges do not overlap.
        if 10**8 <= number / per_second < 5 * 10**9:
            return _EPOCH + timedelta(microseconds=int(number * 10**6 / per_second))
    raise ValueError


def _on_day(year: int, month: int, day: int, clock: str) -> datetime:
    at = _clock(clock.lstrip(" ,Tt"))
    return at.replace(year=year, month=month, day=day)


@lru_cache(maxsize=100_000)
def _clock(text: str) -> datetime:
    text = _HALF_DAY.sub(lambda found: f"{found[2]} {'AM' if found[1] == '上午' else 'PM'}", text)
    if text and not re.match(r"\d\d?(:\d| ?[AP]M)", text, re.I):
        raise ValueError
    return _parse(text, _DEFAULTS[0]) if text else _DEFAULTS[0]


def _parse(text: str, default: datetime) -> datetime:
    # dateutil follows POSIX, and reads GMT+8 as eight hours behind UTC. So parse the offset here.
    if found := _OFFSET.search(text):
        offset = timedelta(hours=int(found[3]), minutes=int(found[4] or 0))
        at = _parse(text[: found.end(1)] + text[found.end() :], default)
        return at.replace(tzinfo=timezone(-offset if found[2] == "-" else offset))
    return parser.parse(text, default=default, tzinfos=_named_zone)


def _named_zone(name: str | None, offset: int | None) -> tzinfo | None:
    if name and offset != 0:
        raise ValueError  # Abbreviations are ambiguous: CST is used in China, Cuba and the USA.
    return None if offset is None else timezone(timedelta(seconds=offset))

"""Normalises values, so that different spellings of one value compare as equal."""

import json
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date
from decimal import Decimal

from ..sources.source import TRUTHS, Cell, SourceError, as_text
from ..times import TimeReader

# Does not match 007, +8613800 or 12e3, which are usually codes, telephone numbers and hashes.
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+(?:[eE][0-9]{1,3})?)?(?:[eE][+-][0-9]{1,3})?|-?\.[0-9]+")
_DECIMAL_COMMA = re.compile(r"-?(?:\d+|\d{1,3}(?:[. \xa0\u202f]\d{3})+)(?:,\d+)?")
_GROUPED = re.compile(r"-?(?:\d+|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d+)?")
_UUID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_FULL_YEAR_OR_CLOCK = re.compile(r"\d{4}|\d:\d\d|/|\d-[A-Za-z]{3}-\d")
_SAMPLE = 200


class Normaliser:
    """Normalises one column. Call `observe` with all cells, then `settle` once, and then `form` for each cell."""

    def __init__(self, times: TimeReader) -> None:
        self.times = times
        self.is_time = False
        self.naive_example: str | None = None
        self.has_offsets = False
        self.may_be_flags = True
        self._flag_words: set[str] = set()
        self._sample: list[Cell] = []
        self._has_commas = False
        self._comma_styles = [_DECIMAL_COMMA, _GROUPED]
        self._ambiguity: SourceError | None = None

    def observe(self, cells: Sequence[Cell]) -> None:
        values = dict.fromkeys(cell for cell in cells if cell is not None)
        self._sample += list(values)[: _SAMPLE - len(self._sample)]
        texts = [cell for cell in values if isinstance(cell, str)]
        for text in texts:
            self.times.observe(text)
        if self.may_be_flags:
            self._flag_words.update(str(cell).strip().lower() for cell in values)
            self.may_be_flags = self._flag_words <= TRUTHS.keys()
        if self._comma_styles:
            self._comma_styles = [style for style in self._comma_styles if all(map(style.fullmatch, texts))]
            self._has_commas |= any("," in text for text in texts)

    def settle(self, other: "Normaliser") -> None:
        """Decide the column's type from both tables, such as whether 1793620800 is a time or "t" is true."""
        self.is_time = other.is_time = self._looks_like_times() | other._looks_like_times()
        if self._ambiguity and other._ambiguity:
            # Neither table shows the order of day and month. Both orders give the same result.
            self.times.day_first = other.times.day_first = True
        self.may_be_flags = other.may_be_flags = self.may_be_flags and other.may_be_flags
        # If both tables use commas in the same way, the values may be lists. Compare them as text.
        if (
            self._has_commas
            and other._has_commas
            and (self._comma_styles == other._comma_styles or not (self._comma_styles and other._comma_styles))
        ):
            self._comma_styles = other._comma_styles = []

    def _looks_like_times(self) -> bool:
        times = 0
        for cell in self._sample:
            if isinstance(cell, date):
                times += 1
            elif isinstance(cell, str) and _FULL_YEAR_OR_CLOCK.search(cell) and not _NUMBER.fullmatch(cell.lstrip("0")):
                try:
                    times += self.times.read(cell) is not None
                except SourceError as error:
                    self._ambiguity = error
                    times += 1
                except ValueError:
                    pass
        return times * 2 > len(self._sample)

    def form(self, cell: Cell) -> str | None:
        if self.is_time:
            try:
                return self._instant(cell)
            except (ValueError, OverflowError):
                pass
        if (text := as_text(cell)) is None:
            return None
        if self.may_be_flags:
            return "1" if TRUTHS.get(text.lower()) else "0"
        if self._has_commas and self._comma_styles:
            text = self._without_commas(text)
        return _form(text)

    def _instant(self, cell: Cell) -> str | None:
        if (at := self.times.read(cell)) is None:
            return None
        if at.tzinfo is None:
            self.naive_example = self.naive_example or str(cell)
            return at.isoformat()
        self.has_offsets = True
        return at.astimezone(UTC).isoformat()

    def _without_commas(self, text: str) -> str:
        if len(self._comma_styles) > 1:  # 1,234 is ambiguous, so it is compared as text.
            return text
        if self._comma_styles[0] is _GROUPED:
            return text.replace(",", "")
        return re.sub(r"[.\s]", "", text).replace(",", ".") if "," in text else text


def _form(text: str) -> str:
    if text.isdigit():
        return text
    if _NUMBER.fullmatch(text):
        return _number(text)
    if text[0] in "{[":
        with suppress(ValueError, ArithmeticError, RecursionError):
            return json.dumps(_EXACT.decode(text), sort_keys=True, default=_marked)
    if len(text) in (4, 5) and text.lower() in ("true", "false"):
        return "1" if len(text) == 4 else "0"
    if len(text) == 36 and _UUID.fullmatch(text):
        return text.lower()
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))


def _number(text: str) -> str:
    plain = f"{Decimal(text):f}"
    plain = plain.rstrip("0").rstrip(".") if "." in plain else plain
    return "0" if plain == "-0" else plain


def _marked(number: Decimal) -> dict[str, str]:
    """Encode a number in JSON without rounding, and so that 1 differs from "1"."""
    return {"\0number": _number(str(number)) if abs(number.adjusted()) < 1000 else str(number)}


_EXACT = json.JSONDecoder(parse_int=Decimal, parse_float=Decimal)

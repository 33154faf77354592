"""Reads each row of a source as a record of a task, and notes what cannot be read."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from json.encoder import encode_basestring
from shlex import quote
from typing import Any

import msgspec

from ..domain.task.events import FINAL
from ..domain.text import span
from ..protocol.wire import RawJson
from . import values
from .findings import Finding, Progress, counted, short
from .mapping import Layout
from .sources.grids import check_ids
from .sources.source import Cell, Row, Source, SourceError, as_bytes, as_json, as_plain, as_text, column_form
from .times import CLOCK_SKEW, TimeReader, TimeReaders, has_two_instants
from .unmapped import LOOKS_LIKE, fields_for, values_inside
from .vocabulary import TIMES, State

_WORDS_KEPT = 50
_MESSAGE = ("message", "消息")  # Such a column may hold what the task must send, and not what it reported.
_CLAIMED = frozenset(("running", "retrying", "in_doubt", "succeeded", "failed"))
_WHOLE_FLOAT = re.compile(r"-?(0|[1-9]\d*)\.0+")
_BROKEN_JSON = re.compile(r'"\s*(\[\{|[{\[]\s*(\\"|\'))')  # As it looks once it has been made a JSON string.
_CELERY_RETRY = re.compile(r"^celery\.exceptions\.Retry: Retry (?:in ([\d.]{1,9})s|at (\S+ [\d:.+-]+\d))", re.M)


class Record(msgspec.Struct, array_like=True, gc=False):
    number: int
    id: str
    cells: list[str]
    """Each cell as JSON text."""
    message: str | None
    payload: list[str]
    """The payload's cells and the result as JSON text, with stored JSON unpacked."""
    result: str
    state: State | None = None
    fields: dict[str, Any] = {}
    """The fields in `values.FIELDS` that are not empty."""
    stage_times: list[datetime | None] = []
    created_at: datetime | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    not_before: datetime | None = None
    zoneless: list[str] = []
    """The names of the times that had no zone, and were read as UTC."""
    unusable: bool = False

    @property
    def stages_done(self) -> int:
        return max((place + 1 for place, at in enumerate(self.stage_times) if at), default=0)

    @property
    def ran(self) -> bool:
        """Whether a worker ever claimed it. A cancelled or expired task may never have been claimed."""
        return self.started_at is not None or self.state in _CLAIMED or any(self.stage_times)


class RecordReader:
    def __init__(self, source: Source, layout: Layout, times: TimeReaders, now: datetime, to_import: bool) -> None:
        layout.check()
        self._source, self._layout, self._now, self._to_import = source, layout, now, to_import
        self._unmapped = [place for place in layout.unmapped if place not in layout.ignored]
        self._fields = [(name, layout.fields[name]) for name in values.FIELDS if name in layout.fields]
        self._times = [(name, layout.fields[name]) for name in TIMES if name in layout.fields]
        places = set(self._unmapped).union(*dict(self._times).values(), *layout.stages.values())
        self._time_readers = {place: times(source, layout.columns[place]) for place in places}
        self._float_columns = {place for name in ("id", "status", "priority") for place in layout.fields.get(name, ())}
        """Columns in which every whole number was saved as a float, such as 7.0."""
        self._status_of = lru_cache(1024)(partial(layout.mapping.status_of, system=layout.system))
        self.faults: dict[str, Finding] = {}
        self.rows = 0
        self.words: dict[str, str] = {}
        """The status that each word in the source was mapped to."""

    def read(self, progress: Progress) -> Iterator[Record]:
        """Yield a record for each row that has an id. Problems are collected in `faults`."""
        rows = counted(self._source.rows(), progress, "surveying", self._source.estimated_rows)
        # Some things need a whole column: the order of day and month, and whether 7.0 means 7.
        for _, cells in check_ids(self._source, rows, self._layout.fields["id"]):
            self.rows += 1
            for place, reader in self._time_readers.items():
                reader.observe(cells[place])
            self._float_columns = {at for at in self._float_columns if _WHOLE_FLOAT.fullmatch(str(cells[at] or "0.0"))}
        yield from filter(None, map(self._record, counted(self._source.rows(), progress, "reading", self.rows)))

    def _record(self, row: Row) -> Record | None:
        fields, column_of, cells = self._layout.fields, self._layout.column_of, list(row.cells)
        for place in self._float_columns:
            if isinstance(cell := cells[place], str):
                cells[place] = cell.partition(".")[0]
        message = _joined(cells, fields.get("message", ()), "")
        texts = list(map(_json_text, cells))
        payload = [self._unpacked(cells[place]) or texts[place] for place in fields.get("payload", ())]
        result = next((self._unpacked(cells[place]) or texts[place] for place in fields.get("result", ())), "null")
        record = Record(row.number, task_id := _joined(cells, fields["id"], "|") or "", texts, message, payload, result)
        if not task_id:
            fix = "Fill it in, or choose other columns with --map id=COLUMN."
            self._fault(record, "no_id", "Rows with no id", f"{column_of('id')} is empty", fix)
            return None
        try:
            values.key(task_id)
        except ValueError as error:
            self._unusable(record, "id", column_of("id"), task_id, error)
        self._read_state(record, cells)
        for name, places in self._fields:
            if text := _joined(row.cells if name == "priority" else cells, places, "."):
                try:
                    if (value := values.FIELDS[name](text)) is not None:
                        record.fields[name] = value
                except ValueError as error:
                    self._unusable(record, name, column_of(name), text, error)
        for name, places in self._times:
            setattr(record, name, self._time(record, name, places, cells))
        for name, places in self._layout.stages.items():
            record.stage_times.append(self._time(record, name, places, cells))
        if record.state in FINAL:
            self._check_ending(record)
        elif record.state:
            self._read_retry(record)
            self._check_unmapped(record, cells)
            if "keeps_old_times" in self._layout.system.traits:
                record.finished_at = None
        return record

    def _read_retry(self, record: Record) -> None:
        """Celery keeps the time of a retry only in its traceback."""
        if record.state == "retrying" and record.finished_at and (found := _CELERY_RETRY.search(record.message or "")):
            # Its SQLAlchemy backend may date a retry in UTC, and all else in local time. Take the later reading.
            zone = self._time_readers[self._layout.fields["finished_at"][0]].zone
            as_utc = record.finished_at.astimezone(zone or UTC).replace(tzinfo=UTC)
            since = max(record.finished_at, as_utc) if self._layout.system.name == "Celery" else record.finished_at
            with suppress(ValueError):
                due = datetime.fromisoformat(found[2]) if found[2] else since + timedelta(seconds=float(found[1]))
                record.not_before = due.astimezone(UTC)

    def _unpacked(self, cell: Cell) -> str | None:
        """The JSON that the cell holds as bytes, or in some systems as text. Nothing else is ever decoded."""
        encoded = "encoded" in self._layout.system.traits
        data = as_bytes(cell) if encoded or not isinstance(cell, str) or cell.startswith("\\x") else None
        with suppress(ValueError):
            if data is not None or (encoded and isinstance(cell, str)):
                return RawJson.parse(str(cell) if data is None else data.decode()).text
        return as_json(data).text if encoded and data else None

    def _check_ending(self, record: Record) -> None:
        ended = max(filter(None, (record.finished_at, record.started_at, *record.stage_times)), default=self._now)
        if self._to_import and ended - self._now > CLOCK_SKEW:
            fix = "The time zone is probably wrong. Give --timezone the zone in which the old system wrote its times."
            detail = f"it would end {span((ended - self._now).total_seconds())} from now"
            self._fault(record, "ends_in_future", "Finished tasks that would end in the future", detail, fix)

    def _check_unmapped(self, record: Record, cells: Sequence[Cell]) -> None:
        layout = self._layout
        is_fresh = not (record.ran or "keeps_old_times" in layout.system.traits)
        # Without a payload column, the unmapped columns become the payload.
        matters = {"payload": "payload" in layout.fields, "not_before": True, "started_at": is_fresh, "": True}
        for place in self._unmapped:
            column, text = layout.columns[place], as_plain(cells[place]) or ""
            found = [each for each in fields_for(text, self._time_readers[place], self._now) if matters[each]]
            if "payload" not in found and self._holds_a_time(record, place, cells[place], is_fresh):
                continue
            for field in found[:1]:
                use = quote(f"{field}={layout.named((*layout.fields.get(field, ()), place))}")
                fix = f"Use it with --map {use}." if field else "Remove or correct the rows that must not run yet."
                fix += f" If it has no effect, add --ignore {quote(column)}."
                message = f"Unfinished rows whose {column} looks like {LOOKS_LIKE[field]}"
                self._fault(record, "unmapped_value", message, f"{column} is {short(text)}", fix)
        is_guess = "message" not in layout.mapping.columns and column_form(layout.column_of("message")) in _MESSAGE
        if is_fresh and record.message and is_guess:
            fix = "If it is an argument, add --map message= to free the column. If not, add --map message=message."
            self._fault(record, "unmapped_value", "Rows with a message that have not run", short(record.message), fix)
        for place, text in zip(layout.fields.get("payload", ()), record.payload, strict=True):
            if _BROKEN_JSON.match(text) and place not in layout.ignored and not layout.system.name:
                fix = f"Correct them. If they are meant as text, add --ignore {quote(layout.columns[place])}."
                self._fault(record, "unusable_payload", "Unfinished rows with broken JSON", short(text), fix)

    def _holds_a_time(self, record: Record, place: int, cell: Cell, is_fresh: bool) -> bool:
        """A time inside a JSON value is judged like one in a column that has the name of its key."""
        column, reader = self._layout.columns[place], self._time_readers[place]
        inside = list(values_inside(self._unpacked(cell) or as_plain(cell) or "", column))
        with suppress(ValueError, SourceError):
            if not inside or reader.read(cell):  # A value such as {"$date": …} can be mapped as it is.
                return False
        for key, value in inside:
            for field in fields_for(value, TimeReader(key, reader.zone, None), self._now):
                if field == "not_before" or (field == "started_at" and is_fresh):
                    fix = f"Copy it to a column of its own, and use that with --map {field}=COLUMN."
                    fix += f" Then, or if it has no effect, add --ignore {quote(column)}."
                    message = f"Unfinished rows whose {column} holds {LOOKS_LIKE[field]}"
                    self._fault(record, "unmapped_value", message, f"{short(key)} is {short(value)}", fix)
                    return True
        return False

    def _read_state(self, record: Record, cells: Sequence[Cell]) -> None:
        word = _joined(cells, self._layout.fields.get("status", ()), "|") or ""
        record.state = self._status_of(word)
        if record.state is None:
            fix = "Say what each means with --status THEIRS=OURS, or --default status=OURS for an empty one."
            detail = f"{self._layout.column_of('status')} is {short(word)!r}" if word else "it is empty"
            hint = f"{fix} {self._layout.system.hint}".strip()
            finding = self._fault(record, "unknown_status", "Rows with an unknown status", detail, hint)
            unknown: list[str] = finding.evidence.setdefault("statuses", [])
            if len(unknown) < _WORDS_KEPT and short(word) not in unknown:
                unknown.append(short(word))
        elif len(self.words) < _WORDS_KEPT:
            self.words[word] = record.state

    def _time(self, record: Record, name: str, places: Sequence[int], cells: Sequence[Cell]) -> datetime | None:
        """The first of these columns that is not empty. Of due times the latest counts, so that nothing runs early."""
        times = filter(None, (self._instant(record, name, place, cells[place]) for place in places))
        return max(times, default=None) if name == "not_before" else next(times, None)

    def _instant(self, record: Record, name: str, place: int, cell: Cell) -> datetime | None:
        column = self._layout.columns[place]
        try:
            at = self._time_readers[place].read(cell)
            if not at or (column_form(column) == "runafter" and f"{at:%F}" in ("9999-01-01", "9998-12-31")):
                return None  # django-tasks writes the start of 9999 in UTC for "no delay".
            if name == "not_before" and record.state not in FINAL and has_two_instants(at):
                raise ValueError(f"the clocks changed at {at:%F %R}, so write it with its offset")
            if not 1900 < at.year < 9000:
                raise ValueError(f"{at} does not lie between the years 1900 and 9000")
        except ValueError as error:
            return self._unusable(record, name, column, as_text(cell) or "", error, "time")
        if at.tzinfo:
            # In an hour that was repeated, take the second turn if the first would be out of order.
            if has_two_instants(at) and name != "not_before":
                earlier = filter(None, (record.created_at, record.started_at, *record.stage_times))
                at = at.replace(fold=int(any(at.astimezone(UTC) < each for each in earlier)))
            return at.astimezone(UTC)
        if self._to_import:
            raise SourceError(
                f"Row {record.number}: {column} is {at}, which has no time zone. Add --timezone with the zone in "
                "which the old system wrote it. To find that zone, look at a task whose time you know."
            )
        record.zoneless.append(name)
        return at.replace(tzinfo=UTC)

    def _unusable(self, record: Record, name: str, column: str, text: str, error: ValueError, what: str = "") -> None:
        option = f"--{'map' if name in self._layout.fields else 'stage'} {name}="
        fix = f"Correct them, or choose another column with {option}COLUMN"
        fix += f", or none with {option}." if name not in ("id", "not_before") and name in self._layout.fields else "."
        detail, what = str(error) if what else f"{short(text)!r} {error}", what or name
        self._fault(record, f"unusable_{what}", f"Rows with an unusable {what} in {column}", detail, fix)

    def _fault(self, record: Record, code: str, message: str, detail: str, fix: str) -> Finding:
        record.unusable = True
        finding = self.faults.setdefault(message, Finding(code, message, fix=fix))
        finding.add([record.number], record.id or None, detail)
        return finding


def _json_text(cell: Cell) -> str:
    # Fast paths: this runs for every cell, and most are empty or plain words.
    if cell is None:
        return "null"
    if type(cell) is str and cell[:1].isalnum() and cell.isprintable():
        return encode_basestring(cell)
    return as_json(cell).text


def _joined(cells: Sequence[Cell], places: Sequence[int], between: str) -> str | None:
    if len(places) == 1:
        return as_plain(cells[places[0]])
    parts = [as_plain(cells[place]) or "" for place in places]
    if between == "|":  # Escape the separator, so that different keys give different ids.
        parts = [part.replace("\\", "\\\\").replace("|", "\\|") for part in parts]
    return between.join(parts) if any(parts) else None

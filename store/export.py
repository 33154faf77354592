"""The export format: JSON Lines, described in `docs/backup.md`."""

import json
from base64 import b64decode
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import msgspec

from . import integrity, log, schema
from .database import BadDatabase, Connection, Row, StoreError
from .integrity import Chain, Damage
from .log import Head, Record
from .tables.output import ATTACHED, Attached
from .times import instant

MAX_LINE_BYTES = 32 * 1024 * 1024
_BINARY = ("content_hash", "salt", "digest")
_RECORD_TYPES = tuple[int, int, int, int, str, str, str, str, bytes | None, str | None, bytes | None, bytes]
_ROWS_AT_ONCE = 16
"""The page size for attached tables, whose rows may be large."""


class BadArchive(StoreError):
    pass


def write(db: Connection, out: BinaryIO, advance: Callable[[int], None]) -> list[Damage]:
    """Export the log unchanged, and return any damage found in it."""

    def line(document: object) -> None:
        out.write(msgspec.json.encode(document) + b"\n")

    head, chain, damage = log.read_head(db), Chain(), list[Damage]()
    line({"onward_export": schema.stored_format(db), "exported_at": instant(db.now), "events": head.position})
    for records in integrity.slices(db):
        for record in records:
            damage += chain.follow(record)
            line({name: _hex(getattr(record, name)) for name in Record._fields})
        advance(chain.position)
    rows = 0
    for table in ATTACHED:
        for row in _rows_of(db, table):
            line({"table": table.name, **dict(zip(table.columns, row, strict=True))})  # Bytes become base64.
            rows += 1
    line({"end": True, "position": head.position, "digest": head.digest.hex(), "at": head.at, "rows": rows})
    return [*damage, *chain.end(head)]


def read(db: Connection, source: BinaryIO, advance: Callable[[int], None]) -> list[Damage]:
    """Load an export into empty tables, and return any damage found in its hash chain."""
    lines = _documents(source)
    _check_header(next((document for _, _, document in lines), dict[str, Any]()))
    tables = {table.name: table for table in ATTACHED}
    chain, damage, waiting = Chain(), list[Damage](), list[Record]()
    rows = held = done = 0
    for number, size, document in lines:
        try:
            if "end" in document:
                head = Head(int(document["position"]), bytes.fromhex(document["digest"]), int(document["at"]), 0)
                if rows != document["rows"] or next(lines, None):
                    raise ValueError("lines were added to the export, or taken from it")
                log.insert(db, waiting)
                log.write_head(db, head)
                return [*damage, *chain.end(head)]
            if "table" in document:
                table = tables[document["table"]]
                db.insert(table.name, table.columns, [_row(table, document)])
                rows += 1
            else:
                waiting.append(_record(document, chain.position))
                damage += chain.follow(waiting[-1])
        except (ValueError, TypeError, KeyError, msgspec.ValidationError) as error:
            problem = f"it has no usable {error}" if isinstance(error, KeyError) else error
            raise BadArchive(f"Line {number:,} of the export is wrong: {problem}. Nothing was restored.") from None
        held, done = held + size, done + size
        if held >= log.PAGE_BYTES // 4:
            log.insert(db, waiting)
            waiting, held = [], 0
            advance(done)
    raise BadArchive("The export has no last line, so it was cut short. Nothing was restored; copy it again.")


def _documents(source: BinaryIO) -> Iterator[tuple[int, int, dict[str, Any]]]:
    number = 0
    while line := source.readline(MAX_LINE_BYTES):
        number += 1
        if not line.strip():
            continue
        try:
            yield number, len(line), msgspec.convert(json.loads(line), dict[str, Any])
        except (ValueError, RecursionError, msgspec.ValidationError):
            raise BadArchive(
                f"Line {number:,} is not a JSON object in UTF-8, so the file is not an export as `onward export` "
                "wrote it. Nothing was restored."
            ) from None


def _check_header(header: dict[str, Any]) -> None:
    found = header.get("onward_export")
    if not isinstance(found, int):
        raise BadArchive("The file does not begin as an export does. Give one that `onward export` wrote.")
    try:
        schema.refuse_newer(found, "The export")
    except BadDatabase as error:
        raise BadArchive(str(error)) from None


def _record(document: dict[str, Any], after: int) -> Record:
    binary = {name: None if document[name] is None else bytes.fromhex(document[name]) for name in _BINARY}
    record = Record._make(msgspec.convert([binary.get(name, document[name]) for name in Record._fields], _RECORD_TYPES))
    if record.position <= after:
        raise ValueError(f"position {record.position} is repeated or out of order")
    return record


def _row(table: Attached, document: dict[str, Any]) -> Row:
    return tuple(
        b64decode(document[name], validate=True) if name == "bytes" else document[name] for name in table.columns
    )


def _rows_of(db: Connection, table: Attached) -> Iterator[Row]:
    key = ", ".join(table.columns[: table.key_length])
    select, order = f"SELECT {', '.join(table.columns)} FROM {table.name}", f"ORDER BY {key} LIMIT {_ROWS_AT_ONCE}"
    rows = db.rows(f"{select} {order}")
    while rows:
        yield from rows
        last = rows[-1][: table.key_length]
        rows = db.rows(f"{select} WHERE ({key}) > ({', '.join('?' * len(last))}) {order}", *last)


def _hex(value: object) -> object:
    return value.hex() if isinstance(value, bytes) else value

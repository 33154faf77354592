"""Brings the rows of each id together on disk, so that memory does not grow with the source."""

import sqlite3
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import groupby
from operator import attrgetter

import msgspec

from .findings import Progress
from .records import Record
from .sources.source import SourceError

_CACHE_KIB = 48_000


@contextmanager
def scratch_database() -> Generator[sqlite3.Connection]:
    # With no name, SQLite makes a private file that does not outlive the process, however that ends.
    with closing(sqlite3.connect("")) as scratch:
        scratch.executescript(
            f"PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA temp_store=FILE; PRAGMA cache_size=-{_CACHE_KIB}"
        )
        try:
            yield scratch
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                raise
            raise SourceError(f"Cannot write a temporary file: {error}. Set TMPDIR to a folder with room.") from None


class Groups:
    def __init__(self, scratch: sqlite3.Connection, records: Iterable[Record]) -> None:
        self._db = scratch
        encode = msgspec.msgpack.Encoder().encode
        scratch.execute("CREATE TABLE records (id TEXT NOT NULL, record BLOB NOT NULL)")
        scratch.executemany("INSERT INTO records VALUES (?, ?)", ((each.id, encode(each)) for each in records))
        scratch.execute("CREATE INDEX records_by_id ON records (id)")
        (self._rows,) = scratch.execute("SELECT count(*) FROM records").fetchone()

    def each(self, step: str, progress: Progress) -> Iterator[list[Record]]:
        """The records of one id at a time, in the order in which the source first has them."""
        found = self._db.execute(
            """SELECT same.record FROM records AS first CROSS JOIN records AS same ON same.id = first.id
               WHERE first.rowid = (SELECT min(rowid) FROM records WHERE id = first.id)
               ORDER BY first.rowid, same.rowid"""
        )
        decode, done = msgspec.msgpack.Decoder(Record).decode, 0
        for number, (_, records) in enumerate(groupby((decode(blob) for (blob,) in found), attrgetter("id"))):
            group = list(records)
            done += len(group)
            if number % 2000 == 0:
                progress(step, done, self._rows)
            yield group

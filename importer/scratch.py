"""Room on disk for grouping more rows than memory should hold."""

import sqlite3
from collections.abc import Generator
from contextlib import closing, contextmanager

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

"""What the commands that work straight on the database share."""

import getpass
import logging
from collections.abc import Generator
from contextlib import closing, contextmanager, suppress

from ...domain.text import storable
from ...store import schema
from ...store.database import Database, open_database


@contextmanager
def opened(url: str) -> Generator[Database]:
    """A database that has a log of the current format."""
    logging.getLogger("psycopg.pool").setLevel(logging.ERROR)
    with closing(open_database(url, create=False)) as database:
        with database.read() as db:
            schema.require_current(db)
        yield database


def log_length(database: Database) -> int:
    from ...store.log import read_head

    with database.read() as db:
        return read_head(db).position


def local_actor() -> str:
    """No token is involved, so the history names the system's user."""
    user = "unknown"
    with suppress(OSError, KeyError):
        user = getpass.getuser()
    return storable(f"local/{user}")  # No token's name has a slash.

"""From a URL to a database."""

from pathlib import Path

from .database import BadDatabase, Clock, Database

DEFAULT_DATABASE = "sqlite:///onward.db"


def open_database(url: str, clock: Clock | None = None, *, create: bool = True) -> Database:
    if url.startswith("sqlite:///"):
        from .sqlite import Sqlite

        name = url.removeprefix("sqlite:///")
        if name in ("", ":memory:"):
            raise BadDatabase("Onward keeps what it acknowledges, so SQLite needs a file: sqlite:///onward.db")
        path = Path(name).expanduser().absolute()
        if not create and not path.exists():
            raise BadDatabase(f"There is no database at {path}. Name yours with --database.")
        return Sqlite(path, clock)
    if url.startswith(("postgresql://", "postgres://")) or ("=" in url and "://" not in url):
        from .postgres.database import Postgres

        return Postgres(url, clock)
    if "://" not in url and "@" not in url:  # With an @ it may hold a password, and is not repeated.
        raise BadDatabase(f"Write a SQLite database as a URL: sqlite:///{url}")
    raise BadDatabase("The database must be sqlite:///PATH or postgresql://USER:PASSWORD@HOST:PORT/NAME.")

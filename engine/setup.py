"""Readies a database for a server, and moves it to a newer format."""

from collections.abc import Callable
from hashlib import sha256
from importlib.resources.abc import Traversable

from ..projections.projector import TABLES, create_views
from ..store import integrity, log, schema
from ..store.database import BadDatabase, Connection, Database, StoreError
from .maintenance.rebuild import rebuild


def prepare(database: Database) -> None:
    try:
        with database.write() as db:
            set_up(db)
    except BadDatabase:
        raise
    except StoreError as error:
        raise BadDatabase(f"Cannot set up Onward's tables in {database.name}: {error}.") from error


def set_up(db: Connection) -> None:
    """An empty database gets the latest format. Any other must have it already."""
    if schema.stored_format(db) == 0:
        schema.migrate(db)
        create_views(db)
        log.write_head(db, log.read_head(db)._replace(views_broken=0))
    schema.require_current(db)


def migrate(
    database: Database, advance: Callable[[int], None] = lambda _: None, source: Traversable = schema.MIGRATIONS
) -> tuple[int, int]:
    """Returns the format before and after. It commits only if nothing that was stored has changed."""
    with database.write() as db:
        found = schema.stored_format(db)
        schema.refuse_newer(found, "The database", source)
        if found == 0:
            set_up(db)
        elif found < schema.latest_format(source):
            before = _fingerprint(db, advance)
            schema.migrate(db, source)
            after = _fingerprint(db, advance)
            if changed := [
                f"{name} ({value} before, {after.get(name)} after)"
                for name, value in before.items()
                if after.get(name) != value
            ]:
                raise BadDatabase(f"The migration was rolled back, since it changed {', '.join(changed)}. Report this.")
            if missing := integrity.missing_guards(db):
                raise BadDatabase(f"The migration was rolled back, since the log's guard {missing[0]} is not in place.")
        reached = schema.stored_format(db)
    if 0 < found < reached:
        rebuild(database, advance)  # If this is cut short, the first server does it.
    return found, reached


def _fingerprint(db: Connection, advance: Callable[[int], None]) -> dict[str, object]:
    every_byte = sha256()
    for records in integrity.slices(db):
        every_byte.update(repr(records).encode())
        advance(records[-1].position)
    remade = {table.name for table in TABLES} | {"onward_migrations"}
    tables = sorted(name for name in db.tables() - remade if name.startswith("onward_") and "__" not in name)
    head = db.value("SELECT digest FROM onward_head") or b""
    counts = {f"the rows of {name}": db.value(f"SELECT count(*) FROM {name}") for name in tables}
    return {**counts, "the events": every_byte.hexdigest()[:12], "the head": head.hex()[:12]}

"""Readies a database for a server."""

from ..projections.projecting import create_views
from ..store import schema
from ..store.database import BadDatabase, Database, StoreError


def prepare(database: Database) -> None:
    try:
        with database.write() as db:
            is_new = schema.stored_format(db) == 0
            schema.migrate(db)
            if is_new:
                create_views(db)
    except BadDatabase:
        raise
    except StoreError as error:
        raise BadDatabase(f"Cannot set up Onward's tables in {database.name}: {error}.") from error

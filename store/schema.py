"""Numbered migrations. Format N is the files `migrations/NNNN_*.sql`, in the order of their names;
one that ends in `.sqlite.sql` or `.postgres.sql` is for that database alone."""

from importlib.resources import files
from importlib.resources.abc import Traversable

from .database import BadDatabase, Connection

MIGRATIONS = files("onward.store") / "migrations"


def latest_format(source: Traversable = MIGRATIONS) -> int:
    return max(int(file.name[:4]) for file in source.iterdir())


def stored_format(db: Connection) -> int:
    if "onward_migrations" not in db.tables():
        return 0
    return db.value("SELECT max(format) FROM onward_migrations") or 0


def refuse_newer(found: int, what: str, source: Traversable = MIGRATIONS) -> None:
    if found > (latest := latest_format(source)):
        raise BadDatabase(f"{what} has format {found}, and this release reads up to {latest}. Upgrade Onward.")


def require_current(db: Connection) -> None:
    found = stored_format(db)
    refuse_newer(found, "The database")
    if found == 0:
        raise BadDatabase("That database holds no Onward log. Name the right one with --database.")
    if found < latest_format():
        raise BadDatabase(f"The database has the older format {found}. Stop its servers, and run `onward migrate`.")


def migrate(db: Connection, source: Traversable = MIGRATIONS) -> None:
    """Bring the tables to the latest format, within the caller's transaction."""
    found = stored_format(db)
    refuse_newer(found, "The database", source)
    if found == 0:
        db.script("CREATE TABLE onward_migrations (format INTEGER PRIMARY KEY, applied_at {int} NOT NULL);")
    for number in range(found + 1, latest_format(source) + 1):
        for file in _files(source, db.dialect):
            if file.name.startswith(f"{number:04}_"):
                db.script(file.read_text(encoding="utf-8"))
        db.run("INSERT INTO onward_migrations (format, applied_at) VALUES (?, ?)", number, db.now)


def guards_script(dialect: str) -> str:
    return [file for file in _files(MIGRATIONS, dialect) if "_guards." in file.name][-1].read_text(encoding="utf-8")


def _files(source: Traversable, dialect: str) -> list[Traversable]:
    ordered = sorted(source.iterdir(), key=lambda file: file.name)
    return [file for file in ordered if file.name.split(".")[1] in ("sql", dialect)]

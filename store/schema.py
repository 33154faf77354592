"""Numbered migrations. Format N is the files `migrations/NNNN_*.sql`, in the order of their names;
one that ends in `.sqlite.sql` or `.postgres.sql` is for that database alone."""

from importlib.resources import files

from .database import BadDatabase, Connection

FORMAT = 1


def stored_format(db: Connection) -> int:
    if "onward_migrations" not in db.tables():
        return 0
    return db.value("SELECT max(format) FROM onward_migrations") or 0


def migrate(db: Connection) -> None:
    """Bring the tables to `FORMAT`, within the caller's transaction."""
    found = stored_format(db)
    if found > FORMAT:
        raise BadDatabase(
            f"The database has format {found}, and this release of Onward reads up to {FORMAT}. Upgrade Onward."
        )
    if found == 0:
        db.script("CREATE TABLE onward_migrations (format INTEGER PRIMARY KEY, applied_at {int} NOT NULL);")
    for number in range(found + 1, FORMAT + 1):
        for script in _scripts(number, db.dialect):
            db.script(script)
        db.run("INSERT INTO onward_migrations (format, applied_at) VALUES (?, ?)", number, db.now)


def _scripts(number: int, dialect: str) -> list[str]:
    folder = files("onward.store") / "migrations"
    return [
        file.read_text(encoding="utf-8")
        for file in sorted(folder.iterdir(), key=lambda each: each.name)
        if file.name.startswith(f"{number:04}_") and file.name.split(".")[1] in ("sql", dialect)
    ]

"""The files of attempts, stored in chunks. A file is visible only after its `sha256` is set."""

from typing import NamedTuple

from ..database import Connection, Where

CHUNK_BYTES = 512 * 1024
IDLE_LIMIT = 3600 * 1_000_000
"""An unfinished upload that gets no chunk for this long is abandoned, and cannot be resumed."""

_SWEPT_AT_ONCE = 8
_ONE = "task_id = ? AND upload = ?"


class Stored(NamedTuple):
    upload: str
    attempt: int
    name: str
    size: int
    sha256: str
    at: int


_FINISHED = f"SELECT {', '.join(Stored._fields)} FROM onward_artifacts"


def find(db: Connection, task_id: str, attempt: int, name: str) -> Stored | None:
    sql = f"{_FINISHED} WHERE task_id = ? AND attempt = ? AND name = ? AND sha256 IS NOT NULL"
    row = db.row(sql, task_id, attempt, name)
    return Stored._make(row) if row else None


def page(db: Connection, task_id: str, attempt: int | None, after: tuple[int, str], limit: int) -> list[Stored]:
    where = Where().add("task_id = ?", task_id).add("attempt = ?", attempt).add("(attempt, name) > (?, ?)", *after)
    sql = f"{_FINISHED} {where} AND sha256 IS NOT NULL ORDER BY attempt, name LIMIT ?"
    return list(map(Stored._make, db.rows(sql, *where.parameters, limit)))


def chunk(db: Connection, task_id: str, upload: str, position: int) -> bytes | None:
    return db.value(
        f"SELECT bytes FROM onward_artifact_chunks WHERE {_ONE} AND position = ?", task_id, upload, position
    )


def usage_beside(db: Connection, task_id: str, attempt: int, name: str) -> tuple[int, int]:
    """The number and total size of the attempt's other files, including uploads in progress."""
    sql = """SELECT count(*), coalesce(sum(size), 0) FROM onward_artifacts
             WHERE task_id = ? AND attempt = ? AND name <> ? AND (sha256 IS NOT NULL OR at > ?)"""
    [(files, size)] = db.rows(sql, task_id, attempt, name, db.now - IDLE_LIMIT)
    return files, int(size)


def begin(db: Connection, task_id: str, upload: str, attempt: int, name: str, size: int) -> None:
    """Start an upload, and abandon any unfinished upload of the same name."""
    sql = "UPDATE onward_artifacts SET at = 0 WHERE task_id = ? AND attempt = ? AND name = ? AND sha256 IS NULL"
    db.run(sql, task_id, attempt, name)
    sql = "INSERT INTO onward_artifacts (task_id, upload, attempt, name, size, at) VALUES (?, ?, ?, ?, ?, ?)"
    db.run(sql, task_id, upload, attempt, name, size, db.now)


def append(db: Connection, task_id: str, upload: str, position: int, data: bytes, sha256: str | None) -> bool:
    """Store a chunk. Pass `sha256` with the last one. Returns False if the upload was abandoned."""
    sql = f"UPDATE onward_artifacts SET at = ?, sha256 = ? WHERE {_ONE} AND sha256 IS NULL AND at > ?"
    if not db.changed(sql, db.now, sha256, task_id, upload, db.now - IDLE_LIMIT):
        return False
    sql = "INSERT INTO onward_artifact_chunks (task_id, upload, position, bytes) VALUES (?, ?, ?, ?)"
    db.run(sql, task_id, upload, position, data)
    return True


def abandon(db: Connection, task_id: str, upload: str) -> None:
    db.run(f"UPDATE onward_artifacts SET at = 0 WHERE {_ONE} AND sha256 IS NULL", task_id, upload)


def first_abandoned(db: Connection) -> tuple[str, str] | None:
    sql = "SELECT task_id, upload FROM onward_artifacts WHERE sha256 IS NULL AND at <= ? LIMIT 1"
    return db.row(sql, db.now - IDLE_LIMIT)


def sweep(db: Connection) -> None:
    """Delete a few chunks of one abandoned upload. Small steps keep the writer free for other work."""
    if key := first_abandoned(db):
        abandon(db, *key)  # Mark it, so that it cannot resume if the clock is set back.
        last = db.value(f"SELECT max(position) FROM onward_artifact_chunks WHERE {_ONE}", *key) or 0
        db.run(f"DELETE FROM onward_artifact_chunks WHERE {_ONE} AND position > ?", *key, last - _SWEPT_AT_ONCE)
        if last < _SWEPT_AT_ONCE:
            db.run(f"DELETE FROM onward_artifacts WHERE {_ONE}", *key)

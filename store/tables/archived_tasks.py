"""`onward_archived_tasks`: what stays of each archived task, so that its id stays taken."""

import json
from collections.abc import Collection, Iterable, Sequence
from hashlib import sha256

import msgspec

from ...domain.scopes import Placement
from ...domain.task.archived import ArchivedTask
from ...domain.task.policy import Defaults
from ..database import Connection, Row
from ..times import instant, micros

NAME = "onward_archived_tasks"
COLUMNS = (
    *("id", "archive", "version", "status", "created_at", "finished_at", "queue", "group_name", "kind", "stage_kinds"),
    *("submitted_by", "resubmits", "successor", "followed", "format_1_defaults", "fingerprint"),
)
_SELECT = f"SELECT {', '.join(COLUMNS)} FROM {NAME}"


def to_row(task: ArchivedTask) -> Row:
    queue, group, kind, stage_kinds, _ = task.placement
    return (
        *(task.id, task.archive, task.version, task.status, micros(task.created_at), micros(task.finished_at)),
        *(queue, group, kind, json.dumps(sorted(stage_kinds)) if stage_kinds else None),
        *(task.submitted_by, task.resubmits, task.successor, 1 if task.successor_is_followed else None),
        task.format_1_defaults and task.format_1_defaults.model_dump_json(exclude_defaults=True),
        task.fingerprint,
    )


def _from_row(row: Row) -> ArchivedTask:
    task_id, archive, version, status, created_at, finished_at, queue, group, kind, stage_kinds = row[:10]
    submitted_by, resubmits, successor, followed, defaults, fingerprint = row[10:]
    place = Placement(queue, group, kind, frozenset(json.loads(stage_kinds or "[]")))
    return ArchivedTask(
        *(task_id, archive, version, status, instant(created_at), instant(finished_at), place),
        *(submitted_by, resubmits, successor, bool(followed)),
        Defaults.model_validate_json(defaults) if defaults else None,
        fingerprint,
    )


def find(db: Connection, task_ids: Collection[str]) -> list[ArchivedTask]:
    return list(map(_from_row, db.rows(f"{_SELECT} WHERE id = ANY(?)", list(task_ids)))) if task_ids else []


def insert(db: Connection, rows: Sequence[Row], archive: int) -> None:
    db.insert(NAME, COLUMNS, [(row[0], archive, *row[2:]) for row in rows])


def rows_of(db: Connection, archive: int) -> list[Row]:
    return db.rows(f"{_SELECT} WHERE archive = ?", archive)


def checksum(rows: Iterable[Row]) -> str:
    """Of all but the number of their files and their fingerprints."""
    lasting = sorted(msgspec.json.encode((row[0], *row[2:-1])) for row in rows)
    return sha256(b"\n".join(lasting)).hexdigest()[:32]


def last_archive(db: Connection) -> int:
    return db.value(f"SELECT max(archive) FROM {NAME}") or 0


def unpurged_in(db: Connection, archive: int, ended_before: int) -> list[str]:
    sql = f"SELECT id FROM {NAME} WHERE archive = ? AND finished_at < ? AND fingerprint IS NOT NULL ORDER BY id"
    return db.column(sql, archive, ended_before)


def unpurged_with_prefix(db: Connection, prefix: str, after: str, limit: int) -> list[str]:
    sql = f"SELECT id FROM {NAME} WHERE id > ? AND id < ? AND fingerprint IS NOT NULL ORDER BY id LIMIT ?"
    return db.column(sql, max(after, prefix), prefix + "\U0010ffff", limit)


def erase_fingerprints(db: Connection, task_ids: Sequence[str]) -> None:
    db.run(f"UPDATE {NAME} SET fingerprint = NULL WHERE id = ANY(?)", list(task_ids))

"""Counts a stretch of the log."""

from .database import Connection


def by_type(db: Connection, after: int, up_to: int) -> dict[str, int]:
    sql = "SELECT type, count(*) FROM onward_events WHERE position > ? AND position <= ? GROUP BY type"
    return dict(db.rows(sql, after, up_to))

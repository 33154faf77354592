"""Webhook messages that are not delivered yet. This is not a view, so a rebuild does not send them again."""

from collections.abc import Sequence
from typing import NamedTuple

from ...domain.alerts.endings import FAILING_AFTER
from ...domain.alerts.webhooks import OPENED, RETRY, Pending
from ..database import Connection
from ..times import SECOND


class Delivery(NamedTuple):
    id: str
    alert: str
    """Or the stream of a task. Messages with the same one go in order."""
    message: str
    attempts: int = 0


# No retry waits this long. A later time was written before the clock was set back, and counts as due.
_TOO_FAR = int(2 * RETRY.max_backoff * SECOND)
_SENDABLE = """
    FROM onward_outbox o
    WHERE o.webhook = w.name AND o.due_at NOT BETWEEN ? AND ? AND NOT EXISTS (
        SELECT 1 FROM onward_outbox earlier
        WHERE earlier.webhook = o.webhook AND earlier.alert = o.alert AND earlier.sequence < o.sequence
    )"""


def add(db: Connection, webhook: str, deliveries: Sequence[Delivery]) -> None:
    last = db.value("SELECT max(sequence) FROM onward_outbox WHERE webhook = ?", webhook) or 0
    rows = [(webhook, sequence, 0, *each) for sequence, each in enumerate(deliveries, last + 1)]
    db.insert("onward_outbox", ("webhook", "sequence", "due_at", *Delivery._fields), rows)


def waiting(db: Connection, webhook: str) -> list[Pending]:
    """In order."""
    sql = "SELECT id, alert, message LIKE ?, attempts FROM onward_outbox WHERE webhook = ? ORDER BY sequence"
    return list(map(Pending._make, db.rows(sql, f"{OPENED}%", webhook)))


def count(db: Connection, webhook: str) -> int:
    return db.value("SELECT count(*) FROM onward_outbox WHERE webhook = ?", webhook)


def sendable(db: Connection, now: int) -> dict[str, int]:
    """The sequence number of the next message for each webhook that is ready to send."""
    ahead = (now + 1, now + _TOO_FAR)
    found = db.rows(
        f"""SELECT w.name, (SELECT o.sequence {_SENDABLE} ORDER BY o.sequence LIMIT 1)
            FROM onward_webhooks w WHERE w.disabled_reason IS NULL AND w.ready_at NOT BETWEEN ? AND ?""",
        *ahead,
        *ahead,
    )
    return {name: sequence for name, sequence in found if sequence is not None}


def begin_attempts(db: Connection, webhook: str, now: int, limit: int) -> list[Delivery]:
    """Count a try of the next messages."""
    sql = f"SELECT o.sequence {_SENDABLE.replace('w.name', '?')} ORDER BY o.sequence LIMIT ?"
    where, which = "WHERE webhook = ? AND sequence = ANY(?)", db.column(sql, webhook, now + 1, now + _TOO_FAR, limit)
    db.run(f"UPDATE onward_outbox SET attempts = attempts + 1 {where}", webhook, which)
    sql = f"SELECT {', '.join(Delivery._fields)} FROM onward_outbox {where} ORDER BY sequence"
    return list(map(Delivery._make, db.rows(sql, webhook, which)))


def untried(db: Connection, webhook: str) -> int:
    return db.value("SELECT count(*) FROM onward_outbox WHERE webhook = ? AND attempts = 0", webhook)


def failing(db: Connection) -> list[tuple[str, str]]:
    """The webhooks that are disabled, or keep failing to take a message, each with its last error."""
    return db.rows(
        """SELECT name, last_error FROM onward_webhooks w WHERE last_error IS NOT NULL AND (
               disabled_reason IS NOT NULL
               OR EXISTS (SELECT 1 FROM onward_outbox WHERE webhook = w.name AND attempts >= ?)
           )""",
        FAILING_AFTER,
    )


def postpone(db: Connection, delivery_id: str, due_at: int) -> None:
    db.run("UPDATE onward_outbox SET due_at = ? WHERE id = ?", due_at, delivery_id)


def remove(db: Connection, delivery_ids: list[str]) -> int:
    return db.changed("DELETE FROM onward_outbox WHERE id = ANY(?)", delivery_ids) if delivery_ids else 0


def start_afresh(db: Connection, webhook: str) -> None:
    db.run("UPDATE onward_outbox SET due_at = 0, attempts = 0 WHERE webhook = ?", webhook)


def clear(db: Connection, webhook: str) -> int:
    return db.changed("DELETE FROM onward_outbox WHERE webhook = ?", webhook)


def pending(db: Connection) -> dict[str, int]:
    return dict(db.rows("SELECT webhook, count(*) FROM onward_outbox GROUP BY webhook"))

"""Webhooks. Their URLs and secrets are credentials, and this table is the only place that holds them."""

from typing import NamedTuple

from ...domain.alerts.alert import Alert
from ...domain.alerts.webhooks import Format
from ..database import Connection


class WebhookRow(NamedTuple):
    name: str
    url: str
    format: Format
    secret: str | None
    types: str
    """Alert types, separated by spaces. Empty means all types."""
    set_at: int
    set_by: str
    lease: str | None = None
    """Identifies the delivery that is in progress."""
    ready_at: int = 0
    """When the next delivery may start: the end of the lease, or of the pause after a delivery."""
    last_success_at: int | None = None
    last_error_at: int | None = None
    last_error: str | None = None
    dropped: int = 0
    disabled_reason: str | None = None
    """While this is set, its messages wait in the outbox."""
    tasks: str | None = None
    """A `TaskSelection` as JSON, if it hears of tasks that end, and not of alerts."""
    position: int = 0
    """The place in the log up to which those messages have been made."""

    def wants(self, alert: Alert) -> bool:
        return not self.tasks and (not self.types or alert.finding.type in self.types.split())

    def __repr__(self) -> str:
        return f"WebhookRow({self.name!r})"


_SELECT = f"SELECT {', '.join(WebhookRow._fields)} FROM onward_webhooks"


def put(db: Connection, webhook: WebhookRow) -> None:
    remove(db, webhook.name)
    db.insert("onward_webhooks", WebhookRow._fields, [webhook])


def remove(db: Connection, name: str) -> None:
    db.run("DELETE FROM onward_webhooks WHERE name = ?", name)


def named(db: Connection, name: str) -> WebhookRow | None:
    row = db.row(f"{_SELECT} WHERE name = ?", name)
    return WebhookRow._make(row) if row else None


def every(db: Connection) -> list[WebhookRow]:
    return list(map(WebhookRow._make, db.rows(f"{_SELECT} ORDER BY name")))

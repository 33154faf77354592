"""`onward_alerts`: which alerts are open."""

from ..domain.alerts.alert import ALERT_PREFIX, Alert
from ..store.database import Connection, Row
from ..store.times import maybe_micros, micros
from .view import View


def _rows(alert: Alert) -> list[Row]:
    return [(alert.id, alert.finding.type, micros(alert.opened_at), maybe_micros(alert.closed_at))]


ALERTS = View(
    name="onward_alerts",
    columns={"id": "{key}", "type": "TEXT", "opened_at": "{int}", "closed_at": "{int}"},
    key="id",
    indexes={"closed": "(closed_at)"},
    source=Alert,
    prefix=ALERT_PREFIX,
    rows=_rows,
)


def open_ids(db: Connection) -> list[str]:
    return db.column("SELECT id FROM onward_alerts WHERE closed_at IS NULL")


def lately_closed_ids(db: Connection, limit: int) -> list[str]:
    return db.column("SELECT id FROM onward_alerts WHERE closed_at IS NOT NULL ORDER BY closed_at DESC LIMIT ?", limit)

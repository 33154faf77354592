"""Commands and queries on alerts."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from ...domain.access import SYSTEM_ACTOR
from ...domain.alerts.alert import ALERT_PREFIX, Alert, Finding, acknowledge, reconcile
from ...domain.alerts.findings import worst_first
from ...domain.errors import LogDamaged, NotFound
from ...domain.event import Event
from ...projections import alerts as alert_view
from ...store.database import Connection
from ..repository import load_sound
from ..writer.command import Command
from ..writer.unit_of_work import Batch
from .webhooks import announce

_CLOSED_SHOWN = 100


@dataclass(slots=True)
class ReconcileAlerts(Command[None]):
    """Opens an alert for each finding that has none, and closes the alerts that have no finding."""

    reads_tables = True

    findings: Sequence[Finding]
    seen_at: datetime

    def run(self, batch: Batch) -> None:
        batch.flush()
        found = {finding.id: finding for finding in self.findings}
        already_open = alert_view.open_ids(batch.db) if batch.views_work else []
        streams = {ALERT_PREFIX + alert_id: alert_id for alert_id in (*found, *already_open)}
        batch.load(streams)
        events: list[Event] = []
        for stream, alert_id in streams.items():
            try:
                alert = batch.find(Alert, stream)
            except LogDamaged:
                continue
            events += reconcile(alert, found.get(alert_id), self.seen_at, batch.stamp(SYSTEM_ACTOR))
        batch.record(events)
        announce(batch, events)


@dataclass(slots=True)
class Acknowledge(Command[Alert]):
    alert_id: str
    reason: str | None
    actor: str

    def run(self, batch: Batch) -> Alert:
        batch.record(acknowledge(self._alert(batch), batch.stamp(self.actor), self.reason))
        return self._alert(batch)

    def _alert(self, batch: Batch) -> Alert:
        alert = batch.find(Alert, ALERT_PREFIX + self.alert_id)
        if alert is None:
            raise NotFound(f"No alert has the id {self.alert_id}. `onward alerts` lists them.")
        return alert


def list_alerts(db: Connection, with_closed: bool = False) -> list[Alert]:
    """The open ones, worst first, and then perhaps the latest to close."""

    def load(alert_ids: list[str], is_open: bool) -> list[Alert]:
        found = load_sound(db, Alert, [ALERT_PREFIX + each for each in alert_ids])
        return [alert for alert in found if alert.is_open == is_open]

    listed = sorted(load(alert_view.open_ids(db), True), key=lambda alert: worst_first(alert.finding))
    return listed + (load(alert_view.lately_closed_ids(db, _CLOSED_SHOWN), False) if with_closed else [])

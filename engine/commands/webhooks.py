"""Commands that set webhooks up, and the hook that puts alerts in their outbox."""

import secrets
from base64 import b64encode
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...domain.alerts.alert import Alert, AlertClosed, AlertOpened, AlertType
from ...domain.alerts.webhook_formats import SECRET_PREFIX
from ...domain.alerts.webhooks import MAX_PENDING, MAX_WEBHOOKS, Format, alert_message
from ...domain.errors import Conflict, NotFound
from ...domain.event import Event
from ...store.database import Connection
from ...store.tables import outbox, webhooks
from ...store.tables.outbox import Delivery
from ...store.tables.webhooks import WebhookRow
from ..writer.command import Command
from ..writer.unit_of_work import Batch


class Listed(NamedTuple):
    webhook: WebhookRow
    pending: int


@dataclass(slots=True)
class SetWebhook(Command[tuple[Listed, str | None]]):
    """Also returns the secret, if it made one."""

    name: str
    url: str = field(repr=False)
    format: Format
    secret: str | None = field(repr=False)
    types: Sequence[AlertType]
    actor: str

    def run(self, batch: Batch) -> tuple[Listed, str | None]:
        known = webhooks.named(batch.db, self.name)
        if not known and len(webhooks.every(batch.db)) >= MAX_WEBHOOKS:
            raise Conflict(f"There are already {MAX_WEBHOOKS} webhooks. Remove one with `onward webhook remove`.")
        secret, made = self.secret, None
        if not secret and known and (known.url, known.format) == (self.url, self.format):
            secret = known.secret
        if not secret and self.format == "standard":
            secret = made = SECRET_PREFIX + b64encode(secrets.token_bytes(32)).decode()
        types = " ".join(sorted(set(self.types)))
        webhook = WebhookRow(self.name, self.url, self.format, secret, types, batch.now, self.actor)
        if known and known.lease:
            webhook = webhook._replace(lease=known.lease, ready_at=known.ready_at)
        webhooks.put(batch.db, webhook)
        outbox.start_afresh(batch.db, self.name)  # The change may be what its messages were waiting for.
        return _listed(batch.db, self.name), made


@dataclass(slots=True)
class RemoveWebhook(Command[Listed]):
    name: str

    def run(self, batch: Batch) -> Listed:
        removed = _listed(batch.db, self.name)
        outbox.clear(batch.db, self.name)
        webhooks.remove(batch.db, self.name)
        return removed


def announce(batch: Batch, recorded: Iterable[Event]) -> None:
    """Queue a message for each alert that these events opened or closed, in the commit that records them."""
    streams = [event.originator_id for event in recorded if isinstance(event, AlertOpened | AlertClosed)]
    if not streams:
        return
    messages = [(alert, alert_message(alert)) for stream in streams if (alert := batch.find(Alert, stream))]
    for webhook in webhooks.every(batch.db):
        types = webhook.types.split()
        wanted = [
            Delivery(f"msg_{batch.new_id()}", alert.id, message)
            for alert, message in messages
            if not types or alert.finding.type in types
        ]
        if wanted and (dropped := outbox.add(batch.db, webhook.name, wanted, MAX_PENDING)):
            webhooks.put(batch.db, webhook._replace(dropped=webhook.dropped + dropped))


def find_webhook(db: Connection, name: str) -> WebhookRow:
    webhook = webhooks.named(db, name)
    if webhook is None:
        raise NotFound(f"No webhook is named {name}. `onward webhook list` shows them.")
    return webhook


def list_webhooks(db: Connection) -> list[Listed]:
    pending = outbox.pending(db)
    return [Listed(each, pending.get(each.name, 0)) for each in webhooks.every(db)]


def _listed(db: Connection, name: str) -> Listed:
    return Listed(find_webhook(db, name), outbox.pending(db).get(name, 0))

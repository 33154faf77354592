"""Commands that open, close and acknowledge alerts, and set up their webhooks."""

import secrets
from base64 import b64encode
from collections.abc import Iterable, Sequence

from ...domain.alerts.alert import (
    ALERT_PREFIX,
    Alert,
    AlertClosed,
    AlertOpened,
    AlertType,
    acknowledge,
)
from ...domain.alerts.endings import TaskSelection
from ...domain.alerts.webhook_formats import SECRET_PREFIX
from ...domain.alerts.webhooks import MAX_PENDING, MAX_WEBHOOKS, Format, alert_message, dispensable
from ...domain.errors import Conflict, NotFound
from ...domain.event import Event
from ...projections.alerts import open_ids
from ...store.database import Connection
from ...store.tables import outbox, webhooks
from ...store.tables.outbox import Delivery
from ...store.tables.webhooks import WebhookRow
from ..queries.alerts import Listed, find_webhook
from ..repository import load_sound
from ..writer.unit_of_work import UnitOfWork, command
from ..writer.writer import Overloaded


@command
def acknowledge_alert(uow: UnitOfWork, alert_id: str, reason: str | None, actor: str) -> Alert:
    uow.record(acknowledge(_alert(uow, alert_id), uow.clock.stamp(actor), reason))
    return _alert(uow, alert_id)


def _alert(uow: UnitOfWork, alert_id: str) -> Alert:
    alert = uow.find(Alert, ALERT_PREFIX + alert_id)
    if alert is None:
        raise NotFound(f"No alert has the id {alert_id}. `onward alerts` lists them.")
    return alert


@command
def set_webhook(
    uow: UnitOfWork,
    name: str,
    url: str,
    format: Format,
    secret: str | None,
    types: Sequence[AlertType],
    actor: str,
    tasks: TaskSelection | None = None,
) -> tuple[Listed, str | None]:
    """Also returns the secret, if it made one."""
    known = webhooks.named(uow.db, name)
    if not known and len(webhooks.every(uow.db)) >= MAX_WEBHOOKS:
        raise Conflict(f"There are already {MAX_WEBHOOKS} webhooks. Remove one with `onward webhook remove`.")
    made = None
    if not secret and known and (known.url, known.format) == (url, format):
        secret = known.secret
    if not secret and format == "standard":
        secret = made = SECRET_PREFIX + b64encode(secrets.token_bytes(32)).decode()
    webhook = WebhookRow(name, url, format, secret, " ".join(sorted(set(types))), uow.clock.now, actor)
    if tasks is not None:
        uow.append()
        position = known.position if known and known.tasks else uow.head.position
        webhook = webhook._replace(tasks=tasks.model_dump_json(), position=position)
    else:
        _tell_of_open_alerts(uow, webhook, known)
    if known and known.lease:
        webhook = webhook._replace(lease=known.lease, ready_at=known.ready_at)
    webhooks.put(uow.db, webhook)
    outbox.start_afresh(uow.db, name)  # The change may be what its messages were waiting for.
    return _listed(uow.db, name), made


@command
def remove_webhook(uow: UnitOfWork, name: str) -> Listed:
    removed = _listed(uow.db, name)
    outbox.clear(uow.db, name)
    webhooks.remove(uow.db, name)
    return removed


def announce(uow: UnitOfWork, recorded: Iterable[Event]) -> None:
    """Queue a message for each alert that these events opened or closed, in the commit that records them."""
    streams = [event.originator_id for event in recorded if isinstance(event, AlertOpened | AlertClosed)]
    if not streams:
        return
    changed = [alert for stream in streams if (alert := uow.find(Alert, stream))]
    for webhook in webhooks.every(uow.db):
        if _tell(uow, webhook, changed) and (shorter := trimmed(uow, webhook)) != webhook:
            webhooks.put(uow.db, shorter)


def trimmed(uow: UnitOfWork, webhook: WebhookRow) -> WebhookRow:
    """Keep its outbox bounded. Not during a try, whose message the receiver may be about to accept."""
    if webhook.tasks or webhook.lease or outbox.count(uow.db, webhook.name) <= MAX_PENDING:
        return webhook
    dropped = outbox.remove(uow.db, dispensable(outbox.waiting(uow.db, webhook.name)))
    return webhook._replace(dropped=webhook.dropped + dropped)


def _tell(uow: UnitOfWork, webhook: WebhookRow, alerts: Iterable[Alert]) -> bool:
    """Returns whether it wanted any of them."""
    wanted = [
        Delivery(f"msg_{uow.ids.sortable()}", each.id, alert_message(each)) for each in alerts if webhook.wants(each)
    ]
    if wanted:
        uow.spend(30 + len(wanted))
        outbox.add(uow.db, webhook.name, wanted)
    return bool(wanted)


def _tell_of_open_alerts(uow: UnitOfWork, webhook: WebhookRow, known: WebhookRow | None) -> None:
    """Those that its receiver has not heard of, and has no message waiting for."""
    uow.flush()
    if not uow.views_work:
        raise Overloaded("The views are being rebuilt from the log.")
    waiting = {each.alert for each in outbox.waiting(uow.db, webhook.name)}
    found = load_sound(uow.db, Alert, [ALERT_PREFIX + each for each in open_ids(uow.db) if each not in waiting])
    unheard = [
        each for each in found if each.is_open and not (known and known.url == webhook.url and known.wants(each))
    ]
    _tell(uow, webhook, sorted(unheard, key=lambda each: each.opened_at))


def _listed(db: Connection, name: str) -> Listed:
    return Listed(find_webhook(db, name), outbox.pending(db).get(name, 0))

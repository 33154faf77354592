"""The duty that empties the outbox. Each webhook has one try under way at most, on any server."""

import asyncio
import logging
import secrets
from dataclasses import dataclass
from typing import NamedTuple

from ...domain.alerts.webhooks import Verdict, rest, retry_in, trial_message
from ...store.database import Connection
from ...store.tables import outbox, webhooks
from ...store.tables.outbox import Delivery
from ...store.tables.webhooks import WebhookRow
from ...store.times import SECOND, instant
from ..commands.webhooks import find_webhook
from ..engine import Engine
from ..instruments import Outcome
from ..writer.command import Command
from ..writer.unit_of_work import Batch
from .webhook_post import TIMEOUT, post

log = logging.getLogger("onward.engine")

LEASE = 3 * TIMEOUT


class Taken(NamedTuple):
    webhook: WebhookRow
    delivery: Delivery
    at: int


@dataclass(slots=True)
class Take(Command[Taken | None]):
    name: str

    def run(self, batch: Batch) -> Taken | None:
        sequence = outbox.sendable(batch.db, batch.now).get(self.name)
        if sequence is None:
            return None
        webhook = find_webhook(batch.db, self.name)._replace(lease=batch.new_id(), ready_at=batch.now + LEASE * SECOND)
        webhooks.put(batch.db, webhook)
        return Taken(webhook, outbox.begin_attempt(batch.db, self.name, sequence), batch.now)


@dataclass(slots=True)
class Settle(Command[Outcome]):
    taken: Taken
    verdict: Verdict

    def run(self, batch: Batch) -> Outcome:
        delivery, error, now = self.taken.delivery, self.verdict.error, batch.now
        webhook = webhooks.named(batch.db, self.taken.webhook.name)
        if webhook is None or webhook.lease != self.taken.webhook.lease:
            return "failed" if error else "delivered"  # It was removed, or another try has taken over.
        wait = retry_in(self.verdict, delivery.attempts, batch.settings.random.random())
        webhook = webhook._replace(lease=None, ready_at=now + int(rest(webhook.format, self.verdict) * SECOND))
        if error is None:
            outbox.remove(batch.db, delivery.id)
            webhooks.put(batch.db, webhook._replace(last_success_at=now))
            return "delivered"
        webhook = webhook._replace(last_error_at=now, last_error=error)
        if wait is None:
            webhooks.put(batch.db, webhook._replace(dropped=webhook.dropped + outbox.remove(batch.db, delivery.id)))
            return "given_up"
        outbox.postpone(batch.db, delivery.id, now + int(wait * SECOND))
        webhooks.put(batch.db, webhook)
        return "failed"


async def deliver(engine: Engine) -> float:
    """It writes only when a message is due, and returns only when none is on its way."""
    sending: dict[str, asyncio.Task[None]] = {}
    try:
        while True:
            for name in (await engine.read(_ready)) - sending.keys():
                sending[name] = asyncio.create_task(_send_next(engine, name))
            if not sending:
                return engine.settings.tick
            await asyncio.wait(sending.values(), timeout=engine.settings.tick, return_when=asyncio.FIRST_COMPLETED)
            for name in [name for name, task in sending.items() if task.done()]:
                sending.pop(name).result()
    except Exception:
        # A try that was cut short would hold its lease to the end, and then be repeated.
        await asyncio.gather(*sending.values(), return_exceptions=True)
        raise
    finally:
        for task in sending.values():
            task.cancel()
        await asyncio.gather(*sending.values(), return_exceptions=True)


async def send_trial(engine: Engine, name: str) -> Verdict:
    """One try, now, that passes the outbox by."""
    webhook, now = await engine.read(lambda db: (find_webhook(db, name), instant(db.now)))
    return await post(webhook, f"msg_{secrets.token_hex(14)}", trial_message(now), now)


def _ready(db: Connection) -> set[str]:
    return set(outbox.sendable(db, db.now))


async def _send_next(engine: Engine, name: str) -> None:
    if taken := await engine.run(Take(name)):
        verdict = await post(taken.webhook, taken.delivery.id, taken.delivery.message, instant(taken.at))
        outcome = await engine.run(Settle(taken, verdict))
        engine.application.instruments.deliveries.labels(outcome).inc()
        if outcome == "given_up":
            log.warning("Webhook %s: gave up a message on alert %s. %s", name, taken.delivery.alert, verdict.error)

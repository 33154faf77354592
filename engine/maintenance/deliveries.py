"""Sends webhooks their messages. Only one server at a time sends to each."""

import asyncio
import logging
import secrets
from collections.abc import Sequence
from contextvars import ContextVar
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlencode

import httpx

from ...domain.alerts.webhook_formats import compose, judge, reports_in_body
from ...domain.alerts.webhooks import (
    MAX_WEBHOOKS,
    TIMEOUT,
    DeliveryResult,
    asked_wait,
    disabled_error,
    rest,
    retry_in,
    trial_message,
)
from ...network.outbound import BadEnvironment, Outbound, outbound
from ...store.database import Connection
from ...store.tables import outbox, webhooks
from ...store.tables.outbox import Delivery
from ...store.tables.webhooks import WebhookRow
from ...store.times import SECOND, instant
from ..application import Outcome
from ..commands.alerts import trimmed
from ..engine import Engine
from ..queries.alerts import find_webhook
from ..writer.unit_of_work import UnitOfWork, command
from . import endings

_MAX_REPLY_BYTES = 16 * 1024
# A compressed reply could unpack to any size.
_HEADERS = {"Content-Type": "application/json; charset=utf-8", "Accept-Encoding": "identity", "User-Agent": "Onward"}

# httpx logs each request's whole URL, and here that is a credential.
_posting = ContextVar("posting", default=False)
logging.getLogger("httpx").addFilter(lambda _: not _posting.get())


async def post(
    webhook: WebhookRow, message_id: str, message: str, now: datetime, timeout: float = TIMEOUT
) -> DeliveryResult:
    marker, way = _posting.set(True), None
    try:
        async with asyncio.timeout(timeout):
            url = httpx.URL(webhook.url)
            way = await asyncio.to_thread(_outbound, f"{url.scheme}://{url.netloc.decode()}")
            return await _exchange(way, webhook, message_id, message, now)
    except BadEnvironment as error:
        return DeliveryResult(f"The server's environment is wrong. {error}")
    except Exception as error:
        advice = way and way.advice(error)
        return DeliveryResult(" ".join(filter(None, (_in_words(error, timeout), advice))))
    finally:
        _posting.reset(marker)


def _in_words(error: Exception, timeout: float) -> str:
    if isinstance(error, TimeoutError):
        return f"The receiver did not answer within {timeout:g}s."
    if isinstance(error, httpx.ConnectError):
        return "Cannot connect. Check the host, the port and the receiver's certificate."
    return f"The request failed with {type(error).__name__}."


async def _exchange(way: Outbound, webhook: WebhookRow, message_id: str, message: str, now: datetime) -> DeliveryResult:
    body, headers, query = compose(webhook.format, webhook.secret, message_id, message, now)
    url = httpx.URL(webhook.url)
    if query:
        url = url.copy_with(query=b"&".join(filter(None, (url.query, urlencode(query).encode()))))
    async with (
        httpx.AsyncClient(**way.options(), timeout=None) as client,
        client.stream("POST", url, content=body, headers=_HEADERS | headers, follow_redirects=False) as response,
    ):
        reply = await _beginning(response) if response.is_success and reports_in_body(webhook.format) else b""
        wait = asked_wait(response.headers.get("Retry-After", ""), now)
        return judge(webhook.format, response.status_code, reply, wait)


async def _beginning(response: httpx.Response) -> bytes:
    read = b""
    async for chunk in response.aiter_raw():
        read += chunk
        if len(read) >= _MAX_REPLY_BYTES:
            break
    return read[:_MAX_REPLY_BYTES]


@lru_cache(maxsize=MAX_WEBHOOKS)
def _outbound(origin: str) -> Outbound:
    """Cached, because loading certificates is slow."""
    return outbound(httpx.URL(origin))


log = logging.getLogger("onward.engine")

LEASE = TIMEOUT + 20


_TASK_MESSAGES_AT_ONCE = 16


class Taken(NamedTuple):
    webhook: WebhookRow
    deliveries: Sequence[Delivery]
    at: int


@command
def take_deliveries(uow: UnitOfWork, name: str) -> Taken | None:
    if name not in outbox.sendable(uow.db, now := uow.clock.now):
        return None
    webhook = find_webhook(uow.db, name)._replace(lease=uow.ids.sortable(), ready_at=now + LEASE * SECOND)
    webhooks.put(uow.db, webhook)
    is_healthy = (webhook.last_success_at or 0) > (webhook.last_error_at or 0)
    limit = _TASK_MESSAGES_AT_ONCE if webhook.tasks and is_healthy else 1
    return Taken(webhook, outbox.begin_attempts(uow.db, name, now, limit), now)


@command
def settle_deliveries(uow: UnitOfWork, taken: Taken, results: Sequence[DeliveryResult]) -> list[Outcome]:
    webhook, now = webhooks.named(uow.db, taken.webhook.name), uow.clock.now
    if webhook is None or webhook.lease != taken.webhook.lease:  # It was removed, or another try has taken over.
        return ["failed" if each.error else "delivered" for each in results]
    if (webhook.url, webhook.set_at) != (taken.webhook.url, taken.webhook.set_at):
        # It was set again during the try, and that newer wish stands.
        results = [each._replace(final=False) for each in results]
    pause = max(rest(webhook.format, each) for each in results)
    webhook, outcomes = webhook._replace(lease=None, ready_at=now + int(pause * SECOND)), list[Outcome]()
    for delivery, result in zip(taken.deliveries, results, strict=True):
        if result.error is None:
            outbox.remove(uow.db, [delivery.id])
            webhook = webhook._replace(last_success_at=now)
        else:
            webhook = webhook._replace(last_error_at=now, last_error=result.error)
            wait = retry_in(result, delivery.attempts, uow.settings.random.random())
            outbox.postpone(uow.db, delivery.id, now + int(wait * SECOND))
        outcomes.append("delivered" if result.error is None else "given_up" if result.final else "failed")
    if reason := next((each.error for each in results if each.final), None):
        webhook = webhook._replace(disabled_reason=reason, last_error=disabled_error(reason))
    webhooks.put(uow.db, trimmed(uow, webhook))
    return outcomes


async def deliver(engine: Engine) -> float:
    """It writes only when a message is due, and returns only when none is on its way."""
    sending: dict[str, asyncio.Task[None]] = {}
    try:
        while True:
            engine.jobs.moved()
            found = await engine.read(endings.news)
            for each in found:
                await engine.run(endings.queue_news(each))
            for name in (await engine.read(_ready)) - sending.keys():
                sending[name] = asyncio.create_task(_send_next(engine, name))
            if not sending:
                return 0 if any(each.has_more for each in found) else engine.settings.tick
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


async def send_trial(engine: Engine, name: str) -> DeliveryResult:
    """Send a test message once, without the outbox."""
    webhook, now = await engine.read(lambda db: (find_webhook(db, name), instant(db.now)))
    if webhook.disabled_reason:
        return DeliveryResult(disabled_error(webhook.disabled_reason))
    return await post(webhook, f"msg_{secrets.token_hex(14)}", trial_message(now), now)


def _ready(db: Connection) -> set[str]:
    return set(outbox.sendable(db, db.now))


async def _send_next(engine: Engine, name: str) -> None:
    if not (taken := await engine.run(take_deliveries(name))):
        return
    posts = (post(taken.webhook, each.id, each.message, instant(taken.at)) for each in taken.deliveries)
    results = await asyncio.gather(*posts)
    outcomes = await engine.run(settle_deliveries(taken, results))
    for result, outcome in zip(results, outcomes, strict=True):
        engine.application.instruments.deliveries.labels(outcome).inc()
        if outcome == "given_up":
            log.warning("Webhook %s: %s", name, disabled_error(result.error or ""))

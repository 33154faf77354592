"""Sends one message to one webhook, within a time and a size."""

import asyncio
import logging
import ssl
from contextvars import ContextVar
from datetime import datetime
from functools import cache
from urllib.parse import urlencode

import httpx

from ...domain.alerts.webhook_formats import compose, judge, reports_in_body
from ...domain.alerts.webhooks import Verdict, asked_wait
from ...store.tables.webhooks import WebhookRow

TIMEOUT = 10
_MAX_REPLY_BYTES = 16 * 1024
# A compressed reply could unpack to any size.
_HEADERS = {"Content-Type": "application/json; charset=utf-8", "Accept-Encoding": "identity", "User-Agent": "Onward"}

# httpx logs each request's whole URL, and here that is a credential.
_posting = ContextVar("posting", default=False)
logging.getLogger("httpx").addFilter(lambda _: not _posting.get())


async def post(webhook: WebhookRow, message_id: str, message: str, now: datetime, timeout: float = TIMEOUT) -> Verdict:
    marker = _posting.set(True)
    try:
        async with asyncio.timeout(timeout):
            return await _exchange(webhook, message_id, message, now)
    except TimeoutError:
        return Verdict(f"The receiver did not answer within {timeout:g}s.")
    except httpx.ConnectError:
        return Verdict("Cannot connect. Check the host, the port and the receiver's certificate.")
    except Exception as error:
        return Verdict(f"The request failed with {type(error).__name__}.")
    finally:
        _posting.reset(marker)


async def _exchange(webhook: WebhookRow, message_id: str, message: str, now: datetime) -> Verdict:
    body, headers, query = compose(webhook.format, webhook.secret, message_id, message, now)
    url = httpx.URL(webhook.url)
    if query:
        url = url.copy_with(query=b"&".join(filter(None, (url.query, urlencode(query).encode()))))
    # A proxy named in the environment cannot reach this machine's own receivers.
    proxied = url.host not in ("localhost", "127.0.0.1", "::1")
    async with (
        httpx.AsyncClient(verify=await asyncio.to_thread(_tls), trust_env=proxied, timeout=None) as client,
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


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()

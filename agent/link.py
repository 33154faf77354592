"""Calls to a server that may be unreachable, and the waits between tries."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from ..client import AsyncClient, Unavailable

T = TypeVar("T")

FIRST_PAUSE = 0.1
LONGEST_PAUSE = 3.0
OUTPUT_REQUESTS = 8
UPLOADS = 4

log = logging.getLogger(__name__)


def backoff(failures: int, longest: float = LONGEST_PAUSE) -> float:
    """Seconds before the next try. The jitter stops many agents from retrying at the same moment."""
    return min(FIRST_PAUSE * 2 ** min(failures, 16), longest) * random.uniform(0.5, 1)


class Link:
    """Wraps the client. It logs one message when the server becomes unreachable, and one when it is back."""

    def __init__(self, client: AsyncClient, *, silent: bool = False) -> None:
        self._silent = silent
        self.client = client
        # Limit output and uploads, so that connections stay free for heartbeats and results.
        self.output_limit = asyncio.Semaphore(OUTPUT_REQUESTS)
        self.upload_limit = asyncio.Semaphore(UPLOADS)
        self._lost = False

    async def try_once(self, call: Awaitable[T], within: float | None = None) -> T | None:
        """Return the reply, or None if the server did not answer. A refusal is raised."""
        try:
            async with asyncio.timeout(within):
                reply = await call
        except (Unavailable, TimeoutError) as error:
            if not self._lost and not self._silent:
                log.warning("%s Trying again until it answers.", str(error) or "The server is slow.")
            self._lost = True
            return None
        if self._lost and not self._silent:
            log.info("Connected to %s.", self.client.connection.url)
        self._lost = False
        return reply

    async def retry(self, call: Callable[[], Awaitable[T]]) -> T:
        """Repeat a call until it is answered."""
        failures = 0
        while (reply := await self.try_once(call())) is None:
            await asyncio.sleep(backoff(failures))
            failures += 1
        return reply


async def wait_at_most(seconds: float | None, event: asyncio.Event) -> bool:
    """Wait for the event, and return whether it was set in time."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()

"""Requests that wait for news. A commit wakes only those that wait on a stream that it changed."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from ..store import log
from ..store.database import Connection

T = TypeVar("T")
News = tuple[log.Head, set[str] | None]

_MIN_GAP = 0.02


class Watchers:
    def __init__(self, read: Callable[[Callable[[Connection], News]], Awaitable[News]], tick: float) -> None:
        self._read, self._tick = read, tick
        self._waiting: dict[str | None, set[asyncio.Event]] = {}
        """By stream. None stands for any."""
        self._grown = asyncio.Event()
        self._head = log.Head(0, b"", 0, 0)
        self._closed = False

    async def watch(
        self,
        stream: str | None,
        look: Callable[[], Awaitable[T]],
        enough: Callable[[T], bool],
        wait: float,
        poll: bool = False,
    ) -> T:
        """Look again whenever the stream grows, until it is enough or `wait` has passed.

        With `poll`, look at each tick too, for what is not in the log."""
        deadline, woken = time.monotonic() + wait, asyncio.Event()
        self._waiting.setdefault(stream, set()).add(woken)
        try:
            while True:
                woken.clear()
                seen = await look()
                left = deadline - time.monotonic()
                if enough(seen) or left <= 0 or self._closed:
                    return seen
                del seen  # It may be megabytes, and there may be a thousand watchers.
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(left, self._tick) if poll else left):
                        await woken.wait()
        finally:
            self._waiting[stream].remove(woken)
            if not self._waiting[stream]:
                del self._waiting[stream]

    def log_grew(self) -> None:
        self._grown.set()

    def close(self) -> None:
        self._closed = True
        self._wake(None)

    async def follow(self) -> None:
        """One reading of the log serves them all. Another server's notice may be lost, so it reads each tick too."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._tick):
                    await self._grown.wait()
            self._grown.clear()
            if self._waiting:
                try:
                    self._head, changed = await self._read(self._news)
                except Exception:
                    changed = None  # Each then meets the error itself, and can report it.
                self._wake(changed)
            await asyncio.sleep(_MIN_GAP)

    def _news(self, db: Connection) -> News:
        head = log.read_head(db)
        return head, log.changed_since(db, self._head.position, self._head.digest, head)

    def _wake(self, changed: set[str] | None) -> None:
        for stream, watchers in self._waiting.items():
            if changed is None or stream in changed or (changed and stream is None):
                for woken in watchers:
                    woken.set()

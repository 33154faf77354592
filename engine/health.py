"""Whether the database serves this server. Requests that wait for one that does not are answered with the reason."""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from ..domain.alerts.server_faults import WriteFault
from ..store.database import Database, DatabaseUnavailable, StoreError
from ..store.tables import marks
from .settings import Settings
from .writer.committer import Committer
from .writer.unit_of_work import Command, UnitOfWork, command
from .writer.writer import Overloaded, Writer, WriteRequest

log = logging.getLogger("onward.engine")

T = TypeVar("T")

QUIET_SECONDS = 3
"""Reads can work while writes fail, so one answer does not show that it is over."""


class Outages:
    def __init__(self) -> None:
        self._last_failure: float | None = None
        self.last_away = time.monotonic()
        """When the server started, or last lost its database."""

    def failed(self, error: DatabaseUnavailable) -> None:
        if self._last_failure is None:
            log.error("Requests get 503 for now, because %s: %s", error.fault.value[0], error)
        self._last_failure = self.last_away = time.monotonic()

    def answered(self) -> None:
        if self._last_failure is not None and time.monotonic() - self._last_failure >= QUIET_SECONDS:
            self._last_failure = None
            log.info("The database is back.")


class Health:
    def __init__(
        self,
        database: Database,
        settings: Settings,
        writer: Writer,
        committer: Committer,
        run: Callable[[Command[None]], Awaitable[None]],
    ) -> None:
        self._database, self._settings, self._writer, self._committer, self._run = (
            database,
            settings,
            writer,
            committer,
            run,
        )
        self.outages = Outages()
        self._stuck_on: WriteFault | None = None
        self._unanswered: set[WriteRequest] = set()
        self._reading: dict[asyncio.Timeout, float] = {}
        """The reads under way, oldest first, and when each began."""

    @property
    def write_fault(self) -> WriteFault | None:
        """Why this server's writes fail at present."""
        return (self._writer.is_stuck and self._stuck_on) or self._committer.fault

    def check_writer(self) -> None:
        if self._stuck_on and self._writer.is_stuck:
            raise DatabaseUnavailable("a commit has not ended", self._stuck_on)

    async def await_write(self, request: WriteRequest) -> list[Any]:
        self._unanswered.add(request)
        try:
            results = await request.reply_to
        finally:
            self._unanswered.remove(request)
        if isinstance(results[-1], DatabaseUnavailable):
            self.outages.failed(results[-1])
        return results

    async def await_read(self, read: Awaitable[T]) -> T:
        self._reading[patience := asyncio.timeout(None)] = time.monotonic()
        try:
            try:
                async with patience:
                    found = await read
            except TimeoutError:
                raise DatabaseUnavailable("the database does not answer") from None
        except DatabaseUnavailable as error:
            self.outages.failed(error)
            raise
        finally:
            self._reading.pop(patience, None)
        self.outages.answered()
        return found

    async def watch_writer(self) -> None:
        """Answers the requests behind a commit that does not end, and finds out when failed writes work again."""
        probe: asyncio.Task[None] | None = None
        while True:
            await asyncio.sleep(self._settings.tick)
            if self._writer.is_stuck:
                self._stuck_on = await self._why_slow()
                self._refuse_unanswered(DatabaseUnavailable("a commit has not ended", self._stuck_on))
            elif self._committer.fault and (probe is None or probe.done()):
                probe = asyncio.create_task(self._probe())

    async def watch_readers(self) -> None:
        """A long read may be honest work. It is given up only if a new connection gets no answer either."""
        while True:
            await asyncio.sleep(self._settings.tick)
            oldest = next(iter(self._reading.values()), time.monotonic())
            if time.monotonic() - oldest > self._settings.write_patience / 4:
                if await self._why_slow() is not WriteFault.UNREACHABLE:
                    await asyncio.sleep(self._settings.write_patience / 4)
                    continue
                while self._reading:
                    self._reading.popitem()[0].reschedule(0)

    async def _why_slow(self) -> WriteFault:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.write_patience / 2):
                return await asyncio.to_thread(self._database.why_slow)
        return WriteFault.UNREACHABLE

    def _refuse_unanswered(self, error: DatabaseUnavailable) -> None:
        for request in self._unanswered if self._writer.is_stuck else ():
            request.withdrawn = True
            if not request.reply_to.done():
                request.reply_to.set_result([error] * len(request.commands))

    async def _probe(self) -> None:
        with suppress(StoreError, Overloaded):
            await self._run(_write_something())
            self._committer.fault = None


@command
def _write_something(uow: UnitOfWork) -> None:
    """About as much as an ordinary commit, since a full disk may still have room for a smaller write."""
    marks.write(uow.db, "probe", secrets.token_hex(32 * 1024))
    marks.write(uow.db, "probe", None)

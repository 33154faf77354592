"""Keeps the leases of a worker's attempts, and passes on the server's orders to stop."""

import asyncio
import platform
import socket
import time
from collections.abc import Mapping

import psutil

from ..client.work_calls import OfferOptions
from ..protocol.work import Host
from .attempt import Attempt, failure
from .link import LONGEST_PAUSE, Link, backoff
from .waiting import wait_at_most

BEATS_PER_LEASE = 3
SHORTEST_PATIENCE = 2.0

_TAKEN_AWAY = failure("It was stopped, since this attempt no longer holds the task.", "stopped")


class Heart:
    def __init__(self, link: Link, name: str, offer: OfferOptions, held: Mapping[str, Attempt]) -> None:
        self._link = link
        self._name = name
        self._offer = offer
        self._held = held
        self._interval = LONGEST_PAUSE
        self._early = asyncio.Event()

    def note_lease(self, lease: float) -> None:
        interval = lease / BEATS_PER_LEASE
        if interval < self._interval:
            self._early.set()
        self._interval = interval

    async def beat(self) -> None:
        failures = 0
        while True:
            began = time.monotonic()
            answered = await self._beat_once()
            failures = 0 if answered else failures + 1
            pause = self._interval if answered else backoff(failures, min(self._interval, LONGEST_PAUSE))
            await wait_at_most(began + pause - time.monotonic(), self._early)
            self._early.clear()

    async def _beat_once(self) -> bool:
        call = self._link.client.heartbeat(self._name, list(self._held), host=this_host(), **self._offer)
        # A request lost on a dead connection must not use up the lease.
        pulse = await self._link.attempt(call, within=max(self._interval, SHORTEST_PATIENCE))
        if pulse is None:
            return False
        self._interval = pulse.lease / BEATS_PER_LEASE
        for attempt_id in pulse.stop:
            if attempt := self._held.get(attempt_id):
                attempt.stop(_TAKEN_AWAY)
        return True


def this_host() -> Host:
    memory = psutil.virtual_memory()
    return Host.of(
        name=socket.gethostname() or None,
        system=f"{platform.system()} {platform.release()}",
        cpus=psutil.cpu_count(),
        load=round(psutil.getloadavg()[0], 2),
        memory_total=memory.total,
        memory_available=memory.available,
    )

"""The one writer of a server. It takes every waiting command as a batch, on a thread of its own."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from ...domain.task.aggregate import Task
from ..commands.attempts import Heartbeat
from ..dispatch.claims import Claim
from ..dispatch.long_polls import ServeWaiting
from ..settings import Settings
from .committer import Committer
from .unit_of_work import Command

MAX_BATCH = 2000
MAX_QUEUED = 20_000
MAX_WAITING_CLAIMS = 5000


class Overloaded(Exception):
    """The request was not taken. Trying again later may work."""


@dataclass(slots=True, eq=False)
class WriteRequest:
    """Commands that commit together, and are answered together."""

    commands: Sequence[Command[Any]]
    reply_to: Any
    wait_until: float = 0
    """For a long poll: until this monotonic time, an empty claim waits instead of being answered."""
    abandoned: bool = False


Answers = list[tuple[WriteRequest, list[Any]]]


class Writer:
    def __init__(self, committer: Committer, settings: Settings, deliver: Callable[[Answers, int], None]) -> None:
        """`deliver` gets each batch's answers and the head's position, after the commit."""
        self._committer = committer
        self._settings = settings
        self._deliver = deliver
        self._wake = threading.Condition()
        self._queue: deque[WriteRequest] = deque()
        self._queued = 0
        self._waiting: list[WriteRequest] = []
        self._next_poll = self._next_presence = 0.0
        self._holding_claims = True
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="onward-writer", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def put(self, request: WriteRequest) -> None:
        """An idle writer takes it at the next `wake`."""
        with self._wake:
            if self._stopping:
                raise Overloaded("The server is stopping.")
            # A refused heartbeat would turn an overload into lost leases.
            full = self._queued >= MAX_QUEUED and not isinstance(request.commands[0], Heartbeat)
            if full or (request.wait_until and len(self._waiting) >= MAX_WAITING_CLAIMS):
                raise Overloaded("The server has too many requests waiting.")
            self._queue.append(request)
            self._queued += len(request.commands)

    def wake(self) -> None:
        with self._wake:
            self._wake.notify()

    def poll_now(self) -> None:
        with self._wake:
            self._next_poll = 0
            self._wake.notify()

    def release_claims(self) -> None:
        """Answer the claims that are waiting, and hold no more."""
        self._holding_claims = False
        self.poll_now()

    def stop(self) -> None:
        """Returns once all that was taken is answered."""
        self._stopping = True
        self.release_claims()
        self._thread.join()

    def _run(self) -> None:
        while (requests := self._take()) is not None:
            self._deliver(self._work(requests), self._committer.position)

    def _take(self) -> list[WriteRequest] | None:
        with self._wake:
            while not self._queue:
                if self._waiting:
                    pause = min(self._next_poll, *(request.wait_until for request in self._waiting)) - time.monotonic()
                    if pause <= 0:
                        break
                    self._wake.wait(pause)
                elif self._stopping:
                    return None
                else:
                    self._wake.wait()
            requests: list[WriteRequest] = []
            size = 0
            while self._queue and size < MAX_BATCH:
                requests.append(self._queue.popleft())
                size += len(requests[-1].commands)
            self._queued -= size
            return [request for request in requests if not (request.abandoned and request.wait_until)]

    def _work(self, requests: list[WriteRequest]) -> Answers:
        now = time.monotonic()
        waiting = [request for request in self._waiting if not request.abandoned]
        commands = [command for request in requests for command in request.commands]
        if waiting:
            commands.append(self._serving(waiting, now))
        results = self._committer.commit(commands) if commands else []
        answers: Answers = []
        if waiting:
            served = cast(dict[Claim, list[Task]] | Exception, results.pop())
            for request in waiting:
                found = served if isinstance(served, Exception) else served.get(cast(Claim, request.commands[0]), [])
                answers.append((request, [found]))
        offset = 0
        for request in requests:
            answers.append((request, results[offset : offset + len(request.commands)]))
            offset += len(request.commands)

        def goes_on(request: WriteRequest, results: list[Any]) -> bool:
            return self._holding_claims and request.wait_until > now and results == [[]]

        self._waiting = [request for request, results in answers if goes_on(request, results)]
        held = set(self._waiting)
        return [answer for answer in answers if answer[0] not in held]

    def _serving(self, waiting: list[WriteRequest], now: float) -> ServeWaiting:
        polling, renewing = now >= self._next_poll, now >= self._next_presence
        if polling:
            self._next_poll = now + self._settings.tick
        if renewing:
            self._next_presence = now + self._settings.lease / 3
        return ServeWaiting([cast(Claim, request.commands[0]) for request in waiting], polling, renewing)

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
class Job:
    """Commands that commit together, and are answered together."""

    commands: Sequence[Command[Any]]
    reply_to: Any
    wait_until: float = 0
    """For a lone `Claim`: until this monotonic time, no work is not yet an answer."""
    abandoned: bool = False


Answers = list[tuple[Job, list[Any]]]


class Writer:
    def __init__(self, committer: Committer, settings: Settings, deliver: Callable[[Answers, int], None]) -> None:
        """`deliver` gets each batch's answers and the head's position, after the commit."""
        self._committer = committer
        self._settings = settings
        self._deliver = deliver
        self._wake = threading.Condition()
        self._queue: deque[Job] = deque()
        self._queued = 0
        self._waiting: list[Job] = []
        self._next_poll = self._next_presence = 0.0
        self._holding_claims = True
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="onward-writer", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def put(self, job: Job) -> None:
        """An idle writer takes it at the next `wake`."""
        with self._wake:
            if self._stopping:
                raise Overloaded("The server is stopping.")
            # A refused heartbeat would turn an overload into lost leases.
            full = self._queued >= MAX_QUEUED and not isinstance(job.commands[0], Heartbeat)
            if full or (job.wait_until and len(self._waiting) >= MAX_WAITING_CLAIMS):
                raise Overloaded("The server has too many requests waiting.")
            self._queue.append(job)
            self._queued += len(job.commands)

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
        while (jobs := self._take()) is not None:
            self._deliver(self._work(jobs), self._committer.position)

    def _take(self) -> list[Job] | None:
        with self._wake:
            while not self._queue:
                if self._waiting:
                    pause = min(self._next_poll, *(job.wait_until for job in self._waiting)) - time.monotonic()
                    if pause <= 0:
                        break
                    self._wake.wait(pause)
                elif self._stopping:
                    return None
                else:
                    self._wake.wait()
            jobs: list[Job] = []
            size = 0
            while self._queue and size < MAX_BATCH:
                jobs.append(self._queue.popleft())
                size += len(jobs[-1].commands)
            self._queued -= size
            return [job for job in jobs if not (job.abandoned and job.wait_until)]

    def _work(self, jobs: list[Job]) -> Answers:
        now = time.monotonic()
        waiting = [job for job in self._waiting if not job.abandoned]
        commands = [command for job in jobs for command in job.commands]
        if waiting:
            commands.append(self._serving(waiting, now))
        results = self._committer.commit(commands) if commands else []
        answers: Answers = []
        if waiting:
            served = cast(dict[Claim, list[Task]] | Exception, results.pop())
            for job in waiting:
                found = served if isinstance(served, Exception) else served.get(cast(Claim, job.commands[0]), [])
                answers.append((job, [found]))
        offset = 0
        for job in jobs:
            answers.append((job, results[offset : offset + len(job.commands)]))
            offset += len(job.commands)

        def goes_on(job: Job, results: list[Any]) -> bool:
            return self._holding_claims and job.wait_until > now and results == [[]]

        self._waiting = [job for job, results in answers if goes_on(job, results)]
        held = set(self._waiting)
        return [answer for answer in answers if answer[0] not in held]

    def _serving(self, waiting: list[Job], now: float) -> ServeWaiting:
        polling, renewing = now >= self._next_poll, now >= self._next_presence
        if polling:
            self._next_poll = now + self._settings.tick
        if renewing:
            self._next_presence = now + self._settings.lease / 3
        return ServeWaiting([cast(Claim, job.commands[0]) for job in waiting], polling, renewing)

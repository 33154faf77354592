"""Starts worker processes as attempts need them, and says that an attempt has stopped only when it has."""

import asyncio
import logging
import os
import shutil
from collections.abc import AsyncGenerator, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from contextvars import Context
from functools import partial
from pathlib import Path
from typing import cast

from msgspec.structs import replace

from ...domain.secrets import MaskedStream
from ...protocol import wire
from ...protocol.work import Assignment, Ending
from ..attempt import Attempt, failure, with_error
from ..scratch import scratch_folder
from ..secrets import AgentSecrets, Secrets
from ..terminal import print_output
from .messages import Begin, Kind, Loaded, Stop
from .remote_worker import EXIT_PATIENCE, KILL_AFTER, CannotStart, Held, RemoteWorker

log = logging.getLogger(__name__)

STOP_PATIENCE = 2.0
"""Seconds from asking a handler to stop until its worker is ended."""
IDLE_SECONDS = 60.0
_STARTING_AT_ONCE = max(4, 2 * (os.cpu_count() or 1))
_SUCCESS = Ending(outcome="succeeded")


class Pool:
    def __init__(self, reference: str, environment: dict[str, str], folder: Path) -> None:
        self._reference, self._environment, self.folder = reference, environment, folder
        self._secrets = AgentSecrets()
        self._workers: dict[RemoteWorker, dict[str, Kind]] = {}
        """All that are not gone, each with the kinds that it found."""
        self._unused: list[RemoteWorker] = []
        """They have imported the module, and can still become either sort."""
        self._idle: list[RemoteWorker] = []
        self._shared: RemoteWorker | None = None
        self._waiting: list[tuple[bool, asyncio.Future[None]]] = []
        """For each attempt that has no worker yet: whether it needs the shared one, and what wakes it."""
        self._starting: set[asyncio.Task[None]] = set()
        self._trimming: asyncio.TimerHandle | None = None

    async def load(self) -> Loaded:
        """Import the module in a first worker. Raises `CannotStart`."""
        self._loaded = await self._add_worker()
        return self._loaded

    def configure(self, begin: Begin, secrets: AgentSecrets, max_tasks: int | None) -> None:
        self._begin, self._secrets, self._max_tasks = begin, secrets, max_tasks

    def runner(self, kind: str) -> "InWorker":
        return InWorker(self, bool(self._loaded.kinds[kind].policy.get("verify")))

    async def run(self, attempt: Attempt) -> Ending:
        kind = self._loaded.kinds[name := attempt.assignment.kind]
        try:
            worker = await self._acquire(kind.is_async, attempt)
        except CannotStart as error:
            log.warning("Task %s was not run. %s", attempt.assignment.id, error)
            return failure(str(error), "not_started", "transient", "none")
        if worker is None:
            assert attempt.interruption
            return with_error(attempt.interruption, effects="none")
        if self._workers[worker].get(name) != kind:
            # The server holds the old policy as this attempt's, and the new code may not keep it.
            self._release(worker, kind.is_async)
            problem = f"The declaration of {name} has changed since the agent started. Restart the agent."
            log.warning("%s", problem)
            return failure(problem, "not_started", "transient", "none")
        held = worker.run(attempt)
        worker.is_retired |= worker.runs == self._max_tasks
        try:
            with attempt.when_stopped(partial(_ask_to_stop, worker, held)):
                return await self._outcome(worker, held)
        except BaseException:
            worker.end()
            raise
        finally:
            del worker.held[attempt.assignment.attempt_id]
            self._release(worker, kind.is_async)

    async def close(self) -> None:
        for each in self._starting:
            each.cancel()
        for worker, kinds in self._workers.items():
            worker.retire() if kinds and not worker.held else worker.end()
        await asyncio.gather(*self._starting, return_exceptions=True)
        with suppress(TimeoutError):
            async with asyncio.timeout(EXIT_PATIENCE + KILL_AFTER + 3):
                for worker in list(self._workers):
                    await worker.gone.wait()

    async def _outcome(self, worker: RemoteWorker, held: Held) -> Ending:
        attempt, done = held.attempt, await held.answer
        worker.is_retired |= done is None or done.worn_out or done.left_running
        if done and done.left_running:
            held.must_be_ended = True
            worker.retire()
            await worker.gone.wait()
        await worker.catch_up()
        if done is None or done.has_files:
            folder, cleanup = self.folder / attempt.assignment.attempt_id, ExitStack()
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            attempt.artifacts.adopt(folder, cleanup)
        if done:
            return Ending.model_validate(wire.decode(done.ending.decode())) if done.ending else _SUCCESS
        return attempt.interruption or failure(f"Its worker process {worker.how_it_ended}.", "killed", "transient")

    async def _acquire(self, shared: bool, attempt: Attempt) -> RemoteWorker | None:
        """The first that is free: one that starts, or one that ends another attempt. None if it is stopped first."""
        while not attempt.is_stopping:
            if worker := self._free(shared):
                return worker
            self._waiting.append((shared, turn := asyncio.get_running_loop().create_future()))
            self._start_workers()
            with attempt.when_stopped(lambda turn=turn: turn.done() or turn.set_result(None)):
                await turn
        self._wake_waiting()  # Its turn may have come, and now goes to the next.
        return None

    def _free(self, shared: bool) -> RemoteWorker | None:
        if shared and self._shared and not self._shared.is_retired:
            return self._shared
        for kept in (self._unused,) if shared else (self._idle, self._unused):
            while kept:
                if (worker := kept.pop()).is_retired:
                    continue
                if kept is self._unused:
                    worker.send(replace(self._begin, shared=shared))
                self._shared = worker if shared else self._shared
                if shared:
                    self._wake_waiting()
                return worker
        return None

    def _release(self, worker: RemoteWorker, shared: bool) -> None:
        if worker.is_retired:
            worker.retire()
        elif not shared:
            self._idle.append(worker)
            self._wake_waiting()

    def _wake_waiting(self) -> None:
        """Those for whom a worker is free."""
        free, has_shared = len(self._idle) + len(self._unused), self._shared and not self._shared.is_retired
        waiting, self._waiting = self._waiting, []
        for shared, turn in (each for each in waiting if not each[1].done()):
            if (shared and has_shared) or (free > 0 and (self._unused or not shared)):
                free -= not (shared and has_shared)
                turn.set_result(None)
            else:
                self._waiting.append((shared, turn))
        if self._trimming is None and len(self._idle) + len(self._unused) > 1:
            self._trim_later()

    def _start_workers(self) -> None:
        sorts = [shared for shared, turn in self._waiting if not turn.done()]
        needed = min(sorts.count(False) + (True in sorts), _STARTING_AT_ONCE)
        for _ in range(needed - len(self._starting)):
            self._starting.add(asyncio.create_task(self._start_one(), context=Context()))

    async def _start_one(self) -> None:
        try:
            await self._add_worker()
        except CannotStart as error:
            waiting, self._waiting = self._waiting, []
            for turn in (turn for _, turn in waiting if not turn.done()):
                turn.set_exception(CannotStart(str(error)))
        finally:
            self._starting.discard(cast(asyncio.Task[None], asyncio.current_task()))
        self._wake_waiting()
        self._start_workers()

    async def _add_worker(self) -> Loaded:
        masked = MaskedStream()
        worker = RemoteWorker(lambda text: print_output(masked.feed(text, Secrets(self._secrets))))
        self._workers = {each: kinds for each, kinds in self._workers.items() if not each.gone.is_set() or each.held}
        self._workers[worker] = {}
        loaded = await worker.start(self._reference, self._environment, self.folder)
        self._workers[worker] = loaded.kinds
        self._unused.append(worker)
        return loaded

    def _trim_later(self) -> None:
        runs = {worker: worker.runs for worker in (*self._idle, *self._unused)}
        self._trimming = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._trim, runs)

    def _trim(self, runs_before: Mapping[RemoteWorker, int]) -> None:
        """One stays, so that the next task need not wait for an import."""
        self._trimming = None
        for worker in [*self._unused, *self._idle][:-1]:
            if runs_before.get(worker) == worker.runs:
                (self._idle if worker in self._idle else self._unused).remove(worker)
                worker.retire()
        self._wake_waiting()


def _ask_to_stop(worker: RemoteWorker, held: Held) -> None:
    def give_up() -> None:
        if not held.answer.done():
            held.must_be_ended = True
            worker.retire()

    assert held.attempt.interruption
    worker.send(
        Stop(held.attempt.assignment.attempt_id, wire.encode(held.attempt.interruption.model_dump(exclude_none=True)))
    )
    asyncio.get_running_loop().call_later(STOP_PATIENCE, give_up)


class InWorker:
    """The runner of one kind."""

    def __init__(self, pool: Pool, reads_back: bool) -> None:
        self._pool, self.reads_back = pool, reads_back

    async def __call__(self, assignment: Assignment, attempt: Attempt, /) -> Ending:
        return await self._pool.run(attempt)


@asynccontextmanager
async def open_pool(reference: str, environment: dict[str, str]) -> AsyncGenerator[Pool]:
    with scratch_folder("workers") as folder:
        pool = Pool(reference, environment, Path(folder))
        try:
            yield pool
        finally:
            await pool.close()

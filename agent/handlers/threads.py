"""Keeps count of the threads that work for an attempt, since nothing can end one from outside."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_current: ContextVar["Threads"] = ContextVar("onward_threads")


class Threads:
    """Made in an asyncio task, it also counts what that task and its children give to a `CountingExecutor`."""

    def __init__(self) -> None:
        self._running: set[Future[Any]] = set()
        _current.set(self)

    def add(self, work: Future[Any]) -> None:
        self._running.add(work)
        work.add_done_callback(self._running.discard)

    async def run(self, call: Callable[[], object]) -> tuple[object, BaseException | None]:
        """What `call` returned or raised. Its thread is a daemon, so that a hung one cannot keep the agent alive."""
        outcome: Future[tuple[object, BaseException | None]] = Future()
        outcome.set_running_or_notify_cancel()

        def work() -> None:
            try:
                outcome.set_result((call(), None))
            except BaseException as error:
                outcome.set_result((None, error))

        threading.Thread(target=copy_context().run, args=(work,), name="onward-handler", daemon=True).start()
        self.add(outcome)
        return await asyncio.wrap_future(outcome)

    async def join(self) -> None:
        while running := [*self._running]:
            await asyncio.gather(*map(asyncio.wrap_future, running), return_exceptions=True)


class CountingExecutor(ThreadPoolExecutor):
    """A loop's default executor. Cancelling `asyncio.to_thread` leaves its thread at work, and this tells."""

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        work = super().submit(fn, *args, **kwargs)
        if threads := _current.get(None):
            threads.add(work)
        return work

"""Tracks an attempt's threads. A thread cannot be killed, so the attempt must wait for them to end."""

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
    """Also tracks work that the current asyncio task and its children give to a `CountingExecutor`."""

    def __init__(self) -> None:
        self._running: set[Future[Any]] = set()
        _current.set(self)

    def add(self, work: Future[Any]) -> None:
        self._running.add(work)
        work.add_done_callback(self._running.discard)

    async def run(self, call: Callable[[], object]) -> tuple[object, BaseException | None]:
        """Return the result and exception of `call`. It runs on a daemon thread, which cannot block the exit."""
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
    """The event loop's default executor. It tracks `asyncio.to_thread` calls, which keep running after cancellation."""

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        work = super().submit(fn, *args, **kwargs)
        if threads := _current.get(None):
            threads.add(work)
        return work

"""Logging and signal handling for an agent that runs in a terminal."""

import asyncio
import gc
import io
import logging
import os
import signal
import sys
import threading
from collections import deque
from contextlib import AbstractAsyncContextManager, suppress
from contextvars import Context

from ..client import OnwardError
from ..domain.text import inert
from .worker import Worker

if sys.platform == "win32":
    _fast_loop = None
    _STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK)
else:
    from uvloop import new_event_loop as _fast_loop

    _STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def run_in_terminal(opening: AbstractAsyncContextManager[Worker], *, runs_handlers: bool = False) -> None:
    """Work until Ctrl-C or SIGTERM. Exit with status 2 if the agent cannot start, or the server refuses it.

    Users' handlers get the standard event loop. Without them the agent takes a faster one."""

    async def work() -> None:
        async with opening as worker:
            # Each attempt creates dozens of short-lived objects, so collect garbage less often with more slots.
            gc.set_threshold(max(gc.get_threshold()[0], 100 * worker.slots))
            await run_until_stopped(worker)

    if not logger.hasHandlers():
        log_to_terminal(quiet=not sys.stdout.isatty())
    gc.freeze()  # Keeps imported modules out of later collections.
    try:
        with asyncio.Runner(loop_factory=None if runs_handlers else _fast_loop) as runner:
            runner.run(work())
    except OnwardError as error:
        _ERRORS.write(inert(f"error: {error}") + "\n")
        raise SystemExit(2) from None
    finally:
        _OUTPUT.finish()
        _ERRORS.finish()


async def run_until_stopped(worker: Worker) -> None:
    """Run the worker, and stop it on Ctrl-C or SIGTERM. Signals are handled only on the main thread."""
    if threading.current_thread() is not threading.main_thread():
        return await worker.run()
    loop = asyncio.get_running_loop()
    unhandled = 0

    def escalate() -> None:
        nonlocal unhandled
        unhandled = 0
        worker.escalate()

    def on_signal(number: int, _: object) -> None:
        nonlocal unhandled
        unhandled += 1
        if unhandled > 2:  # The event loop is blocked, so let the signal kill the process.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        loop.call_soon_threadsafe(escalate)

    # Windows lacks the loop's `add_signal_handler`.
    previous = {number: signal.signal(number, on_signal) for number in _STOP_SIGNALS}
    try:
        await worker.run()
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


logger = logging.getLogger("onward.agent")


def log_to_terminal(*, quiet: bool) -> None:
    """Print the agent's log. With `quiet`, print only warnings."""
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    logger.addHandler(_Printer())
    logger.propagate = False


def print_output(text: str) -> None:
    """What a worker process printed outside any one attempt."""
    if text:
        _OUTPUT.write(inert(text))


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        (_ERRORS if record.levelno >= logging.WARNING else _OUTPUT).write(inert(record.getMessage()) + "\n")


class _Stream:
    """Writes from a thread of its own. If nobody reads, lines are dropped, and the agent works on."""

    _MOST_CHARACTERS = 1_000_000

    def __init__(self, name: str) -> None:
        self._name = name
        self._changed = threading.Condition()
        self._unwritten = deque[str]()
        self._size = self._dropped = 0
        self._thread: threading.Thread | None = None

    def write(self, text: str) -> None:
        with self._changed:
            if self._size > self._MOST_CHARACTERS:
                self._dropped += 1
                return
            if self._dropped:
                text, self._dropped = f"[{self._dropped:,} lines were dropped, as nobody read them]\n{text}", 0
            self._unwritten.append(text)
            self._size += len(text)
            self._changed.notify_all()
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._keep_writing, name="onward-printer", daemon=True)
                Context().run(self._thread.start)  # It is no thread of a handler's.

    def finish(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._size, timeout=1)

    def _keep_writing(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._unwritten)
                text = "".join(self._unwritten)
                self._unwritten.clear()
            with suppress(OSError, ValueError):  # A closed pipe or a full disk must not stop running tasks.
                self._write_now(text)
            with self._changed:
                self._size -= len(text)
                self._changed.notify_all()

    def _write_now(self, text: str) -> None:
        stream = getattr(sys, self._name)
        # Python cannot exit while a thread is stuck inside a buffered stream, so this writes beneath the buffer.
        buffer = getattr(stream, "buffer", None)
        if not isinstance(raw := getattr(buffer, "raw", buffer), io.RawIOBase):
            print(text, end="", file=stream, flush=True)
            return
        data = text.replace("\n", os.linesep).encode(stream.encoding, "backslashreplace")
        while data:
            data = data[raw.write(data) or len(data) :]


_OUTPUT, _ERRORS = _Stream("stdout"), _Stream("stderr")

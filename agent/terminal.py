"""Logging and signal handling for an agent that runs in a terminal."""

import asyncio
import logging
import signal
import sys
import threading
from contextlib import suppress

from ..domain.text import inert
from .worker import Worker

if sys.platform == "win32":
    _STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK)
else:
    _STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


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


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        stream = sys.stderr if record.levelno >= logging.WARNING else sys.stdout
        with suppress(OSError):  # A closed pipe or a full disk must not stop running tasks.
            print(inert(record.getMessage()), file=stream, flush=True)

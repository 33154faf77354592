"""Stops a worker on Ctrl-C or SIGTERM: gently the first time, at once the second."""

import asyncio
import signal
import sys

from .worker import Worker

if sys.platform == "win32":
    _STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK)
else:
    _STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


async def run_until_stopped(worker: Worker) -> None:
    """`worker.run`, for the main thread of a program."""
    loop = asyncio.get_running_loop()

    def escalate() -> None:
        if worker.stopping:
            worker.abort()
        else:
            worker.stop()

    def on_signal(*_: object) -> None:
        loop.call_soon_threadsafe(escalate)

    # Not the loop's `add_signal_handler`, which Windows lacks.
    previous = {number: signal.signal(number, on_signal) for number in _STOP_SIGNALS}
    try:
        await worker.run()
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)

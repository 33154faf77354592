"""A script's process tree on POSIX. `supervisor.py` controls it."""

import asyncio
import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Self

from .process import Launch, Listener

assert sys.platform != "win32"

_SUPERVISOR = (sys.executable, "-I", "-S", str(Path(__file__).with_name("supervisor.py")))


class ProcessTree:
    def __init__(self, transport: asyncio.SubprocessTransport, control: socket.socket) -> None:
        self.transport = transport
        self._control = control

    @classmethod
    async def start(cls, launch: Launch, listener: Listener) -> Self:
        ours, theirs = socket.socketpair()
        arguments = (str(theirs.fileno()), str(launch.kill_after), str(launch.folder), launch.command)
        try:
            transport, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: listener,
                *_SUPERVISOR,
                *arguments,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C in the agent's terminal must not reach it.
                **launch.options(),
            )
        except BaseException:
            ours.close()
            raise
        finally:
            theirs.close()
        ours.setblocking(False)
        return cls(transport, ours)

    def end(self) -> None:
        with suppress(OSError):
            self._control.send(b"!")

    def collect(self) -> int | None:
        """Call after the exit. Returns the script's status, or None if `end` stopped it."""
        said = b""
        with self._control, suppress(OSError):
            said = self._control.recv(64)
        numbers = [int(line) for line in said.split()]
        if len(numbers) == 2:
            return numbers[1]
        supervisor_status = self.transport.get_returncode()
        if supervisor_status and numbers:  # The supervisor was killed, so kill the script here.
            with suppress(OSError):
                os.killpg(numbers[0], signal.SIGKILL)
        return supervisor_status or None

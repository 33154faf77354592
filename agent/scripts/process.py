"""What starting a script and hearing from it have in common on every system."""

import asyncio
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any


@dataclass(frozen=True)
class Launch:
    command: str
    environment: Mapping[str, str]
    stdin: IO[bytes]
    folder: Path
    """The attempt's own files, to be removed even if the agent dies."""
    kill_after: float
    errors_apart: bool

    def options(self) -> dict[str, Any]:
        # One pipe for both streams keeps their lines in the order written.
        errors = subprocess.PIPE if self.errors_apart else subprocess.STDOUT
        return {"env": self.environment, "stdin": self.stdin, "stdout": subprocess.PIPE, "stderr": errors}


class Listener(asyncio.SubprocessProtocol):
    """Tells the exit from the end of the output, which a child left behind can put off for ever."""

    def __init__(self, on_output: Callable[[bytes], None], on_errors: Callable[[bytes], None] | None = None) -> None:
        self.errors_apart = on_errors is not None
        self._open_pipes = {1: on_output, 2: on_errors} if on_errors else {1: on_output}
        self.exited = asyncio.Event()
        self.drained = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._open_pipes[fd](data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        del self._open_pipes[fd]
        if not self._open_pipes:
            self.drained.set()

    def process_exited(self) -> None:
        self.exited.set()

"""Starting a script and reading its output: the parts that are the same on every system."""

import asyncio
import codecs
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from ..attempt import Attempt

TAIL_LINES = 10
TAIL_CHARACTERS = 2000


@dataclass(frozen=True)
class Launch:
    command: str
    environment: Mapping[str, str]
    stdin: IO[bytes]
    folder: Path
    """The attempt's temporary files. They are removed even if the agent dies."""
    kill_after: float
    errors_apart: bool

    def options(self) -> dict[str, Any]:
        # One pipe for both streams keeps their lines in the order written.
        errors = subprocess.PIPE if self.errors_apart else subprocess.STDOUT
        return {"env": self.environment, "stdin": self.stdin, "stdout": subprocess.PIPE, "stderr": errors}


class Listener(asyncio.SubprocessProtocol):
    """Reports the exit and the end of the output separately, because a child process can keep the pipe open."""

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


def checked_encoding(name: str) -> str:
    """Return the encoding's standard name. Raises `ValueError` unless it can decode any bytes."""
    try:
        "text".encode(name)
        _decoder(name).decode(b"text\xff", final=True)
    except (LookupError, ValueError):
        raise ValueError(
            f"{name!r} is not an encoding that output can be read in; give one such as utf-8, gbk, cp1252 or utf-16-le"
        ) from None
    return codecs.lookup(name).name


def _decoder(encoding: str) -> codecs.IncrementalDecoder:
    return codecs.getincrementaldecoder(encoding)(errors="backslashreplace")


class Transcript:
    def __init__(self, encoding: str, attempt: Attempt) -> None:
        self._decoder = _decoder(encoding)
        self._attempt = attempt
        self._tail = ""

    def feed(self, data: bytes, final: bool = False) -> None:
        if text := self._decoder.decode(data, final):
            self._note(text)

    def _note(self, text: str) -> None:
        self._attempt.log(text)
        self._tail = (self._tail + text)[-TAIL_CHARACTERS:]

    def after(self, message: str) -> str:
        """The message, followed by the last lines of output."""
        return "\n".join([message, *self._tail.strip().splitlines()[-TAIL_LINES:]])

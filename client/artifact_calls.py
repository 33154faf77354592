"""Calls for the files that attempts leave. No file is ever held in memory whole."""

import asyncio
import hashlib
import os
from abc import abstractmethod
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing
from typing import BinaryIO

import httpx

from ..protocol.tasks import Artifact, ArtifactPage
from .connection import Call, Connection, R, Stream, operation, segment
from .errors import OnwardError
from .task_calls import task_path

_BLOCK = 256 * 1024


class ArtifactCalls:
    connection: Connection

    @operation
    def list_artifacts(
        self, id: str | int, *, attempt: int | None = None, cursor: str | None = None
    ) -> Call[ArtifactPage]:
        return Call("GET", task_path(id, "/artifacts"), ArtifactPage, query={"attempt": attempt, "cursor": cursor})


class BlockingTransfers(ArtifactCalls):
    _http: httpx.HTTPTransport

    def upload_artifact(self, id: str | int, attempt_id: str, name: str, file: BinaryIO) -> Artifact:
        """Sends the whole of a seekable file. It can be repeated."""
        upload = _Upload(id, attempt_id, name, file)
        return self._send(upload.call, Stream(upload.blocks(), upload.size))

    def download_artifact(self, id: str | int, artifact: Artifact, file: BinaryIO) -> None:
        """Writes it to `file`, and raises `OnwardError` unless it came whole."""
        download = _Download(self.connection, id, artifact, file)
        with self.connection.reaching(), closing(self._http.handle_request(download.request)) as response:
            if not response.is_success:
                response.read()
            self.connection.check(response)
            for block in response.iter_bytes(_BLOCK):
                download.write(block)
        download.check()

    @abstractmethod
    def _send(self, call: Call[R], stream: Stream | None) -> R: ...


class AwaitingTransfers(ArtifactCalls):
    _http: httpx.AsyncHTTPTransport

    async def upload_artifact(self, id: str | int, attempt_id: str, name: str, file: BinaryIO) -> Artifact:
        upload = _Upload(id, attempt_id, name, file)
        return await self._send(upload.call, Stream(upload.blocks_off_the_loop(), upload.size))

    async def download_artifact(self, id: str | int, artifact: Artifact, file: BinaryIO) -> None:
        download = _Download(self.connection, id, artifact, file)
        with self.connection.reaching():
            async with aclosing(await self._http.handle_async_request(download.request)) as response:
                if not response.is_success:
                    await response.aread()
                self.connection.check(response)
                async for block in response.aiter_bytes(_BLOCK):
                    await asyncio.to_thread(download.write, block)
        download.check()

    @abstractmethod
    async def _send(self, call: Call[R], stream: Stream | None) -> R: ...


class _Upload:
    def __init__(self, id: str | int, attempt_id: str, name: str, file: BinaryIO) -> None:
        self.call = Call("POST", task_path(id, "/artifacts"), Artifact, query={"attempt_id": attempt_id, "name": name})
        self._file = file
        self.size = file.seek(0, os.SEEK_END)
        file.seek(0)

    def blocks(self) -> Iterator[bytes]:
        left = self.size
        while left:
            if not (block := self._file.read(min(left, _BLOCK))):
                raise OnwardError("The file shrank while it was being sent.")
            left -= len(block)
            yield block

    async def blocks_off_the_loop(self) -> AsyncIterator[bytes]:
        blocks = self.blocks()
        while block := await asyncio.to_thread(next, blocks, b""):
            yield block


class _Download:
    def __init__(self, connection: Connection, id: str | int, artifact: Artifact, file: BinaryIO) -> None:
        path = task_path(id, f"/artifacts/{artifact.attempt}/" + "/".join(map(segment, artifact.name.split("/"))))
        self.request = connection.request(Call("GET", path, Artifact))
        self._artifact = artifact
        self._file = file
        self._digest = hashlib.sha256()

    def write(self, block: bytes) -> None:
        self._digest.update(block)
        self._file.write(block)

    def check(self) -> None:
        if self._digest.hexdigest() != self._artifact.sha256:
            raise OnwardError(
                f"{self._artifact.name} does not match its SHA-256: it is damaged, or was changed on the way."
            )

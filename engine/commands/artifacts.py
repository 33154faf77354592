"""Takes in and reads out attempts' files. Each chunk is a command of its own, so other work passes between them."""

import hashlib
import secrets
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

from ...domain.access import Caller
from ...domain.errors import AlreadyExists, Conflict, NotFound
from ...domain.task import attempts
from ...domain.task.aggregate import task_stream
from ...domain.task.artifacts import TooLarge, check_name, name_problem, size_problem
from ...store.database import Connection, StoreError
from ...store.tables import artifacts, leases
from ...store.tables.artifacts import CHUNK_BYTES, Stored
from ..engine import Engine
from ..repository import load_task
from ..writer.command import Command
from ..writer.unit_of_work import Batch
from ..writer.writer import Overloaded


@dataclass(frozen=True, slots=True)
class Upload:
    task_id: str
    attempt_id: str
    caller: Caller
    name: str
    size: int


@dataclass(slots=True)
class _Step(Command[Stored | None]):
    """Returns the file of that name, once there is one."""

    file: Upload
    upload: str

    def streams(self) -> Iterable[str]:
        return (task_stream(self.file.task_id),)

    def fenced_attempt(self, batch: Batch) -> int:
        task = batch.task(self.file.task_id)
        attempts.check_owner(task, self.file.attempt_id, self.file.caller.agent)
        return attempts.at_work(task, self.file.attempt_id).number


@dataclass(slots=True)
class _Begin(_Step):
    def run(self, batch: Batch) -> Stored | None:
        db, file, attempt = batch.db, self.file, self.fenced_attempt(batch)
        if stored := artifacts.find(db, file.task_id, attempt, file.name):
            return stored
        if problem := size_problem(file.size, *artifacts.usage_beside(db, file.task_id, attempt, file.name)):
            raise TooLarge(f"{file.name} was not kept: {problem}.")
        return artifacts.begin(db, file.task_id, self.upload, attempt, file.name, file.size)


@dataclass(slots=True)
class _Append(_Step):
    position: int
    data: bytes
    sha256: str | None

    def run(self, batch: Batch) -> Stored | None:
        db, file, attempt = batch.db, self.file, self.fenced_attempt(batch)
        if not artifacts.append(db, file.task_id, self.upload, self.position, self.data, self.sha256):
            raise Conflict(f"This upload of {file.name} stalled, or a later one took its place.")
        leases.note_activity(db, file.attempt_id, batch.now)
        return artifacts.find(db, file.task_id, attempt, file.name) if self.sha256 else None


@dataclass(slots=True)
class _Abandon(Command[None]):
    task_id: str
    upload: str

    def run(self, batch: Batch) -> None:
        artifacts.abandon(batch.db, self.task_id, self.upload)


class _Sweep(Command[None]):
    def run(self, batch: Batch) -> None:
        artifacts.sweep(batch.db)


async def receive(engine: Engine, file: Upload, body: AsyncIterable[bytes]) -> tuple[Stored, bool]:
    """The stored file, and whether it is new. `body` gives exactly `file.size` bytes, or raises."""
    check_name(file.name)
    upload = secrets.token_hex(8)
    if known := await engine.run(_Begin(file, upload)):
        if known.size != file.size or known.sha256 != await _sha256(body):
            raise AlreadyExists(f"This attempt has already kept {file.name}, with other content. Use another name.")
        return known, False
    try:
        return await _store(engine, file, upload, body), True
    except Exception:
        with suppress(StoreError, Overloaded):
            await engine.run(_Abandon(file.task_id, upload))
        raise
    finally:
        with suppress(StoreError, Overloaded):  # What is left falls to the next upload.
            while await engine.read(artifacts.first_abandoned):
                await engine.run(_Sweep())


async def _store(engine: Engine, file: Upload, upload: str, body: AsyncIterable[bytes]) -> Stored:
    digest, held, positions = hashlib.sha256(), bytearray(), count()
    async for piece in body:
        digest.update(piece)
        held += piece
        while len(held) > CHUNK_BYTES:
            await engine.run(_Append(file, upload, next(positions), bytes(held[:CHUNK_BYTES]), None))
            del held[:CHUNK_BYTES]
    stored = await engine.run(_Append(file, upload, next(positions), bytes(held), digest.hexdigest()))
    assert stored
    return stored


async def _sha256(body: AsyncIterable[bytes]) -> str:
    digest = hashlib.sha256()
    async for piece in body:
        digest.update(piece)
    return digest.hexdigest()


def listed(db: Connection, task_id: str, attempt: int | None, after: tuple[int, str], limit: int) -> list[Stored]:
    load_task(db, task_id)
    return artifacts.page(db, task_id, attempt, after, limit)


def named(db: Connection, task_id: str, attempt: int, name: str) -> Stored:
    task = load_task(db, task_id)
    possible = 0 < attempt <= len(task.attempts) and not name_problem(name)
    if possible and (stored := artifacts.find(db, task_id, attempt, name)):
        return stored
    raise NotFound(f"Attempt {attempt} of task {task_id} has no such file. `onward artifacts` lists what it has.")


async def content(engine: Engine, task_id: str, file: Stored) -> AsyncIterator[bytes]:
    """A snapshot for each chunk, so that a slow reader holds no connection to the database."""
    position = sent = 0
    while sent < file.size:
        data = await engine.read(artifacts.chunk, task_id, file.upload, position)
        if not data:
            raise NotFound(f"{file.name} of task {task_id} was purged while it was being read, or is damaged.")
        yield data
        position, sent = position + 1, sent + len(data)

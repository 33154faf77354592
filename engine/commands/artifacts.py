"""Takes in attempts' files. Each chunk is a command of its own, so other work passes between them."""

import hashlib
import secrets
from collections.abc import AsyncIterable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

from ...domain.access import Caller
from ...domain.errors import AlreadyExists, Conflict
from ...domain.task import attempts
from ...domain.task.aggregate import task_stream
from ...domain.task.artifacts import TooLarge, check_name, size_problem
from ...store.database import StoreError
from ...store.tables import artifacts, leases
from ...store.tables.artifacts import CHUNK_BYTES, Stored
from ..engine import Engine
from ..writer.unit_of_work import Command, UnitOfWork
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

    def fenced_attempt(self, uow: UnitOfWork) -> int:
        task = uow.task(self.file.task_id)
        attempts.check_owner(task, self.file.attempt_id, self.file.caller.agent)
        return attempts.at_work(task, self.file.attempt_id).number


@dataclass(slots=True)
class _Begin(_Step):
    def run(self, uow: UnitOfWork) -> Stored | None:
        db, file, attempt = uow.db, self.file, self.fenced_attempt(uow)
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

    def run(self, uow: UnitOfWork) -> Stored | None:
        db, file, attempt = uow.db, self.file, self.fenced_attempt(uow)
        if not artifacts.append(db, file.task_id, self.upload, self.position, self.data, self.sha256):
            raise Conflict(f"This upload of {file.name} stalled, or a later one took its place.")
        leases.note_activity(db, file.attempt_id, uow.clock.now)
        return artifacts.find(db, file.task_id, attempt, file.name) if self.sha256 else None


@dataclass(slots=True)
class _Abandon(Command[None]):
    task_id: str
    upload: str

    def run(self, uow: UnitOfWork) -> None:
        artifacts.abandon(uow.db, self.task_id, self.upload)


class _Sweep(Command[None]):
    def run(self, uow: UnitOfWork) -> None:
        artifacts.sweep(uow.db)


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
        with suppress(StoreError, Overloaded):  # The next upload deletes whatever is left.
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

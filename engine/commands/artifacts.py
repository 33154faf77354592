"""Takes in attempts' files. Each chunk is a command of its own, so other work passes between them."""

import hashlib
import secrets
from collections.abc import AsyncIterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

from ...domain.access import Caller
from ...domain.errors import AlreadyExists, Conflict
from ...domain.task import attempts
from ...domain.task.artifacts import TooLarge, check_name, size_problem
from ...store.database import StoreError
from ...store.log import BYTES_TO_AN_EFFORT
from ...store.tables import artifacts, leases
from ...store.tables.artifacts import CHUNK_BYTES, Stored
from ..engine import Engine
from ..writer.unit_of_work import UnitOfWork, command
from ..writer.writer import Overloaded


@dataclass(frozen=True, slots=True)
class Upload:
    task_id: str
    attempt_id: str
    caller: Caller
    name: str
    size: int


def _fenced_attempt(uow: UnitOfWork, file: Upload) -> int:
    task = uow.task(file.task_id)
    attempts.check_owner(task, file.attempt_id, file.caller.agent)
    return attempts.may_upload(task, file.attempt_id, uow.clock.time).number


@command
def _begin(uow: UnitOfWork, file: Upload, upload: str) -> Stored | None:
    """Returns the file of that name, if there is one already."""
    db, attempt = uow.db, _fenced_attempt(uow, file)
    if stored := artifacts.find(db, file.task_id, attempt, file.name):
        return stored
    if problem := size_problem(file.size, *artifacts.usage_beside(db, file.task_id, attempt, file.name)):
        raise TooLarge(f"{file.name} was not kept: {problem}.")
    return artifacts.begin(db, file.task_id, upload, attempt, file.name, file.size)


@command
def _append(uow: UnitOfWork, file: Upload, upload: str, position: int, data: bytes, sha: str | None) -> Stored | None:
    """The last chunk comes with `sha`, and returns the file."""
    db, attempt = uow.db, _fenced_attempt(uow, file)
    if not artifacts.append(db, file.task_id, upload, position, data, sha):
        raise Conflict(f"This upload of {file.name} stalled, or a later one took its place.")
    uow.spend(len(data) // BYTES_TO_AN_EFFORT)
    leases.note_activity(db, file.attempt_id, uow.clock.now)
    return artifacts.find(db, file.task_id, attempt, file.name) if sha else None


@command
def _abandon(uow: UnitOfWork, task_id: str, upload: str) -> None:
    artifacts.abandon(uow.db, task_id, upload)


@command
def _sweep(uow: UnitOfWork) -> None:
    artifacts.sweep(uow.db)


async def receive(engine: Engine, file: Upload, body: AsyncIterable[bytes]) -> tuple[Stored, bool]:
    """The stored file, and whether it is new. `body` gives exactly `file.size` bytes, or raises."""
    check_name(file.name)
    upload = secrets.token_hex(8)
    if known := await engine.run(_begin(file, upload)):
        if known.size != file.size or known.sha256 != await _sha256(body):
            raise AlreadyExists(f"This attempt has already kept {file.name}, with other content. Use another name.")
        return known, False
    try:
        return await _store(engine, file, upload, body), True
    except Exception:
        with suppress(StoreError, Overloaded):
            await engine.run(_abandon(file.task_id, upload))
        raise
    finally:
        with suppress(StoreError, Overloaded):  # The next upload deletes whatever is left.
            while await engine.read(artifacts.first_abandoned):
                await engine.run(_sweep())


async def _store(engine: Engine, file: Upload, upload: str, body: AsyncIterable[bytes]) -> Stored:
    digest, held, positions = hashlib.sha256(), bytearray(), count()
    async for piece in body:
        digest.update(piece)
        held += piece
        while len(held) > CHUNK_BYTES:
            await engine.run(_append(file, upload, next(positions), bytes(held[:CHUNK_BYTES]), None))
            del held[:CHUNK_BYTES]
    stored = await engine.run(_append(file, upload, next(positions), bytes(held), digest.hexdigest()))
    assert stored
    return stored


async def _sha256(body: AsyncIterable[bytes]) -> str:
    digest = hashlib.sha256()
    async for piece in body:
        digest.update(piece)
    return digest.hexdigest()

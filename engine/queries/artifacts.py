"""Reads the files that attempts have left."""

from collections.abc import AsyncIterator

from ...domain.errors import NotFound
from ...domain.task.artifacts import name_problem
from ...store.database import Connection
from ...store.tables import artifacts
from ...store.tables.artifacts import Stored
from ..engine import Engine
from ..repository import load_task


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

"""Hands the slot of a finished attempt straight to the next task. `adr/0019-refills.md` says why that is safe."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...domain.task.aggregate import Task
from ...domain.task.attempts import refill_id
from ...store.tables import leases
from ..writer.command import Command
from ..writer.unit_of_work import Batch
from .claims import Claim, note_presence


@dataclass(slots=True)
class Refill(Command[list[Task]]):
    """A claim that starts a task for each of its request's finishes. A repeated finish gets the same task again."""

    reads_tables = True

    agent: str
    finished: Sequence[str]
    """Attempt ids."""
    claim: Claim | None

    def run(self, batch: Batch) -> list[Task]:
        # Only the request that brought a finish can refill its slot, so a late copy of it starts nothing.
        fresh = [refill_id(each) for each in dict.fromkeys(self.finished) if each in batch.freed]
        repeated = [refill_id(each) for each in self.finished if each not in batch.freed]
        batch.freed.difference_update(self.finished)
        again = self._still_running(batch, repeated) if repeated else []
        if self.claim is None:
            return again
        note_presence(batch, [self.claim])
        return self.claim.take(batch, again, fresh)

    def _still_running(self, batch: Batch, attempt_ids: Sequence[str]) -> list[Task]:
        batch.flush()
        holders = {(each, self.agent) for each in attempt_ids}
        return [
            task
            for task in batch.sound_tasks(sorted(set(leases.tasks_of(batch.db, attempt_ids))))
            if task.status == "running" and (task.attempts[-1].attempt_id, task.attempts[-1].agent) in holders
        ]

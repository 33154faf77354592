"""The command that takes in a task from another system."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ...domain.dispatch.queues import NO_RULES, Queue, queue_stream
from ...domain.task.aggregate import Task, task_stream
from ...domain.task.imports import import_task
from ..writer.command import Command
from ..writer.unit_of_work import Batch

Change = Literal["created", "updated", "unchanged"]


@dataclass(slots=True)
class Import(Command[tuple[str, Change]]):
    id: str
    record: Mapping[str, Any]
    actor: str
    preview: bool = False

    def streams(self) -> Iterable[str]:
        return (task_stream(self.id),)

    def run(self, batch: Batch) -> tuple[str, Change]:
        existing = batch.find(Task, task_stream(self.id))
        queue = batch.find(Queue, queue_stream(self.record.get("queue") or "default"))
        events = import_task(
            existing, self.id, self.record, queue.rules if queue else NO_RULES, batch.stamp(self.actor)
        )
        if not self.preview:
            batch.record(events)
        return self.id, "created" if existing is None else "updated" if events else "unchanged"

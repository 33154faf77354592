"""The command that makes tasks."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..domain import submitting
from ..domain.task import Task, task_stream
from .batch import Batch
from .command import Command


class Submitted(NamedTuple):
    task: Task
    is_new: bool


@dataclass(slots=True)
class Submit(Command[Submitted]):
    id: str | None
    asked: Mapping[str, Any]
    actor: str

    def streams(self) -> Iterable[str]:
        return (task_stream(self.id),) if self.id else ()

    def run(self, batch: Batch) -> Submitted:
        existing = batch.find(Task, task_stream(self.id)) if self.id else None
        task_id = self.id or batch.new_id()
        batch.record(submitting.submit(existing, task_id, self.asked, batch.stamp(self.actor)))
        return Submitted(batch.task(task_id), existing is None)

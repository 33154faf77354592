"""The command by which an operator changes a task."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ..domain.event import Event, Stamp
from ..domain.operating import check_version
from ..domain.task import Task, task_stream
from .batch import Batch
from .command import Command
from .loading import Affected

Decide = Callable[[Task, Stamp], list[Event]]


@dataclass(slots=True)
class Operate(Command[Affected]):
    task_id: str
    decide: Decide
    actor: str
    expected_version: int | None = None

    def streams(self) -> Iterable[str]:
        return (task_stream(self.task_id),)

    def run(self, batch: Batch) -> Affected:
        task = batch.task(self.task_id)
        check_version(task, self.expected_version)
        batch.record(self.decide(task, batch.stamp(self.actor)))
        return Affected(batch.shown(self.task_id))

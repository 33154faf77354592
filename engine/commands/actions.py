"""The commands by which an operator changes a task."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from inspect import signature
from typing import Any

from ...domain.event import Event
from ...domain.task.actions import check_version
from ...domain.task.aggregate import task_stream
from ..repository import Affected
from ..writer.unit_of_work import Command, UnitOfWork


@dataclass(slots=True)
class Operate(Command[Affected]):
    task_id: str
    rule: Callable[..., list[Event]]
    """It is given the task, a stamp, and those of `fields` and of the look-ups that it names."""
    actor: str
    expected_version: int | None = None
    fields: dict[str, Any] = field(default_factory=dict[str, Any])

    def streams(self) -> Iterable[str]:
        return (task_stream(self.task_id),)

    def run(self, uow: UnitOfWork) -> Affected:
        task, wanted = uow.task(self.task_id), signature(self.rule).parameters
        check_version(task, self.expected_version)
        offered = {**self.fields, "look_up": uow.dependencies, "pauses_of": uow.pauses}
        arguments = {name: value for name, value in offered.items() if name in wanted}
        uow.record(self.rule(task, uow.clock.stamp(self.actor), **arguments))
        return Affected(uow.shown(self.task_id))

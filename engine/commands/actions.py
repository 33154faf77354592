"""The command by which an operator changes a task."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...domain.event import Event, Stamp
from ...domain.task.actions import amend, check_version, release
from ...domain.task.aggregate import Task, task_stream
from ..repository import Affected
from ..writer.unit_of_work import Command, UnitOfWork

Decide = Callable[[Task, Stamp], list[Event]]


@dataclass(slots=True)
class Operate(Command[Affected]):
    task_id: str
    decide: Decide
    actor: str
    expected_version: int | None = None

    def streams(self) -> Iterable[str]:
        return (task_stream(self.task_id),)

    def run(self, uow: UnitOfWork) -> Affected:
        task = uow.task(self.task_id)
        check_version(task, self.expected_version)
        uow.record(self.decide(task, uow.clock.stamp(self.actor)))
        return Affected(uow.shown(self.task_id))


@dataclass(slots=True)
class Amend(Command[Affected]):
    task_id: str
    changes: Mapping[str, Any]
    reason: str | None
    actor: str
    expected_version: int | None = None

    def streams(self) -> Iterable[str]:
        return (task_stream(self.task_id),)

    def run(self, uow: UnitOfWork) -> Affected:
        decide = partial(
            amend, reason=self.reason, changes=self.changes, look_up=uow.dependencies, pauses_of=uow.pauses
        )
        return Operate(self.task_id, decide, self.actor, self.expected_version).run(uow)


@dataclass(slots=True)
class Release(Command[Affected]):
    task_id: str
    reason: str | None
    actor: str
    expected_version: int | None = None

    def streams(self) -> Iterable[str]:
        return (task_stream(self.task_id),)

    def run(self, uow: UnitOfWork) -> Affected:
        decide = partial(release, reason=self.reason, pauses_of=uow.pauses)
        return Operate(self.task_id, decide, self.actor, self.expected_version).run(uow)

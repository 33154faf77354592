"""The commands that make tasks, and those by which an operator changes one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import signature
from typing import Any, Literal

from ...domain.access import Caller
from ...domain.dispatch.queues import DEFAULT_SETTINGS, Queue, queue_stream
from ...domain.errors import Forbidden, TaskExists
from ...domain.event import Event
from ...domain.task import credentials, resubmission, submission
from ...domain.task.actions import check_version
from ...domain.task.aggregate import Task, task_stream
from ...domain.task.archived import ArchivedTask
from ...domain.task.imports import import_task
from ..dispatch.dependents import finish_telling
from ..repository import Affected, Shown
from ..writer.unit_of_work import Command, TaskCommand, UnitOfWork


@dataclass(slots=True)
class Operate(TaskCommand[Affected]):
    rule: Callable[..., list[Event]]
    """It is given the task, a stamp, and those of `fields` and of the look-ups that it names."""
    actor: str
    expected_version: int | None = None
    fields: dict[str, Any] = field(default_factory=dict[str, Any])
    only_own: bool = False
    """The actor must have submitted the task."""

    def run(self, uow: UnitOfWork) -> Affected:
        task, wanted = uow.task(self.task_id), signature(self.rule).parameters
        if self.only_own and task.submitted.actor != self.actor:
            raise Forbidden(f"Token {self.actor} did not submit task {task.id}, so only an operator can cancel it.")
        check_version(task, self.expected_version)
        uow.spend(2)
        offered = {**self.fields, "look_up": uow.dependencies, "pauses_of": uow.pauses}
        arguments = {name: value for name, value in offered.items() if name in wanted}
        uow.record(events := self.rule(task, uow.clock.stamp(self.actor), **arguments))
        return Affected(uow.shown(self.task_id), changed=bool(events))


@dataclass(slots=True)
class Submit(Command[Affected]):
    id: str | None
    asked: Mapping[str, Any]
    actor: str

    def streams(self) -> Iterable[str]:
        return (self._queue_stream(), task_stream(self.id)) if self.id else (self._queue_stream(),)

    def run(self, uow: UnitOfWork) -> Affected:
        existing = uow.owner_of(self.id) if self.id else None
        queue = uow.find(Queue, self._queue_stream())
        task_id, rules = self.id or uow.new_task_id(), queue.rules if queue else DEFAULT_SETTINGS
        if uow.scope:
            uow.scope.check_id(task_id, existing and existing.placement)
        uow.record(
            submission.submit(existing, task_id, self.asked, rules, uow.clock.stamp(self.actor), uow.dependencies)
        )
        if isinstance(existing, ArchivedTask):
            return Affected(Shown(existing.outline(), rules, archived=True))
        return Affected(Shown(uow.task(task_id), rules) if existing is None else uow.shown(task_id), existing is None)

    def _queue_stream(self) -> str:
        return queue_stream(self.asked.get("queue") or "default")


@dataclass(slots=True)
class SubmitFromAttempt(Submit):
    caller: Caller

    def run(self, uow: UnitOfWork) -> Affected:
        # A repeat would show the task, and `after` would hand on its result.
        named = [*filter(None, [self.id]), *(self.asked.get("after") or ())]
        credentials.check_owned(self.caller, uow.dependencies(named))
        credentials.check_allowed(self.caller, self.asked)
        return Submit.run(self, uow)


def submit_as(caller: Caller, task_id: str | None, asked: Mapping[str, Any]) -> Submit:
    if scope := caller.scope:
        task_id, asked = task_id and scope.whole_id(task_id), scope.completed(asked)
    elif caller.attempt and caller.attempt.group and not asked.get("group"):
        asked = {**asked, "group": caller.attempt.group}
    return (
        SubmitFromAttempt(task_id, asked, caller.name, caller)
        if caller.attempt
        else Submit(task_id, asked, caller.name)
    )


@dataclass(slots=True)
class Resubmit(TaskCommand[Affected]):
    new_id: str | None
    changes: Mapping[str, Any]
    force: bool
    reason: str | None
    actor: str
    expected_version: int | None = None
    redo: Sequence[str] | None = None

    def run(self, uow: UnitOfWork) -> Affected:
        task = uow.task(self.task_id)
        if task.successor and self._repeats(task, uow.task(task.successor)):
            return Affected(uow.shown(task.successor), changed=False)
        check_version(task, self.expected_version)
        finish_telling(uow, task)
        if uow.scope and self.new_id:
            uow.scope.check_id(self.new_id, None)
        new_id = self.new_id or resubmission.successor_id(task)
        if new_id is None or uow.owner_of(new_id):
            if self.new_id:
                raise TaskExists(f"The id {new_id} is taken. Give another, or none.", fields=["id"])
            new_id = uow.new_task_id()
        stamp, changes = uow.clock.stamp(self.actor), self.changes
        uow.record(
            resubmission.resubmit(task, stamp, self.reason, new_id, changes, self.force, uow.dependencies, self.redo)
        )
        return Affected(uow.shown(new_id), True)

    def _repeats(self, task: Task, successor: Task) -> bool:
        same = not submission.differing_fields(resubmission.resubmitted_plan(task, self.changes), successor.submitted)
        before, after = task.journal.steps, successor.journal.steps
        renewed = {name for name, each in after.items() if name in before and each.generation > before[name].generation}
        same = same and renewed == {
            name for name in self.redo or () if name not in before or before[name].type in ("step", "child")
        }
        return same and self.new_id in (None, successor.id)


Change = Literal["created", "updated", "unchanged"]


@dataclass(slots=True)
class Import(TaskCommand[tuple[str, Change]]):
    record: Mapping[str, Any]
    actor: str
    preview: bool = False

    def run(self, uow: UnitOfWork) -> tuple[str, Change]:
        existing = uow.owner_of(self.task_id)
        queue = uow.find(Queue, queue_stream(self.record.get("queue") or "default"))
        events = import_task(
            existing, self.task_id, self.record, queue.rules if queue else DEFAULT_SETTINGS, uow.clock.stamp(self.actor)
        )
        if not self.preview:
            uow.record(events)
        return self.task_id, "created" if existing is None else "updated" if events else "unchanged"

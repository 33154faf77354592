"""The calls that a workflow's attempt makes, and signals."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from ...domain.access import ADMIN_ACTOR, Caller
from ...domain.dispatch.queues import DEFAULT_SETTINGS, Queue, queue_stream
from ...domain.errors import StaleAttempt
from ...domain.event import Event, Stamp
from ...domain.task import attempts, credentials
from ...domain.task.aggregate import Task, task_stream
from ...domain.workflow import children, steps, waits
from ...domain.workflow.journal import Signal, Step
from ...store.tables import agents, leases, tokens
from ..dispatch.children import catch_up
from ..writer.unit_of_work import UnitOfWork, WorkflowCommand
from .attempts import Report

_WORTH_NOTING = timedelta(seconds=1)


class Answer(NamedTuple):
    task: Task
    now: datetime
    step: Step | None = None
    is_late: bool = False
    ended: Sequence[str] | None = None
    """For a join: the ids of the children, if all have ended."""


@dataclass(slots=True)
class StepCommand(WorkflowCommand[Answer]):
    attempt_id: str
    caller: Caller

    def run(self, uow: UnitOfWork) -> Answer:
        task = self.task(uow)
        attempts.check_owner(task, self.attempt_id, self.caller.agent)
        credentials.check_own_attempt(self.caller, task, self.attempt_id)
        stamp = uow.clock.stamp(self.caller.name)
        answer = self.decide(uow, task, stamp)
        # Steps are a sign of life. The lease has its start, so a short attempt costs no write.
        if stamp.at - task.attempts[-1].claimed_at > _WORTH_NOTING and uow.traffic.is_due(self.attempt_id):
            leases.note_activity(uow.db, self.attempt_id, uow.clock.now)
        return answer

    @abstractmethod
    def decide(self, uow: UnitOfWork, task: Task, stamp: Stamp) -> Answer: ...

    def _recorded(self, uow: UnitOfWork, events: Sequence[Event], name: str, stamp: Stamp) -> Answer:
        uow.record(events)
        task = uow.task(self.task_id)
        return Answer(
            task, max(stamp.at, task.updated_at), task.journal.steps[name], not steps.holds(task, self.attempt_id)
        )


@dataclass(slots=True)
class Reach(StepCommand):
    """The start of a step, a sleep or a wait."""

    name: str
    rule: Callable[[Task, Stamp, str, str], list[Event]]

    def decide(self, uow: UnitOfWork, task: Task, stamp: Stamp) -> Answer:
        return self._recorded(uow, self.rule(task, stamp, self.attempt_id, self.name), self.name, stamp)


@dataclass(slots=True)
class FinishStep(StepCommand):
    name: str
    number: int
    report: Report

    def decide(self, uow: UnitOfWork, task: Task, stamp: Stamp) -> Answer:
        report = self.report.as_of(stamp.at)
        jitter = uow.settings.random.random() if report.error else 0
        try:
            events = steps.finish(task, stamp, self.name, self.number, report, jitter)
            return self._recorded(uow, events, self.name, stamp)
        except StaleAttempt as stale:
            uow.record(stale.notes)
            raise
        finally:
            for successor in uow.undamaged_tasks([task.successor] if task.successor and not task.purged else []):
                uow.record(steps.stop_repeat(uow.task(task.id), successor, stamp, self.name, report))


@dataclass(slots=True)
class Spawn(StepCommand):
    name: str
    asked: Mapping[str, Any]
    child_id: str | None
    detached: bool
    arguments: str | None

    def decide(self, uow: UnitOfWork, task: Task, stamp: Stamp) -> Answer:
        steps.check_holder(task, self.attempt_id)
        asked = {"trigger": "spawn", **self.asked, "queue": self.asked.get("queue") or task.spec.queue}
        asked |= {name: asked.get(name) or getattr(task.spec, name) for name in ("group", "traceparent")}
        if not ((known := task.journal.steps.get(self.name)) and known.child):
            self._check_allowed(uow, task, asked)
        queue = uow.find(Queue, queue_stream(asked["queue"]))
        events = children.spawn(
            *(task, stamp, self.attempt_id, self.name, asked, self.child_id, self.detached, self.arguments),
            queue.rules if queue else DEFAULT_SETTINGS,
            lambda task_id: uow.find(Task, task_stream(task_id)),
            uow.dependencies,
        )
        return self._recorded(uow, events, self.name, stamp)

    def _check_allowed(self, uow: UnitOfWork, task: Task, asked: Mapping[str, Any]) -> None:
        """Whoever sends the call, the child is submitted with the rights of the attempt."""
        known = agents.read(uow.db, [task.attempts[-1].agent]) if asked["queue"] != task.spec.queue else []
        claimed_by = task.attempts[-1].claimed_by
        limit = None if claimed_by == ADMIN_ACTOR else tokens.scope_of(uow.db, claimed_by)
        caller = credentials.caller_for(task, self.attempt_id, known[0].offer.queues if known else None, limit)
        assert caller
        credentials.check_allowed(caller, asked)
        credentials.check_owned(caller, uow.dependencies(asked.get("after") or ()))


@dataclass(slots=True)
class Join(StepCommand):
    names: Sequence[str]

    def decide(self, uow: UnitOfWork, task: Task, stamp: Stamp) -> Answer:
        uow.spend(len(self.names) // 20)
        task = catch_up(uow, task, children.joining(task, self.attempt_id, self.names))
        joined = children.joining(task, self.attempt_id, self.names)
        uow.record(children.join(task, stamp, joined))
        ended = [str(each.child) for each in joined] if all(each.ended_as for each in joined) else None
        return Answer(task, stamp.at, ended=ended)


@dataclass(slots=True)
class SendSignal(WorkflowCommand[tuple[int, Signal, bool]]):
    """Returns the signal with its number, and whether it is new."""

    name: str
    payload: str | None
    key: str | None
    caller: Caller
    seen_wait: str | None = None

    def run(self, uow: UnitOfWork) -> tuple[int, Signal, bool]:
        task = self.task(uow)
        credentials.check_owned(self.caller, uow.dependencies([task.id]))
        events = waits.send(task, uow.clock.stamp(self.caller.name), self.name, self.payload, self.key)
        if events and self.seen_wait:
            waits.check_still_waiting(task, self.seen_wait, self.name)
        uow.record(events)
        journal = uow.task(task.id).journal
        number = len(journal.signals) if events else journal.signal_keys[self.name, str(self.key)]
        return number, journal.signals[number], bool(events)

"""The commands on schedules. A tick's entry and its task are made in one commit."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfoNotFoundError

from ...domain.access import SYSTEM_ACTOR
from ...domain.errors import Invalid, Refusal, TaskExists
from ...domain.event import Event, Stamp
from ...domain.schedules import due_ticks, ticks
from ...domain.schedules.schedule import (
    Definition,
    Schedule,
    check_version,
    define,
    existing,
    pause,
    resume,
    schedule_stream,
)
from ...domain.schedules.ticks import Standing, Tick, TickEvent, tick_stream
from ...domain.task import dependencies
from ...domain.task.aggregate import Task, task_stream
from ..queries import schedules
from ..repository import Affected
from ..writer.unit_of_work import Batch, Command
from .submissions import Submit

Change = Callable[[Schedule, Stamp, str | None], list[Event]]


@dataclass(slots=True)
class SetSchedule(Command[Schedule]):
    name: str
    definition: Definition
    paused: bool | None
    """None leaves it as it is."""
    reason: str | None
    actor: str

    def run(self, batch: Batch) -> Schedule:
        before, stamp = batch.find(Schedule, schedule_stream(self.name)), batch.stamp(self.actor)
        self._check_after(batch)
        _change(batch, before, define(before, self.name, self.definition, stamp, self.reason))
        if self.paused is None:
            return _schedule(batch, self.name)
        change = pause if self.paused else resume
        return ChangeSchedule(self.name, change, self.reason, self.actor).run(batch)

    def _check_after(self, batch: Batch) -> None:
        task_id = ticks.task_id(self.name, batch.time)
        try:
            after = self.definition.task.get("after") or ()
            dependencies.check(task_id, after, "finished", batch.dependencies, is_new=True)
        except Invalid as refusal:
            raise Invalid("task.after", refusal.details["errors"][0]["message"]) from None


@dataclass(slots=True)
class ChangeSchedule(Command[Schedule]):
    name: str
    change: Change
    reason: str | None
    actor: str
    expected_version: int | None = None

    def run(self, batch: Batch) -> Schedule:
        before = _schedule(batch, self.name)
        check_version(before, self.expected_version)
        _change(batch, before, self.change(before, batch.stamp(self.actor), self.reason))
        return batch.find(Schedule, before.stream) or before


@dataclass(slots=True)
class RunSchedule(Command[Affected]):
    """An operator's word overrides a pause and an overlap, but a tick still has only one task."""

    name: str
    tick: datetime | None
    actor: str
    seen: tuple[int, str | None] | None = None
    """The schedule's version and its newest task, as the person who asks was shown them."""

    def run(self, batch: Batch) -> Affected:
        standing = _standing(batch, _schedule(batch, self.name))
        tick = due_ticks.tick_by_hand(standing.schedule, self.tick, batch.time)
        if self.seen:
            due_ticks.check_unchanged(standing, *self.seen)
        made = _submit(batch, standing.schedule, tick, self.actor)
        if made.is_new:
            busy, stamp = _busy(batch, standing), batch.stamp(self.actor)
            batch.record([ticks.fired(standing, tick, busy, stamp, by_hand=True)])
        return made


@dataclass(slots=True)
class Fire(Command[None]):
    """Deals with a schedule's due ticks, if no other server has."""

    name: str

    def run(self, batch: Batch) -> None:
        standing = _standing(batch, _schedule(batch, self.name))
        due = due_ticks.due(standing, _busy(batch, standing), batch.time)
        for period, cause in due.skips:
            standing = _enter(batch, standing, ticks.skipped(standing, period, cause, _stamp(batch)))
        for tick in due.runs:
            try:
                _submit(batch, standing.schedule, tick, SYSTEM_ACTOR)
                entry = ticks.fired(standing, tick, _busy(batch, standing), _stamp(batch))
            except Refusal as refusal:
                entry = ticks.failed(standing, tick, str(refusal), _stamp(batch))
            standing = _enter(batch, standing, entry)


@dataclass(slots=True)
class GiveUp(Command[None]):
    """Records that `Fire` broke. The error's own words may quote content, so only its type is kept."""

    name: str
    error: Exception

    def run(self, batch: Batch) -> None:
        standing, tick = _standing(batch, _schedule(batch, self.name)), batch.time
        problem = f"The server met {type(self.error).__name__}; its log has the details."
        try:
            period = due_ticks.passed_over(standing, tick)
            if period is None:
                return
            tick = period.last
        except ZoneInfoNotFoundError:
            problem = f"The server does not know the time zone {standing.schedule.definition.timezone}."
        batch.record([ticks.failed(standing, tick, problem, _stamp(batch))])


def _schedule(batch: Batch, name: str) -> Schedule:
    return existing(batch.find(Schedule, schedule_stream(name)), name)


def _standing(batch: Batch, schedule: Schedule) -> Standing:
    entries = schedules.count_entries(batch.db, schedule.id)
    standing = Standing(schedule, entries, schedules.tally(batch.db, schedule.id, entries))
    # Those of this batch are not in the table yet.
    while isinstance(entry := batch.loaded.get(tick_stream(schedule.id, standing.entries + 1)), Tick):
        standing = Standing(schedule, standing.entries + 1, entry.event.tally)
    return standing


def _enter(batch: Batch, standing: Standing, entry: TickEvent) -> Standing:
    batch.record([entry])
    return Standing(standing.schedule, standing.entries + 1, entry.tally)


def _change(batch: Batch, before: Schedule | None, events: list[Event]) -> None:
    if before and events:
        standing, stamp = _standing(batch, before), Stamp(events[0].at, events[0].actor)
        with suppress(ZoneInfoNotFoundError):  # This change may be the cure.
            if period := due_ticks.passed_over(standing, stamp.at):
                batch.record([ticks.skipped(standing, period, "changed", stamp)])
    batch.record(events)


def _submit(batch: Batch, schedule: Schedule, tick: datetime, actor: str) -> Affected:
    task_id = ticks.task_id(schedule.id, tick)
    taken = batch.find(Task, task_stream(task_id))
    if taken is None:
        return Submit(task_id, ticks.submission(schedule.definition, tick), actor).run(batch)
    if taken.submitted.scheduled_for != tick:
        raise TaskExists(f"The id {task_id} is taken by a task that this schedule did not make.", fields=["id"])
    return Affected(batch.shown(task_id))


def _busy(batch: Batch, standing: Standing) -> list[str]:
    return due_ticks.still_busy(batch.sound_tasks(standing.tally.tasks))


def _stamp(batch: Batch) -> Stamp:
    return batch.stamp(SYSTEM_ACTOR)

"""A schedule: when it fires and what it submits. Its ticks have streams of their own."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from ..errors import IllegalHistory, NotFound, VersionConflict
from ..event import Event, Intervention, Stamp, Value, first, following
from ..json_text import NULL
from .cron import Cron

SCHEDULE_PREFIX = "schedule/"

Missed = Literal["latest", "all", "skip"]
Overlap = Literal["skip", "allow"]


def schedule_stream(name: str) -> str:
    return SCHEDULE_PREFIX + name


class Definition(Value):
    cron: str
    timezone: str
    task: dict[str, Any]
    """The fields of a submission, as plain JSON, without its payload."""
    payload: str = NULL
    missed: Missed = "latest"
    overlap: Overlap = "skip"


class ScheduleSet(Intervention, Definition):
    type = "ScheduleSet"
    content = frozenset({"reason", "payload"})


class SchedulePaused(Intervention):
    type = "SchedulePaused"


class ScheduleResumed(Intervention):
    type = "ScheduleResumed"


class ScheduleRemoved(Intervention):
    type = "ScheduleRemoved"


SCHEDULE_EVENTS: tuple[type[Event], ...] = (ScheduleSet, SchedulePaused, ScheduleResumed, ScheduleRemoved)


class Schedule(Struct, frozen=True):
    stream: str
    version: int
    updated_at: datetime
    """No tick at or before its last change is fired."""
    definition: ScheduleSet
    pause: SchedulePaused | None = None
    removed: bool = False

    @property
    def id(self) -> str:
        return self.stream.removeprefix(SCHEDULE_PREFIX)

    @property
    def is_active(self) -> bool:
        return not self.pause and not self.removed

    @property
    def cron(self) -> Cron:
        return Cron(self.definition.cron, self.definition.timezone)

    @property
    def size(self) -> int:
        return len(self.definition.payload)


def evolve(schedule: Schedule | None, event: Event) -> Schedule:
    version, at = event.originator_version, event.at
    if isinstance(event, ScheduleSet):
        return Schedule(event.originator_id, version, at, event, schedule.pause if schedule else None)
    if schedule and not schedule.removed:
        state = replace(schedule, version=version, updated_at=at)
        if isinstance(event, SchedulePaused) and not state.pause:
            return replace(state, pause=event)
        if isinstance(event, ScheduleResumed) and state.pause:
            return replace(state, pause=None)
        if isinstance(event, ScheduleRemoved):
            return replace(state, pause=None, removed=True)
    raise IllegalHistory(f"{event.type} cannot happen to a schedule in this state")


def existing(schedule: Schedule | None, name: str) -> Schedule:
    if schedule is None or schedule.removed:
        raise NotFound(f"No schedule is named {name}. `onward schedule list` lists them.")
    return schedule


def check_version(schedule: Schedule, expected: int | None) -> None:
    if expected not in (None, schedule.version):
        raise VersionConflict(
            f"Schedule {schedule.id} has changed since you saw it. Nothing was done. Look at it again, then decide."
        )


def define(schedule: Schedule | None, name: str, wanted: Definition, stamp: Stamp, reason: str | None) -> list[Event]:
    fields = vars(wanted)
    if schedule and not schedule.removed and all(getattr(schedule.definition, k) == v for k, v in fields.items()):
        return []
    header = following(schedule, stamp) if schedule else first(schedule_stream(name), stamp)
    return [ScheduleSet(**header, **fields, reason=reason)]


def pause(schedule: Schedule, stamp: Stamp, reason: str | None) -> list[Event]:
    return [] if schedule.pause else [SchedulePaused(**following(schedule, stamp), reason=reason)]


def resume(schedule: Schedule, stamp: Stamp, reason: str | None) -> list[Event]:
    return [ScheduleResumed(**following(schedule, stamp), reason=reason)] if schedule.pause else []


def remove(schedule: Schedule, stamp: Stamp, reason: str | None) -> list[Event]:
    return [ScheduleRemoved(**following(schedule, stamp), reason=reason)]

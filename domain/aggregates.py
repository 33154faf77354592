"""The kinds of stream in the log, and the one way to replay any of them."""

from collections.abc import Callable, Iterable
from typing import Any

from . import alerts, breakers, folding, queues, schedule_ticks, schedules
from .errors import IllegalHistory
from .event import Event
from .task import Task
from .task_events import TASK_EVENTS

Aggregate = Task | queues.Queue | alerts.Alert | breakers.Breaker | schedules.Schedule | schedule_ticks.Tick

EVENT_TYPES: dict[str, type[Event]] = {
    each.type: each for each in (*TASK_EVENTS, queues.Configured, *alerts.ALERT_EVENTS, *breakers.BREAKER_EVENTS)
} | {each.type: each for each in (*schedules.SCHEDULE_EVENTS, *schedule_ticks.TICK_EVENTS)}

_EVOLVERS: dict[str, Callable[[Any, Event], Aggregate]] = {
    "task": folding.evolve,
    "queue": queues.evolve,
    "limits": queues.evolve,
    "route": breakers.evolve,
    "alert": alerts.evolve,
    "schedule": schedules.evolve,
    "tick": schedule_ticks.evolve,
}


def apply(state: Aggregate | None, event: Event) -> Aggregate:
    expected = state.version + 1 if state else 1
    if event.originator_version != expected:
        raise IllegalHistory(f"expected version {expected}, found {event.originator_version}")
    if state and event.at < state.updated_at:
        raise IllegalHistory(f"version {expected} is dated before version {state.version}")
    evolver = _EVOLVERS.get(event.originator_id.partition("/")[0])
    if evolver is None:
        raise IllegalHistory("the stream is of no known kind")
    return evolver(state, event)


def replay(state: Aggregate | None, events: Iterable[Event]) -> Aggregate | None:
    for event in events:
        state = apply(state, event)
    return state

"""A queue's settings, and the limit on all queues together. Both are event-sourced."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from msgspec import Struct

from .errors import IllegalHistory
from .event import Event, Intervention, Stamp, Value, first, following
from .spec import Defaults
from .text import span

QUEUE_PREFIX = "queue/"
LIMITS_STREAM = "limits/global"


def queue_stream(name: str) -> str:
    return QUEUE_PREFIX + name


class Rate(Value):
    """At most `limit` claims in any `per` seconds."""

    limit: int
    per: float

    def __str__(self) -> str:
        return f"{self.limit} per {span(self.per)}"


class Rules(Defaults):
    """Of these, the global limits use only `concurrency`."""

    concurrency: int | None = None
    rate: Rate | None = None
    paused: bool = False
    alert_after: float = 600
    expire_after: float | None = None
    stall_after: float | None = None
    mute: tuple[str, ...] = ()


NO_RULES = Rules()


class Configured(Intervention):
    type = "Configured"
    changed: tuple[str, ...]
    rules: Rules


class Queue(Struct, frozen=True):
    stream: str
    version: int
    updated_at: datetime
    rules: Rules
    pause: Configured | None
    """The event that paused it."""

    @property
    def id(self) -> str:
        return self.stream.removeprefix(QUEUE_PREFIX)


def evolve(queue: Queue | None, event: Event) -> Queue:
    if not isinstance(event, Configured):
        raise IllegalHistory(f"{event.type} cannot happen to a queue")
    pause = ((queue and queue.pause) or event) if event.rules.paused else None
    return Queue(event.originator_id, event.originator_version, event.at, event.rules, pause)


def configure(
    queue: Queue | None, stream: str, changes: Mapping[str, Any], stamp: Stamp, reason: str | None
) -> list[Event]:
    """A change to None restores that setting's default."""
    before = queue.rules if queue else NO_RULES
    after = Rules(**{name: value for name, value in {**vars(before), **changes}.items() if value is not None})
    changed = tuple(name for name in changes if getattr(before, name) != getattr(after, name))
    if queue and not changed:
        return []
    header = following(queue, stamp) if queue else first(stream, stamp)
    return [Configured(**header, changed=changed, rules=after, reason=reason)]

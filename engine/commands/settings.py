"""Commands that change the settings of queues and routes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ...domain.access import SYSTEM_ACTOR
from ...domain.dispatch import breakers, queues
from ...domain.dispatch.breakers import Breaker, route_stream
from ...domain.dispatch.queues import NO_RULES, Queue, Rules
from ...domain.task.events import Cause
from ...store.tables import probes
from ...store.times import micros
from ..writer.unit_of_work import Batch, Command


@dataclass(slots=True)
class Configure(Command[Rules]):
    stream: str
    changes: Mapping[str, Any]
    reason: str | None
    actor: str
    seen: Mapping[str, Any] | None = None
    """The values that the changes are meant to replace."""

    def streams(self) -> Iterable[str]:
        return (self.stream,)

    def run(self, batch: Batch) -> Rules:
        before = batch.find(Queue, self.stream)
        events = queues.configure(before, self.stream, self.changes, batch.stamp(self.actor), self.reason)
        if events and self.seen:
            queues.check_unchanged(before, self.seen)
        batch.record(events)
        after = batch.find(Queue, self.stream)
        return after.rules if after else NO_RULES


@dataclass(slots=True)
class RecordProbe(Command[None]):
    route: str
    ok: bool
    cause: Cause | None

    def run(self, batch: Batch) -> None:
        batch.clock_needed = True
        probes.add(batch.db, self.route, micros(batch.stamp(SYSTEM_ACTOR).at), self.ok, self.cause)


@dataclass(slots=True)
class SetBreaker(Command[None]):
    route: str
    enabled: bool
    probe_interval: float | None
    reason: str | None
    actor: str

    def run(self, batch: Batch) -> None:
        before, stamp = batch.find(Breaker, route_stream(self.route)), batch.stamp(self.actor)
        batch.record(breakers.configure(before, self.route, self.enabled, self.probe_interval, stamp, self.reason))


@dataclass(slots=True)
class FollowVerdicts(Command[None]):
    """Holds and releases routes that have a breaker."""

    in_outage: Mapping[str, bool]
    seen_at: datetime

    def run(self, batch: Batch) -> None:
        for route, in_outage in self.in_outage.items():
            if breaker := batch.find(Breaker, route_stream(route)):
                batch.record(breakers.follow_verdict(breaker, in_outage, self.seen_at, batch.stamp(SYSTEM_ACTOR)))

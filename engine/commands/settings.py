"""Commands that change the settings of queues and routes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ...domain.access import SYSTEM_ACTOR
from ...domain.dispatch import breakers, queues
from ...domain.dispatch.breakers import Breaker, route_stream
from ...domain.dispatch.queues import DEFAULT_SETTINGS, Queue, QueueSettings
from ...domain.task.events import Cause
from ...store.tables import probes
from ...store.times import micros
from ..writer.unit_of_work import Command, UnitOfWork


@dataclass(slots=True)
class Configure(Command[QueueSettings]):
    stream: str
    changes: Mapping[str, Any]
    reason: str | None
    actor: str
    seen: Mapping[str, Any] | None = None
    """The values that the changes are meant to replace."""

    def streams(self) -> Iterable[str]:
        return (self.stream,)

    def run(self, uow: UnitOfWork) -> QueueSettings:
        before = uow.find(Queue, self.stream)
        events = queues.configure(before, self.stream, self.changes, uow.clock.stamp(self.actor), self.reason)
        if events and self.seen:
            queues.check_unchanged(before, self.seen)
        uow.record(events)
        after = uow.find(Queue, self.stream)
        return after.rules if after else DEFAULT_SETTINGS


@dataclass(slots=True)
class RecordProbe(Command[None]):
    route: str
    ok: bool
    cause: Cause | None

    def run(self, uow: UnitOfWork) -> None:
        uow.clock.must_be_stored = True
        probes.add(uow.db, self.route, micros(uow.clock.stamp(SYSTEM_ACTOR).at), self.ok, self.cause)


@dataclass(slots=True)
class SetBreaker(Command[None]):
    route: str
    enabled: bool
    probe_interval: float | None
    reason: str | None
    actor: str

    def run(self, uow: UnitOfWork) -> None:
        before, stamp = uow.find(Breaker, route_stream(self.route)), uow.clock.stamp(self.actor)
        uow.record(breakers.configure(before, self.route, self.enabled, self.probe_interval, stamp, self.reason))


@dataclass(slots=True)
class FollowVerdicts(Command[None]):
    """Holds and releases routes that have a breaker."""

    in_outage: Mapping[str, bool]
    seen_at: datetime

    def run(self, uow: UnitOfWork) -> None:
        for route, in_outage in self.in_outage.items():
            if breaker := uow.find(Breaker, route_stream(route)):
                uow.record(breakers.follow_verdict(breaker, in_outage, self.seen_at, uow.clock.stamp(SYSTEM_ACTOR)))

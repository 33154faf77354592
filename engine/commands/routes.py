"""Commands and queries on routes: their health, probes and breakers."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from ...domain.access import SYSTEM_ACTOR
from ...domain.dispatch import breakers
from ...domain.dispatch.breakers import ROUTE_PREFIX, Breaker, route_stream
from ...domain.dispatch.route_health import MEMORY, Health, judge
from ...domain.task.events import Cause
from ...projections import routes
from ...store import streams
from ...store.database import Connection
from ...store.tables import probes
from ...store.times import micros
from ..queries.dispatch_snapshot import Outlook
from ..settings import Settings
from ..writer.command import Command
from ..writer.unit_of_work import Batch


def health(outlook: Outlook, route: str) -> Health:
    db, since = outlook.db, micros(outlook.now - MEMORY)
    calls = routes.failures(db, route, since)
    return judge(route, calls, routes.successes(db, route, since), probes.of_route(db, route, since), outlook.now)


def troubled(outlook: Outlook) -> list[Health]:
    """The routes that may be other than healthy."""
    since = micros(outlook.now - MEMORY)
    names = {*routes.failing_since(outlook.db, since), *probes.probed_since(outlook.db, since)}
    return [health(outlook, name) for name in sorted(names)]


def all_breakers(db: Connection) -> dict[str, Breaker]:
    return {each.id: each for each in streams.load_prefixed(db, ROUTE_PREFIX).values() if isinstance(each, Breaker)}


def list_routes(db: Connection, settings: Settings, only: str | None = None) -> list[tuple[Health, Breaker | None]]:
    """The routes that were used in the last day, or have a breaker."""
    outlook = Outlook(db, settings)
    if only:
        return [(health(outlook, only), outlook.meter.breaker(only))]
    known, set_up = {each.route: each for each in troubled(outlook)}, all_breakers(db)
    names = {*known, *set_up, *routes.succeeding_since(db, micros(outlook.now - MEMORY))}
    return [(known.get(name) or health(outlook, name), set_up.get(name)) for name in sorted(names)]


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

"""The health of routes."""

from ...domain.dispatch.breakers import ROUTE_PREFIX, Breaker
from ...domain.dispatch.route_health import MEMORY, Health, judge
from ...projections import routes
from ...store import streams
from ...store.database import Connection
from ...store.tables import probes
from ...store.times import micros
from ..settings import Settings
from .dispatch_snapshot import DispatchSnapshot


def health(snapshot: DispatchSnapshot, route: str) -> Health:
    db, since = snapshot.db, micros(snapshot.now - MEMORY)
    calls = routes.failures(db, route, since)
    return judge(route, calls, routes.successes(db, route, since), probes.of_route(db, route, since), snapshot.now)


def troubled(snapshot: DispatchSnapshot) -> list[Health]:
    """The routes that may be other than healthy."""
    since = micros(snapshot.now - MEMORY)
    names = {*routes.failing_since(snapshot.db, since), *probes.probed_since(snapshot.db, since)}
    return [health(snapshot, name) for name in sorted(names)]


def all_breakers(db: Connection) -> dict[str, Breaker]:
    return {each.id: each for each in streams.load_prefixed(db, ROUTE_PREFIX).values() if isinstance(each, Breaker)}


def list_routes(db: Connection, settings: Settings, only: str | None = None) -> list[tuple[Health, Breaker | None]]:
    """The routes that were used in the last day, or have a breaker."""
    snapshot = DispatchSnapshot(db, settings)
    if only:
        return [(health(snapshot, only), snapshot.usage.breaker(only))]
    known, set_up = {each.route: each for each in troubled(snapshot)}, all_breakers(db)
    names = {*known, *set_up, *routes.succeeding_since(db, micros(snapshot.now - MEMORY))}
    return [(known.get(name) or health(snapshot, name), set_up.get(name)) for name in sorted(names)]

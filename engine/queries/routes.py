"""The health of routes."""

from ...domain.dispatch.breakers import ROUTE_PREFIX, Breaker
from ...domain.dispatch.route_health import MEMORY, Health, judge
from ...projections import routes
from ...store import streams
from ...store.database import Connection
from ...store.tables import probes
from ...store.times import micros
from ..settings import Settings
from .dispatch_snapshot import Outlook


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

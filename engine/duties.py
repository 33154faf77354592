"""The background work of a server."""

from ..store import leases
from .deliveries import deliver
from .engine import Duty, Engine
from .heartbeats import Reap
from .recovery import recover
from .scrubbing import scrub
from .settings import Settings
from .watchdog import forget, watch


async def reap(engine: Engine) -> float:
    more = await engine.read(leases.any_ticking) and await engine.run(Reap())
    return 0 if more else engine.settings.tick


def standard_duties(settings: Settings) -> list[Duty]:
    return [reap, watch, forget, deliver, recover, *([scrub] if settings.scrub else [])]

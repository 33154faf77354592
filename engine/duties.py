"""The background work of a server."""

from .deliveries import deliver
from .engine import Duty, Engine
from .heartbeats import Reap
from .watchdog import forget, watch


async def reap(engine: Engine) -> float:
    more = await engine.run(Reap())
    return 0 if more else engine.settings.tick


def standard_duties() -> list[Duty]:
    return [reap, watch, forget, deliver]

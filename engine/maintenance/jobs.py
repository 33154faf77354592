"""The background work of a server."""

from ...store.tables import leases
from ..dispatch.dependents import Sweep, needs_sweep
from ..dispatch.heartbeats import Reap
from ..engine import Duty, Engine
from ..settings import Settings
from .deliveries import deliver
from .rebuild import recover
from .scheduler import Scheduler
from .scrubber import scrub
from .watchdog import forget, watch


async def reap(engine: Engine) -> float:
    more = await engine.read(leases.any_ticking) and await engine.run(Reap())
    return 0 if more else engine.settings.tick


async def sweep_dependents(engine: Engine) -> float:
    if not await engine.read(needs_sweep):
        return engine.settings.tick
    await engine.run(Sweep())
    return 0.01


def standard_duties(settings: Settings) -> list[Duty]:
    return [reap, watch, Scheduler(), sweep_dependents, forget, deliver, recover, *([scrub] if settings.scrub else [])]

"""The background work of a server."""

from ..dispatch.dependents import Sweep, needs_sweep
from ..engine import Engine, MaintenanceJob
from ..settings import Settings
from .deliveries import deliver
from .reaper import reap
from .rebuild import recover
from .scheduler import Scheduler
from .scrubber import scrub
from .watchdog import forget, watch


async def sweep_dependents(engine: Engine) -> float:
    if not await engine.read(needs_sweep):
        return engine.settings.tick
    await engine.run(Sweep())
    return 0.01


def maintenance_jobs(settings: Settings) -> list[MaintenanceJob]:
    return [reap, watch, Scheduler(), sweep_dependents, forget, deliver, recover, *([scrub] if settings.scrub else [])]

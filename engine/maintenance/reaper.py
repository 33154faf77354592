"""Ends the attempts whose leases were not renewed."""

from ...domain.access import SYSTEM_ACTOR
from ...domain.task import attempts
from ...store.tables import leases
from ..engine import Engine
from ..writer.unit_of_work import Batch, Command

_REAP_AT_ONCE = 500


class Reap(Command[bool]):
    """Returns whether there is more to reap. It also winds the lease clock."""

    reads_tables = True

    def run(self, batch: Batch) -> bool:
        batch.flush()
        if not leases.any_ticking(batch.db):
            return False
        batch.clock_needed = True
        overdue = leases.overdue(batch.db, batch.uptime, _REAP_AT_ONCE)
        leases.renew(batch.db, [each.attempt_id for each in overdue if each.expires == leases.UNSET], batch.lease_end)
        more, overdue = len(overdue) == _REAP_AT_ONCE, [each for each in overdue if each.expires != leases.UNSET]
        tasks = {task.id: task for task in batch.sound_tasks([lease.task_id for lease in overdue])}
        for lease in overdue:
            events = []
            if lease.task_id in tasks:
                timed_out = lease.deadline is not None and lease.deadline <= min(lease.expires, batch.uptime)
                stamp, jitter = batch.stamp(SYSTEM_ACTOR), batch.settings.random.random()
                events = attempts.reap(batch.task(lease.task_id), lease.attempt_id, timed_out, stamp, jitter)
                batch.record(events)
            if not events:
                batch.leases.drop(lease.attempt_id)
        return more


async def reap(engine: Engine) -> float:
    more = await engine.read(leases.any_ticking) and await engine.run(Reap())
    return 0 if more else engine.settings.tick

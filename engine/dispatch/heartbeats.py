"""Heartbeats renew leases, and the reaper ends the ones that were not renewed."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...domain.access import SYSTEM_ACTOR
from ...domain.dispatch import agents
from ...domain.task import attempts
from ...store.tables import agents as table_agents
from ...store.tables import leases
from ..writer.command import Command
from ..writer.unit_of_work import Batch

_REAP_AT_ONCE = 500


@dataclass(slots=True)
class Heartbeat(Command[list[str]]):
    """Returns the attempts that the agent must stop."""

    reads_tables = True

    agent: str
    attempt_ids: Collection[str]
    offered: Mapping[str, frozenset[str]] = field(default_factory=dict[str, frozenset[str]])
    slots: int | None = None
    host: dict[str, Any] | None = None

    def run(self, batch: Batch) -> list[str]:
        batch.flush()
        held = {lease.attempt_id: lease.state for lease in leases.of_agent(batch.db, self.agent)}
        # An agent that still lists a finished attempt has yet to hear of its refill.
        meant = {each: each if each in held else attempts.refill_id(each) for each in self.attempt_ids}
        listed = set(meant.values())
        # Only a start extends a claim, or an agent could sit on a task for ever.
        leases.renew(batch.db, [each for each in listed if held.get(each) == "running"], batch.lease_end)
        for attempt_id, state in held.items():
            if state == "stopping" and attempt_id in listed:
                batch.leases.mark(attempt_id, "told")
            elif state == "told" and attempt_id not in listed:
                batch.leases.drop(attempt_id)
        self._note_presence(batch, len(listed))
        return [each for each in meant if held.get(meant[each]) not in ("claimed", "running", "lapsed")]

    def _note_presence(self, batch: Batch, holding: int) -> None:
        known = next(iter(table_agents.read(batch.db, [self.agent])), None)
        heard = agents.after_heartbeat(
            known, self.agent, self.offered, self.slots, self.host, holding, batch.time, batch.settings.lease
        )
        table_agents.write(batch.db, [heard])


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

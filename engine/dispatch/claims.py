"""Claims. The views propose candidates; only the aggregates decide."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...domain.dispatch.agents import after_claim
from ...domain.dispatch.breakers import let_through
from ...domain.dispatch.expiry import aging_from
from ...domain.dispatch.lanes import Lane, Offer, lane_of, mismatches, obstacles, queue_obstacles
from ...domain.dispatch.queues import queue_stream
from ...domain.task import attempts
from ...domain.task.aggregate import Task
from ...domain.task.attempts import refill_id
from ...domain.task.policy import Declaration
from ...projections import lanes
from ...projections.lanes import Candidate, LaneRow
from ...store.log import PAGE_BYTES, fitting
from ...store.tables import agents, leases, traffic
from ..writer.unit_of_work import Command, UnitOfWork
from .limits import LimitUsage

_LANES_AT_ONCE = 20
_MOST_LANES_AT_ONCE = 2000
_MOST_DOUBTS = 50
"""A claim stops once it has put so many tasks in doubt. The next one goes on."""


@dataclass(slots=True)
class _Taken:
    """What one claim has taken so far."""

    tasks: list[Task]
    size: int
    refills: list[str]
    doubts: int = 0


@dataclass(slots=True, eq=False)
class Claim(Command[list[Task]]):
    reads_tables = True

    offer: Offer
    limit: int
    actor: str
    slots: int | None = None
    start_safe: bool = False
    """Start the idempotent tasks too. Should the reply be lost, running one again does no harm."""
    declared: Mapping[str, Declaration] = field(default_factory=dict[str, Declaration])
    """By kind."""

    def run(self, uow: UnitOfWork) -> list[Task]:
        note_presence(uow, [self])
        return self.take(uow)

    def take(self, uow: UnitOfWork, given: Sequence[Task] = (), refills: Sequence[str] = ()) -> list[Task]:
        """Adds to the tasks `given`. The first that it takes are started, with the attempt ids in `refills`."""
        taken = _Taken(list(given), sum(map(_reply_size, given)), list(reversed(refills)))
        spent_lanes: set[int] = set()
        passed_over: set[str] = set()
        while (
            (remaining := self.limit - len(taken.tasks)) > 0 and taken.size < PAGE_BYTES and taken.doubts < _MOST_DOUBTS
        ):
            uow.flush_for_dispatch()
            usage = LimitUsage(uow.db, uow.clock.now, uow.look_up)
            found = open_lanes(uow, usage, [self.offer], max(remaining, _LANES_AT_ONCE), spent_lanes)
            if not found:
                break
            # The N oldest tasks of the highest priority are all in the first N lanes.
            group = [each.id for each in found[:remaining] if each.lane.priority == found[0].lane.priority]
            proposed = lanes.first_due(uow.db, group, uow.clock.now, remaining + len(passed_over))
            fresh = [each for each in proposed if each.id not in passed_over][:remaining]
            tried = fresh[: fitting(each.size for each in fresh)]
            passed_over |= {each.id for each in tried} - self._claim(uow, usage, tried, taken)
            if len(tried) == len(fresh) < remaining and len(group) == len(found):
                break  # Every lane has been tried, and none has another task.
            if len(tried) == len(fresh) < remaining:
                spent_lanes.update(group)
        return taken.tasks

    def _claim(self, uow: UnitOfWork, usage: LimitUsage, candidates: Sequence[Candidate], taken: _Taken) -> set[str]:
        """Returns the ids of those that have left their lanes."""
        left_lane: set[str] = set()
        served: set[Lane] = set()
        now = uow.clock.time
        versions = {each.id: each.version for each in candidates}
        tasks = uow.undamaged_tasks(list(versions))
        uow.send_ahead()
        for task in tasks:
            lane = lane_of(task)
            # A row that is ahead of the log may mean that events are missing. The scrubber will judge.
            if lane is None or versions[task.id] != task.version:
                continue
            load = usage.load(lane)
            expiry_cutoff = usage.expiry_cutoff(lane, now)  # The watchdog may not have reached it yet.
            if mismatches(lane, self.offer) or obstacles(lane, task.due_at, load, now):
                continue
            if expiry_cutoff and aging_from(task) <= expiry_cutoff:
                continue
            attempt_id, stamp = taken.refills[-1] if taken.refills else uow.ids.attempt(), uow.clock.stamp(self.actor)
            uow.record(attempts.claim(task, self.offer.agent, attempt_id, stamp, self.declared.get(lane.kind)))
            left_lane.add(task.id)
            if (task := uow.task(task.id)).status == "in_doubt":
                taken.doubts += 1
                continue
            if taken.refills or (self.start_safe and task.policy.idempotent):
                del taken.refills[-1:]
                uow.record(attempts.start(task, attempt_id, stamp))
            if (breaker := usage.breaker(task.route)) and breaker.held_since:
                uow.record(let_through(breaker, task.id, attempt_id, stamp))
            usage.take(lane.queue)
            served.add(lane)
            taken.tasks.append(uow.task(task.id))
            taken.size += _reply_size(task)
            if taken.size >= PAGE_BYTES:
                break
        usage.record(uow.clock.now)
        traffic.note_served(
            uow.db, list(filter(uow.traffic.is_due, {lanes.lane_id(lane.flow) for lane in served})), uow.clock.now
        )
        return left_lane


def _reply_size(task: Task) -> int:
    """Its dependencies' results are not loaded yet, so their size is estimated."""
    return task.size + (PAGE_BYTES // 16 if task.plan.after else 0)


def open_lanes(
    uow: UnitOfWork, usage: LimitUsage, offers: Sequence[Offer], limit: int, spent: set[int]
) -> list[LaneRow]:
    """The best lanes that one of these offers, which differ only in name, can take from now."""
    closed_queues: set[str] = set()
    now, asked = uow.clock.time, limit
    while uow.views_work:
        found = lanes.due_for(uow.db, offers, uow.clock.now, asked, spent, closed_queues)
        usable: list[LaneRow] = []
        uow.load(queue_stream(row.lane.queue) for row in found)
        for row in found:
            load = usage.load(row.lane)
            if not load.capacity()["global"]:
                return []
            if queue_obstacles(load):
                closed_queues.add(row.lane.queue)
            elif obstacles(row.lane, now, load, now) or all(mismatches(row.lane, offer) for offer in offers):
                spent.add(row.id)
            else:
                usable.append(row)
        if len(found) < asked or len(usable) >= limit:
            return usable
        asked = min(4 * asked, limit + _MOST_LANES_AT_ONCE)
    return []


def note_presence(uow: UnitOfWork, claims: Sequence[Claim]) -> None:
    asking = {claim.offer.agent: claim for claim in claims if uow.traffic.is_due((claim.offer, claim.slots))}
    if not asking:
        return
    known = {each.name: each for each in agents.read(uow.db, asking)}
    now = uow.clock.time
    heard = [after_claim(known.get(name), claim.offer, claim.slots, now) for name, claim in asking.items()]
    agents.write(uow.db, heard)


@dataclass(slots=True)
class Refill(Command[list[Task]]):
    """A claim that starts a task for each of its request's finishes. A repeated finish gets the same task again."""

    reads_tables = True

    agent: str
    finished: Sequence[str]
    """Attempt ids."""
    claim: Claim | None

    def run(self, uow: UnitOfWork) -> list[Task]:
        # Only the request that brought a finish can refill its slot, so a late copy of it starts nothing.
        fresh = [refill_id(each) for each in dict.fromkeys(self.finished) if each in uow.freed]
        repeated = [refill_id(each) for each in self.finished if each not in uow.freed]
        uow.freed.difference_update(self.finished)
        again = self._still_running(uow, repeated) if repeated else []
        if self.claim is None:
            return again
        note_presence(uow, [self.claim])
        return self.claim.take(uow, again, fresh)

    def _still_running(self, uow: UnitOfWork, attempt_ids: Sequence[str]) -> list[Task]:
        uow.flush()
        holders = {(each, self.agent) for each in attempt_ids}
        return [
            task
            for task in uow.undamaged_tasks(sorted(set(leases.tasks_of(uow.db, attempt_ids))))
            if task.status == "running" and (task.attempts[-1].attempt_id, task.attempts[-1].agent) in holders
        ]

"""Claims. The views propose candidates; only the aggregates decide."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ..domain import attempts, fleet
from ..domain.matching import Offer, lane_of, mismatches
from ..domain.task import Task
from ..projections import lanes
from ..store import agents
from ..store.log import PAGE_BYTES, fitting
from .batch import Batch
from .command import Command

_LANES_AT_ONCE = 100


@dataclass(slots=True, eq=False)
class Claim(Command[list[Task]]):
    reads_tables = True

    offer: Offer
    limit: int
    actor: str
    slots: int | None = None

    def run(self, batch: Batch) -> list[Task]:
        note_presence(batch, [self])
        return self.take(batch)

    def take(self, batch: Batch) -> list[Task]:
        taken: list[Task] = []
        spent_lanes: set[int] = set()
        misfiled: set[str] = set()
        while len(taken) < self.limit and sum(task.size for task in taken) < PAGE_BYTES:
            batch.flush()
            group = self._best_lanes(batch, spent_lanes)
            if not group:
                break
            room = self.limit - len(taken)
            proposed = lanes.first_due(batch.db, group, batch.now, room + len(misfiled))
            fresh = [(task_id, size or 0) for task_id, size in proposed if task_id not in misfiled][:room]
            task_ids = [task_id for task_id, _ in fresh[: fitting(size for _, size in fresh)]]
            claimed = self._claim(batch, task_ids)
            taken += claimed
            misfiled.update(set(task_ids) - {task.id for task in claimed})
            if len(fresh) < room and len(task_ids) == len(fresh):
                spent_lanes.update(group)
        return taken

    def _best_lanes(self, batch: Batch, spent: set[int]) -> list[int]:
        """Open lanes of the highest priority: enough to hold the oldest `limit` tasks."""
        while found := lanes.due_for(batch.db, [self.offer], batch.now, spent, max(self.limit, _LANES_AT_ONCE)):
            closed = {each.id for each in found if mismatches(each.lane, self.offer)}
            spent.update(closed)
            if not closed:
                return [each.id for each in found[: self.limit] if each.lane.priority == found[0].lane.priority]
        return []

    def _claim(self, batch: Batch, task_ids: Sequence[str]) -> list[Task]:
        claimed: list[Task] = []
        now = batch.time
        for task in batch.sound_tasks(task_ids):
            lane = lane_of(task)
            if lane and task.due_at <= now and not mismatches(lane, self.offer):
                batch.record(attempts.claim(task, self.offer.agent, batch.new_id(), batch.stamp(self.actor)))
                claimed.append(batch.task(task.id))
        return claimed


@dataclass(slots=True)
class ServeWaiting(Command[dict[Claim, list[Task]]]):
    """Gives work to claims that are long polling, in the same commit that made the work."""

    reads_tables = True

    claims: Sequence[Claim]
    polling: bool
    """Look even if this batch changed nothing: time has passed, or another server has written."""
    renew_presence: bool

    def run(self, batch: Batch) -> dict[Claim, list[Task]]:
        if self.renew_presence:
            note_presence(batch, self.claims)
        if not (self.polling or batch.changed):
            return {}
        batch.flush()
        alike: dict[Offer, list[Claim]] = {}
        for claim in self.claims:
            alike.setdefault(replace(claim.offer, agent=""), []).append(claim)
        served: dict[Claim, list[Task]] = {}
        for claims in alike.values():
            served.update(_serve_alike(batch, claims))
        return served


def _serve_alike(batch: Batch, claims: Sequence[Claim]) -> dict[Claim, list[Task]]:
    """One query tells whether any of these agents has work, so that idle fleets cost little."""
    offers = [claim.offer for claim in claims]
    served: dict[Claim, list[Task]] = {}
    due = lanes.due_for(batch.db, offers, batch.now, (), _LANES_AT_ONCE)
    for claim in claims:
        worth_trying = len(due) == _LANES_AT_ONCE or any(not mismatches(each.lane, claim.offer) for each in due)
        if worth_trying and (taken := claim.take(batch)):
            served[claim] = taken
            batch.flush()
            due = lanes.due_for(batch.db, offers, batch.now, (), _LANES_AT_ONCE)
    return served


def note_presence(batch: Batch, claims: Sequence[Claim]) -> None:
    asking = {claim.offer.agent: claim for claim in claims}
    known = {each.name: each for each in agents.read(batch.db, asking)}
    now = batch.time
    agents.write(
        batch.db,
        [fleet.after_claim(known.get(name), claim.offer, claim.slots, now) for name, claim in asking.items()],
    )

"""Claims that are long polling."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ...domain.dispatch.lanes import Offer, lane_of, mismatches
from ...domain.task.aggregate import Task
from ...projections import lanes
from ..writer.unit_of_work import Command, UnitOfWork
from .claims import Claim, note_presence, open_lanes
from .limits import LimitUsage

_FEW_LANES = 50


@dataclass(slots=True)
class ServeWaiting(Command[dict[Claim, list[Task]]]):
    """Gives work to claims that are long polling, in the same commit that made the work."""

    reads_tables = True

    claims: Sequence[Claim]
    polling: bool
    """Look even if this batch changed nothing: time has passed, or another server has written."""
    renew_presence: bool

    def run(self, uow: UnitOfWork) -> dict[Claim, list[Task]]:
        if self.renew_presence:
            note_presence(uow, self.claims)
        if not (self.polling or uow.changed):
            return {}
        alike: dict[Offer, list[Claim]] = {}
        for claim in self._hopeful(uow) if len(self.claims) > 1 else self.claims:
            alike.setdefault(replace(claim.offer, agent=""), []).append(claim)
        served: dict[Claim, list[Task]] = {}
        for claims in alike.values():
            served.update(_serve_alike(uow, claims))
        return served

    def _hopeful(self, uow: UnitOfWork) -> Sequence[Claim]:
        """The claims that some lane might serve, found with one query however many agents are idle."""
        uow.flush_for_dispatch()
        found = lanes.ungated(uow.db, _FEW_LANES) if uow.views_work else []
        if len(found) < _FEW_LANES:
            due = [row.lane for row in found if row.next_due <= uow.clock.now]
        elif self.polling:
            return self.claims
        else:  # With many lanes, check only those changed in this commit. The next poll checks the rest.
            due = {lane for each in uow.loaded.values() if isinstance(each, Task) and (lane := lane_of(each))}
        kinds = {lane.kind for lane in due}
        fitting = [each for each in self.claims if not each.offer.kinds or not kinds.isdisjoint(each.offer.kinds)]
        return [each for each in fitting if any(not mismatches(lane, each.offer) for lane in due)]


def _serve_alike(uow: UnitOfWork, claims: Sequence[Claim]) -> dict[Claim, list[Task]]:
    """Their offers differ only in name, so one query tells whether any of them has work."""
    served: dict[Claim, list[Task]] = {}
    waiting = list(claims)
    while len(waiting) > 1:
        uow.flush_for_dispatch()
        usage = LimitUsage(uow.db, uow.clock.now, uow.look_up)
        found = open_lanes(uow, usage, [claim.offer for claim in waiting], 1, set())
        if not found:
            return served
        claim = next(each for each in waiting if not mismatches(found[0].lane, each.offer))
        waiting.remove(claim)
        served[claim] = claim.take(uow)
    return served | {claim: claim.take(uow) for claim in waiting}

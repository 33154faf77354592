"""Claims that are long polling."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ...domain.access import ADMIN_ACTOR
from ...domain.dispatch.lanes import Offer, lane_of, mismatches
from ...domain.errors import Forbidden
from ...domain.task.aggregate import Task
from ...projections import lanes
from ...store.tables import tokens
from ..writer.unit_of_work import Command, Unfinished, UnitOfWork
from .claims import Claim, note_presence
from .lane_search import LaneSearch
from .limits import LimitUsage

Served = dict[Claim, list[Task] | Unfinished | Forbidden]
"""A claim that is `Unfinished` goes on as a command of its own."""


@dataclass(slots=True)
class ServeWaiting(Command[Served]):
    """Gives work to claims that are long polling, in the same commit that made the work."""

    reads_tables = True
    can_wait = False

    claims: Sequence[Claim]
    polling: bool
    """Look even if this batch changed nothing: time has passed, or another server has written."""
    renewing: Sequence[Claim] = ()
    """Those whose agents are due to be noted as present."""

    def run(self, uow: UnitOfWork) -> Served:
        note_presence(uow, self.renewing)
        if not (self.polling or uow.changed):
            return {}
        uow.renew_budget()
        alike: dict[Offer, list[Claim]] = {}
        hopeful = self._hopeful(uow) if len(self.claims) > 1 else self.claims
        revoked = tokens.ended_among(uow.db, {each.actor for each in hopeful} - {ADMIN_ACTOR})
        served: Served = {}
        for claim in hopeful:
            if claim.actor in revoked:  # Its agent could not start the task, which would sit out a lease.
                served[claim] = Forbidden("The token was revoked, or expired, while it waited. Check ONWARD_TOKEN.")
            else:
                alike.setdefault(replace(claim.offer, agent=""), []).append(claim)
        for claims in alike.values():
            _serve_alike(uow, claims, served)
        return served

    def _hopeful(self, uow: UnitOfWork) -> Sequence[Claim]:
        """The claims that some lane might serve, found with one query however many agents are idle."""
        uow.flush_for_dispatch()
        found = lanes.ungated_if_few(uow.db) if uow.views_work else []
        if found is not None:
            due = [row.lane for row in found if row.next_due <= uow.clock.now]
        elif self.polling:
            return self.claims
        else:  # With many lanes, check only those changed in this commit. The next poll checks the rest.
            due = {lane for each in uow.loaded.values() if isinstance(each, Task) and (lane := lane_of(each))}
        kinds = {lane.kind for lane in due}
        fitting = [each for each in self.claims if not each.offer.kinds or not kinds.isdisjoint(each.offer.kinds)]
        return [each for each in fitting if any(not mismatches(lane, each.offer) for lane in due)]


def _serve_alike(uow: UnitOfWork, claims: Sequence[Claim], served: Served) -> None:
    """Their offers differ only in name, so one query tells whether any of them has work."""
    waiting = list(claims)
    while waiting and not uow.is_spent:
        claim = waiting[0]
        if len(waiting) > 1:
            uow.flush_for_dispatch()
            uow.spend(len(waiting) // 10)
            search = LaneSearch(uow, [each.offer for each in waiting])
            found = search.open_lanes(LimitUsage(uow.db, uow.clock.now, uow.look_up), 1)
            if not found and not search.cut_short:
                return
            if not found:
                break
            claim = next(each for each in waiting if not mismatches(found[0].lane, each.offer))
        waiting.remove(claim)
        try:
            served[claim] = claim.take(uow)
        except Unfinished as unfinished:
            served[claim] = unfinished.with_traceback(None)
    served |= dict.fromkeys(waiting, Unfinished())

"""Claims. The views propose candidates; only the aggregates decide."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, takewhile
from operator import attrgetter

from ...domain.dispatch.agents import after_claim
from ...domain.dispatch.breakers import let_through
from ...domain.dispatch.expiry import aging_from
from ...domain.dispatch.lanes import Lane, Offer, lane_of, mismatches, obstacles
from ...domain.dispatch.queues import NO_GROUP
from ...domain.task import attempts
from ...domain.task.aggregate import Task
from ...domain.task.attempts import refill_id
from ...domain.task.policy import Declaration
from ...projections import dependencies, lanes
from ...projections.lanes import Candidate, LaneRow
from ...store.log import PAGE_BYTES, fitting, weight
from ...store.tables import agents, leases, traffic
from ...store.times import maybe_micros
from ..commands.presence import store_presence
from ..writer.read_ahead import MOST_WANTED
from ..writer.unit_of_work import EVENTS_IN_A_SLICE, Command, Unfinished, UnitOfWork, command
from .lane_search import LaneSearch
from .limits import LimitUsage
from .turns import Proposal, next_in_turn, note_turns

_LANES_AT_ONCE = 20
_TASKS_AT_ONCE = 200
_MOST_PASSED_OVER = 200
"""After so many wrong rows in a row, a claim turns to other lanes."""


@dataclass(slots=True)
class _Taken:
    """What one claim has taken so far."""

    tasks: list[Task]
    size: int
    """Of its reply."""
    refills: list[str]
    is_trial: bool = False
    """It has a task of a kind at which its agent is slowed, and so takes no more."""


@dataclass(slots=True, eq=False)
class Claim(Command[list[Task]]):
    reads_tables = True

    offer: Offer
    limit: int
    actor: str
    slots: int | None = None
    start_safe: bool = False
    """Start workflows and idempotent tasks too. Should the reply be lost, running one again does no harm."""
    declared: Mapping[str, Declaration] = field(default_factory=dict[str, Declaration])
    """By kind."""
    given: Sequence[Task] = ()
    """What it has taken in earlier commits."""
    given_size: int = 0
    process: str = ""

    @property
    def presence(self) -> Hashable:
        return self.offer, self.slots, self.process, self.actor

    def run(self, uow: UnitOfWork) -> list[Task]:
        note_presence(uow, [self])
        return self.take(uow)

    def take(self, uow: UnitOfWork) -> list[Task]:
        """Raises `Unfinished` if the commit's budget ends before the search does."""
        taken = _Taken(list(self.given), self.given_size, [])
        if not self.fill(uow, taken):
            raise Unfinished(replace(self, given=taken.tasks, given_size=taken.size))
        return taken.tasks

    def fill(self, uow: UnitOfWork, taken: _Taken) -> bool:
        """Returns whether it got all that there is to get. It stops early only after it has made some headway."""
        slowed = uow.pacing.slowed(self.offer.agent)
        resting = [kind for kind, each in slowed.items() if each.is_resting(uow.clock.time)]
        if taken.refills and not slowed and self.limit <= MOST_WANTED and uow.views_work:
            self._take_read_ahead(uow, taken)
        search, passed_over, fruitless = LaneSearch(uow, [self.offer], resting), set[str](), 0
        while (remaining := self.limit - len(taken.tasks)) > 0 and taken.size < PAGE_BYTES:
            uow.flush_for_dispatch()
            usage, wanted = LimitUsage(uow.db, uow.clock.now, uow.look_up), min(remaining + fruitless, _TASKS_AT_ONCE)
            found = search.open_lanes(usage, max(wanted, _LANES_AT_ONCE))
            if not found:
                return not search.cut_short
            is_cut = len(found) >= max(wanted, _LANES_AT_ONCE)
            if is_cut and uow.read_ahead.has_groups(uow.db):
                found = search.with_rivals(usage, found)
            group, (fresh, has_more) = _candidates(uow, usage, found, wanted, passed_over)
            if fresh and _is_slow_to_load(uow, fresh[0]):
                if not uow.load_a_slice(fresh[0].id):
                    return False
                tried = fresh[:1]
            else:
                tried = _quick_to_load(uow, fresh)
            rivals = found if any(row.lane.grouped for row in group) else []
            left_lane, judged = self._claim(uow, usage, tried, taken, slowed, rivals)
            if taken.is_trial:
                break
            passed_over |= {each.id for each in tried[:judged]} - left_lane
            fruitless = 0 if left_lane else fruitless + judged
            is_emptied = judged == len(fresh) < wanted and not has_more
            if is_emptied and len(group) == len(found) and not is_cut:
                break  # Every lane has been tried, and none has another task.
            if is_emptied and left_lane:
                search.leave(group)
            elif is_emptied or fruitless >= _MOST_PASSED_OVER:
                search.close(group, park=fruitless >= _MOST_PASSED_OVER)
                fruitless = 0
            if (left_lane or (has_more and not fresh)) and uow.is_spent:  # In the second case it has parked groups.
                return len(taken.tasks) == self.limit or taken.size >= PAGE_BYTES
        return True

    def _take_read_ahead(self, uow: UnitOfWork, taken: _Taken) -> None:
        """Only an agent that has just finished a task is likely to find a backlog."""
        uow.flush_for_dispatch()
        line = uow.read_ahead.next_in_line(uow.db, self.offer, uow.clock.now, max(self.limit - len(taken.tasks), 0))
        if (tried := _quick_to_load(uow, line)) and taken.size < PAGE_BYTES:
            left_lane, judged = self._claim(uow, LimitUsage(uow.db, uow.clock.now, uow.look_up), tried, taken, (), ())
            if len(left_lane) < judged:
                uow.read_ahead.give_up(uow.db, self.offer)

    def _claim(
        self,
        uow: UnitOfWork,
        usage: LimitUsage,
        candidates: Sequence[Candidate],
        taken: _Taken,
        slowed: Collection[str],
        rivals: Sequence[LaneRow],
    ) -> tuple[set[str], int]:
        """Returns the ids of those that have left their lanes, and how many it has judged."""
        left_lane: set[str] = set()
        served: set[Lane] = set()
        turns: list[tuple[str, int, str]] = []
        now, judged = uow.clock.time, 0
        tasks = {task.id: task for task in uow.undamaged_tasks([each.id for each in candidates])}
        uow.send_ahead()
        uow.spend(3 * len(tasks))  # For their leases and rows.
        for judged, candidate in enumerate(candidates, 1):  # noqa: B007
            task = tasks.get(candidate.id)
            # A row that is ahead of the log may mean that events are missing. The scrubber will judge.
            if task is None or (lane := lane_of(task)) is None or candidate.version != task.version:
                continue
            load, expiry_cutoff = usage.load(lane, task.spec.group), usage.expiry_cutoff(lane, now)
            if mismatches(lane, self.offer) or obstacles(lane, task.due_at, load, now):
                continue
            if expiry_cutoff and aging_from(task) <= expiry_cutoff:
                continue
            attempt_id, stamp = taken.refills[-1] if taken.refills else uow.ids.attempt(), uow.clock.stamp(self.actor)
            uow.record(attempts.claim(task, self.offer.agent, attempt_id, stamp, self.declared.get(lane.kind)))
            left_lane.add(task.id)
            if (task := uow.task(task.id)).status == "in_doubt":
                continue
            if taken.refills or (self.start_safe and (task.policy.idempotent or task.policy.workflow)):
                del taken.refills[-1:]
                uow.record(attempts.start(task, attempt_id, stamp))
            if (breaker := usage.breaker(task.route)) and breaker.held_since:
                uow.record(let_through(breaker, task.id, attempt_id, stamp))
            usage.take(lane.queue, task.spec.group or NO_GROUP)
            turns.append((lane.queue, lane.priority, task.spec.group or NO_GROUP))
            served.add(lane)
            taken.tasks.append(uow.task(task.id))
            taken.size += _reply_size(uow, task)
            if lane.kind in slowed:
                uow.pacing.note_try(self.offer.agent, lane.kind)
                taken.is_trial = True
                break
            if len(taken.tasks) == self.limit or taken.size >= PAGE_BYTES or (task.plan.after and uow.is_spent):
                break
        usage.record(uow.clock.now)
        if rivals and turns:
            note_turns(uow, turns, rivals)
        traffic.note_served(
            uow.db, list(filter(uow.traffic.is_due, {lanes.lane_id(lane.flow) for lane in served})), uow.clock.now
        )
        return left_lane, judged


def _quick_to_load(uow: UnitOfWork, candidates: Sequence[Candidate]) -> list[Candidate]:
    """As many of the first as one commit should load together."""
    some = candidates[: fitting(weight(each.size, each.version) for each in candidates)]
    return list(takewhile(lambda each: not _is_slow_to_load(uow, each), some))


def _is_slow_to_load(uow: UnitOfWork, candidate: Candidate) -> bool:
    return (
        type(candidate.version) is int and candidate.version > EVENTS_IN_A_SLICE and not uow.has_at_hand(candidate.id)
    )


def _candidates(
    uow: UnitOfWork, usage: LimitUsage, found: Sequence[LaneRow], wanted: int, passed_over: Collection[str]
) -> tuple[list[LaneRow], Proposal]:
    """The next tasks in line, and the lanes that were read for them."""
    read: list[LaneRow] = []
    fresh: list[Candidate] = []
    for _, same_priority in groupby(found, lambda row: row.lane.priority):
        rows, needed, has_more = list(same_priority), wanted - len(fresh), False
        with_groups = list(dict.fromkeys(row.lane.queue for row in rows if row.lane.grouped))
        some, proposed = _oldest(
            uow, usage, [row for row in rows if row.lane.queue not in with_groups], needed, passed_over
        )
        for queue in with_groups[:needed]:
            grouped, plain = ([r for r in rows if r.lane.queue == queue and r.lane.grouped == kind] for kind in (1, 0))
            plain, ungrouped = _oldest(uow, usage, plain, needed, passed_over)
            turn = next_in_turn(uow, usage, grouped, plain, ungrouped, needed, passed_over)
            some, proposed, has_more = [*some, *grouped, *plain], proposed + turn.candidates, has_more or turn.has_more
            if uow.is_spent:
                break
        read += some
        fresh += sorted(proposed, key=attrgetter("place"))[:needed]
        uow.spend(4)
        # A lower priority must wait until each lane of this one has been read.
        if has_more or len(fresh) == wanted or len(some) < len(rows) or (fresh and uow.is_spent):
            return read, Proposal(fresh, has_more)
    return read, Proposal(fresh)


def _oldest(
    uow: UnitOfWork, usage: LimitUsage, rows: Sequence[LaneRow], wanted: int, passed_over: Collection[str]
) -> tuple[list[LaneRow], list[Candidate]]:
    """The lanes that it has read, and their oldest tasks."""
    asked, read, plain, proposed = wanted + len(passed_over), list[LaneRow](), list[int](), list[Candidate]()
    for row in rows:
        read.append(row)
        cutoff = maybe_micros(usage.expiry_cutoff(row.lane, uow.clock.time))
        if cutoff and row.next_due <= cutoff:  # The watchdog has yet to reach its expired tasks.
            proposed += lanes.first_unexpired(uow.db, row.lane, cutoff, uow.clock.now, asked)
        else:
            plain.append(row.id)
        if len(plain) == wanted or len(proposed) > 2 * asked:  # The N oldest tasks are all in the first N lanes.
            break
    proposed += lanes.first_due(uow.db, plain, uow.clock.now, asked) if plain else []
    proposed.sort(key=attrgetter("place"))
    return read, [each for each in proposed if each.id not in passed_over][:wanted]


def _reply_size(uow: UnitOfWork, task: Task) -> int:
    if not task.plan.after or not uow.views_work:
        return task.size
    uow.spend(len(task.plan.after) // 8)
    return task.size + dependencies.upstream_size(uow.db, task.id)


def note_presence(uow: UnitOfWork, claims: Sequence[Claim]) -> None:
    asking = {(each.offer.agent, each.process): each for each in claims if uow.traffic.is_due(each.presence)}
    if not asking:
        return
    found = agents.read(uow.db, {name for name, _ in asking}, {process for _, process in asking})
    known, now = {(each.name, each.process): each for each in found}, uow.clock.time
    heard = [
        after_claim(known.get(key), each.offer, each.process, each.slots, each.actor, now)
        for key, each in asking.items()
    ]
    store_presence(uow, heard)


@command
def note_hang_up(uow: UnitOfWork, claim: Claim) -> None:
    agents.note_hang_up(uow.db, claim.offer.agent, claim.process)
    uow.traffic.make_due(claim.presence)  # If it asks again at once, that must be stored.


@dataclass(slots=True)
class Refill(Command[list[Task]]):
    """A claim that starts a task for each of its request's finishes. A repeated finish gets the same task again."""

    reads_tables = True
    can_wait = False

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
        taken = _Taken(again, sum(_reply_size(uow, each) for each in again), fresh[::-1])
        self.claim.fill(uow, taken)  # If it stops early, the agent's next claim goes on.
        return taken.tasks

    def _still_running(self, uow: UnitOfWork, attempt_ids: Sequence[str]) -> list[Task]:
        uow.flush()
        holders = {(each, self.agent) for each in attempt_ids}
        return [
            task
            for task in uow.undamaged_tasks(sorted(set(leases.tasks_of(uow.db, attempt_ids))))
            if task.status == "running" and (task.attempts[-1].attempt_id, task.attempts[-1].agent) in holders
        ]

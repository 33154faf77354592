"""What the writer has read of the views for its next commits. With a few slots, reads would be much of each commit.

It follows the writer's own events. It is forgotten when anything else may have changed the views, and after a tick."""

from dataclasses import dataclass

from ...domain.dispatch.lanes import Lane, Offer, lane_of, mismatches
from ...domain.task.aggregate import Task
from ...domain.task.events import WAITING
from ...projections import dependencies, group_lanes, lanes
from ...projections.lanes import Candidate
from ...store.database import Connection
from ...store.times import micros

MOST_WANTED = 20
"""A larger claim shares the cost of its search among enough tasks."""
_LINE = 5 * MOST_WANTED


@dataclass(slots=True)
class _Line:
    waiting: dict[str, Candidate]
    """In order, by id."""
    has_more: bool


class ReadAhead:
    def __init__(self, now: int) -> None:
        self.since = now
        self._has_dependencies: bool | None = None
        self._has_groups: bool | None = None
        self._forget_lanes()

    def forget(self) -> None:
        self.since, self._has_dependencies, self._has_groups = 0, True, True
        self._forget_lanes()

    def _forget_lanes(self) -> None:
        self._lanes: dict[Lane, int] | None = None
        """All that have no gate. Empty if there are too many."""
        self._lane_count: int | None = None
        self._lines: dict[tuple[int, ...], _Line] = {}
        self._latest_due = 0

    def follow(self, before: Task | None, after: Task) -> None:
        if not self._has_dependencies and dependencies.DEPENDENCIES.basis(after):
            self._has_dependencies = True
        if after.spec.group:
            self._has_groups = True
        if after.status in WAITING:
            self._lane_count = None
        if not self._lanes:
            return
        for line in self._lines.values() if before else ():
            line.waiting.pop(after.id, None)
        lane = lane_of(after)
        if lane and not lane.gates and (lane not in self._lanes or micros(after.due_at) <= self._latest_due):
            self._forget_lanes()  # It may come before those that were read.

    def has_dependencies(self, db: Connection) -> bool:
        """False only if it is certain that no task waits for another."""
        if self._has_dependencies is None:
            self._has_dependencies = dependencies.exist(db)
        return self._has_dependencies

    def has_groups(self, db: Connection) -> bool:
        """False only if it is certain that no task of a group waits."""
        if self._has_groups is None:
            self._has_groups = group_lanes.exist(db)
        return self._has_groups

    def lane_count(self, db: Connection, at_most: int) -> int:
        """It may include lanes that have emptied since."""
        if self._lane_count is None:
            self._lane_count = lanes.count(db, at_most)
        return self._lane_count

    def next_in_line(self, db: Connection, offer: Offer, now: int, wanted: int) -> list[Candidate]:
        """The oldest due tasks of the highest priority that the offer matches, whether or not their lanes are open.

        So a task here that can be claimed is the one that a search would find. An empty list proves nothing."""
        lane_ids = self._first_lanes(db, offer)
        line = self._lines.get(lane_ids)
        if lane_ids and (line is None or (len(line.waiting) < wanted and line.has_more)):
            found = lanes.first_due(db, lane_ids, now, _LINE)
            line = self._lines[lane_ids] = _Line({each.id: each for each in found}, len(found) == _LINE)
            self._latest_due = max([self._latest_due, *(each.place[0] for each in found[-1:])])
        return list(line.waiting.values())[:wanted] if line else []

    def give_up(self, db: Connection, offer: Offer) -> None:
        """Something stands in the way of its first tasks, and a search gets past them faster."""
        self._lines[self._first_lanes(db, offer)] = _Line({}, has_more=False)

    def _first_lanes(self, db: Connection, offer: Offer) -> tuple[int, ...]:
        if self._lanes is None:
            self._lanes = {row.lane: row.id for row in lanes.ungated_if_few(db) or ()}
        matching = [lane for lane in self._lanes if not mismatches(lane, offer)]
        highest = max((lane.priority for lane in matching), default=0)
        first = [lane for lane in matching if lane.priority == highest]
        return () if any(lane.grouped for lane in first) else tuple(self._lanes[lane] for lane in first)

"""How much of each limit is in use. Claims and `why` both read it."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import cached_property

from ...domain.dispatch.breakers import Breaker, holds, route_stream
from ...domain.dispatch.expiry import expiry_cutoff
from ...domain.dispatch.lanes import GroupLoad, Lane, Load
from ...domain.dispatch.queues import (
    DEFAULT_SETTINGS,
    LIMITS_STREAM,
    NO_GROUP,
    Queue,
    QueueSettings,
    Rate,
    queue_stream,
)
from ...store.database import Connection
from ...store.streams import Found
from ...store.tables import leases, traffic
from ...store.times import SECOND, instant
from ..repository import usable_queue

_MOST_ROWS = 1000


class LimitUsage:
    """It queries a count only if a limit needs it."""

    def __init__(self, db: Connection, now: int, look_up: Callable[[str], Found | None]) -> None:
        self._db = db
        self._now = now
        self._look_up = look_up
        self._queues: dict[str, Queue | None] = {}
        self._rates: dict[str, tuple[int, int | None]] = {}
        self._held: dict[str, int] = {}
        self._taken = Counter[str]()
        self._held_by_group: dict[tuple[str, str], int] = {}
        self._taken_by_group = Counter[tuple[str, str]]()

    def queue(self, name: str) -> Queue | None:
        if name not in self._queues:
            self._queues[name] = usable_queue(self._look_up(queue_stream(name)))
        return self._queues[name]

    def rules(self, name: str) -> QueueSettings:
        queue = self.queue(name)
        return queue.rules if queue else DEFAULT_SETTINGS

    def expiry_cutoff(self, lane: Lane, now: datetime) -> datetime | None:
        queue = self.queue(lane.queue)
        return expiry_cutoff(lane, queue.rules if queue else DEFAULT_SETTINGS, queue.pauses if queue else (), now)

    @cached_property
    def global_limit(self) -> int | None:
        limits = usable_queue(self._look_up(LIMITS_STREAM))
        return limits.rules.concurrency if limits else None

    def breaker(self, route: str) -> Breaker | None:
        found = self._look_up(route_stream(route))
        return found if isinstance(found, Breaker) else None

    def load(self, lane: Lane, group: str | None = None) -> Load:
        """For a lane of groups, their limits count only if one of them is named."""
        name = lane.queue
        rules, taken = self.rules(name), self._taken
        group = group if lane.grouped else NO_GROUP
        return Load(
            rules,
            self.global_limit,
            0 if rules.concurrency is None else self._held_in(name) + taken[name],
            0 if self.global_limit is None else self._held_in_all + taken.total(),
            self._recent(name, rules.rate)[0] + taken[name] if rules.rate else 0,
            self._route_held(lane.route or lane.kind),
            None if group is None else self.group_load(name, group),
        )

    def group_load(self, name: str, group: str) -> GroupLoad | None:
        if not ((queue := self.queue(name)) and queue.limits_groups):
            return None
        self.count_groups(name, [group])
        (concurrency, rate), taken = queue.limits_of(group), self._taken_by_group[name, group]
        claims = self._recent(_key(name, group), rate)[0] if rate else 0
        return GroupLoad(group, concurrency, rate, self._held_by_group[name, group] + taken, claims + taken)

    def count_groups(self, name: str, groups: Iterable[str]) -> None:
        """With a few queries, where asking for each would take many."""
        if not ((queue := self.queue(name)) and queue.limits_groups):
            return
        limits = {group: queue.limits_of(group) for group in groups if (name, group) not in self._held_by_group}
        counted = [group for group, (concurrency, _) in limits.items() if concurrency]
        held = leases.slots_by_group(self._db, name, counted) if counted else {}
        self._held_by_group |= {(name, group): held.get(group, 0) for group in limits}
        for rate in dict.fromkeys(rate for _, rate in limits.values() if rate):
            self._count_claims([_key(name, group) for group, (_, its) in limits.items() if its == rate], rate)

    def rate_frees_at(self, name: str, group: str | None = None) -> datetime | None:
        """The queue's rate, or that of one group in it."""
        rate = self._rate(name, group)
        first = rate and self._recent(_key(name, group), rate)[1]
        return instant(first + _period(rate)) if rate and first else None

    def take(self, name: str, group: str) -> None:
        """Count a claim. `load` must have been asked first, so that its tables were read before the claim."""
        self._taken[name] += 1
        self._taken_by_group[name, group] += 1

    def record(self, now: int) -> None:
        by_rate: dict[Rate, dict[str, int]] = {}
        for (name, group), claims in (
            *(((name, None), n) for name, n in self._taken.items()),
            *self._taken_by_group.items(),
        ):
            if rate := self._rate(name, group):
                by_rate.setdefault(rate, {})[_key(name, group)] = claims
        for rate, claims in by_rate.items():
            # With a high limit, times are rounded up, so that a period never has many rows to add up.
            step = max(_period(rate) // _MOST_ROWS, 1) if rate.limit > _MOST_ROWS else 1
            traffic.note_claims(self._db, claims, now + -now % step, self._now - _period(rate))

    def _rate(self, name: str, group: str | None) -> Rate | None:
        queue = self.queue(name)
        return queue and (queue.rules.rate if group is None else queue.limits_of(group)[1])

    def count_slots(self, queues: Iterable[str]) -> None:
        """For these queues alone. Otherwise the first that needs its count reads those of all."""
        if names := [each for each in queues if each not in self._held and self.rules(each).concurrency is not None]:
            self._held |= dict.fromkeys(names, 0) | leases.slots_by_queue(self._db, names)

    def _held_in(self, name: str) -> int:
        return self._held[name] if name in self._held else self._held_in_each.get(name, 0)

    @cached_property
    def _held_in_each(self) -> dict[str, int]:
        return leases.slots_by_queue(self._db)

    @cached_property
    def _held_in_all(self) -> int:
        return leases.slots(self._db)

    def _route_held(self, route: str) -> bool:
        breaker = self.breaker(route)
        if breaker is None or breaker.held_since is None:
            return False
        probe_is_out = breaker.probe is not None and leases.holds_slot(self._db, breaker.probe.attempt_id)
        return holds(breaker, probe_is_out, instant(self._now))

    def _recent(self, key: str, rate: Rate) -> tuple[int, int | None]:
        if key not in self._rates:
            self._count_claims([key], rate)
        return self._rates[key]

    def _count_claims(self, keys: Sequence[str], rate: Rate) -> None:
        self._rates.update(dict.fromkeys(keys, (0, None)))
        self._rates.update(traffic.claims_between(self._db, keys, self._now - _period(rate), self._now))


def _key(queue: str, group: str | None) -> str:
    return queue if group is None else f"{queue}/{group}"


def _period(rate: Rate) -> int:
    return int(rate.per * SECOND)

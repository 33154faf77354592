"""Commands and queries on queues."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..domain import queues
from ..domain.queues import NO_RULES, QUEUE_PREFIX, Queue, Rules
from ..store import streams
from ..store.database import Connection
from .batch import Batch
from .command import Command
from .outlook import Outlook
from .pending import Group, pending_groups
from .settings import Settings


@dataclass(slots=True)
class Configure(Command[Rules]):
    stream: str
    changes: Mapping[str, Any]
    reason: str | None
    actor: str

    def streams(self) -> Iterable[str]:
        return (self.stream,)

    def run(self, batch: Batch) -> Rules:
        before = batch.find(Queue, self.stream)
        batch.record(queues.configure(before, self.stream, self.changes, batch.stamp(self.actor), self.reason))
        after = batch.find(Queue, self.stream)
        return after.rules if after else NO_RULES


class QueueState(NamedTuple):
    name: str
    rules: Rules
    running: int
    waiting: int
    oldest_wait: float


def list_queues(db: Connection, settings: Settings, only: str | None = None) -> tuple[list[QueueState], int | None]:
    """The queues that have settings or unfinished tasks, and the global limit."""
    outlook = Outlook(db, settings)
    return queue_states(outlook, pending_groups(outlook, only)[0], only), outlook.meter.global_limit


def queue_states(outlook: Outlook, groups: Iterable[Group], only: str | None = None) -> list[QueueState]:
    running = Counter(lease.queue for lease in outlook.leases)
    waiting, oldest = Counter[str](), dict[str, float]()
    for group in groups:
        waiting[group.queue] += group.ages.count
        oldest[group.queue] = max(oldest.get(group.queue, 0), group.ages.oldest)
    configured = [stream.removeprefix(QUEUE_PREFIX) for stream in streams.load_prefixed(outlook.db, QUEUE_PREFIX)]
    names = [only] if only else sorted({*configured, *running, *waiting})
    return [QueueState(n, outlook.meter.rules(n), running[n], waiting[n], oldest.get(n, 0)) for n in names]


def global_limit(db: Connection, settings: Settings) -> tuple[int | None, int]:
    """The limit, and how many slots are held."""
    outlook = Outlook(db, settings)
    return outlook.meter.global_limit, len(outlook.leases)

"""Aggregates that the writer has already folded."""

from collections.abc import Hashable, Mapping

from cachetools import LRUCache

from ...domain.aggregates import Aggregate
from ...domain.task.aggregate import TASK_PREFIX, Task
from ...domain.task.events import FINAL
from ...store import log
from ...store.database import Connection
from ...store.integrity import Damage

_MAX_BYTES = 48 * 1024 * 1024
_MAX_CATCH_UP = 5000


def _weight(aggregate: Aggregate | None) -> int:
    return 4096 + 2 * getattr(aggregate, "size", 0)


class AggregateCache:
    """It holds only committed state, as of one head of the log."""

    def __init__(self) -> None:
        self._held: LRUCache[str, Aggregate | None] = LRUCache(_MAX_BYTES, _weight)
        self._position, self._digest = 0, b""
        self.last_stored = LRUCache[Hashable, int](maxsize=10_000)
        """For `Traffic`: when this writer last stored each throttled fact."""

    def __contains__(self, stream: str) -> bool:
        return stream in self._held

    def __getitem__(self, stream: str) -> Aggregate | None:
        """None for a stream that is known not to exist."""
        return self._held[stream]

    def catch_up(self, db: Connection, head: log.Head) -> None:
        """Forget what other writers have changed. Call it with the lock held."""
        if (head.position, head.digest) == (self._position, self._digest):
            return
        # After a failover or a restore, the log may not be the one that was cached.
        near = 0 < head.position - self._position <= _MAX_CATCH_UP
        if near and log.digest_at(db, self._position) == self._digest:
            for stream in log.streams_changed(db, self._position, head.position):
                self._held.pop(stream, None)
        else:
            self._held.clear()
        self._position, self._digest = head.position, head.digest

    def keep(self, committed: Mapping[str, Aggregate | Damage | None], head: log.Head) -> None:
        for stream, found in committed.items():
            if isinstance(found, Task):
                worthwhile = found.status not in FINAL and _weight(found) <= _MAX_BYTES // 16
            else:
                worthwhile = not stream.startswith(TASK_PREFIX)
            if worthwhile and not isinstance(found, Damage):
                self._held[stream] = found
            else:
                self._held.pop(stream, None)
        self._position, self._digest = head.position, head.digest

"""What the writer has already folded."""

from collections.abc import Hashable, Mapping

from cachetools import LRUCache

from ...domain.aggregates import Aggregate
from ...domain.dispatch.streaks import Streaks
from ...domain.retention import ARCHIVE_PREFIX, Slice
from ...domain.task.aggregate import TASK_PREFIX, Task
from ...domain.task.archived import ArchivedTask
from ...domain.task.dependencies import Dependency
from ...domain.task.events import FINAL
from ...store import log
from ...store.database import Connection
from ...store.integrity import Damage
from ...store.streams import Found
from .read_ahead import ReadAhead

_MAX_BYTES = 48 * 1024 * 1024
_WORKFLOW_BYTES = 256 * 1024 * 1024
"""It holds the largest that a workflow can be. Otherwise each step would load all the steps before it."""
_LONG_HISTORY = 20


def _weight(found: Aggregate | None) -> int:
    listed = 64 * len(found.plan.after) + 1024 * (len(found.attempts) + _entries(found)) if type(found) is Task else 0
    return 4096 + 2 * getattr(found, "size", 0) + listed


def _entries(task: Task) -> int:
    return len(task.journal.steps) + len(task.journal.signals)


def _workflow_weight(task: Task) -> int:
    return min(_weight(task), _WORKFLOW_BYTES * 3 // 4)


class AggregateCache:
    """It holds only committed state, as of one head of the log."""

    def __init__(self) -> None:
        self._forget_aggregates()
        self._position, self._digest = 0, b""
        self.dependencies = LRUCache[str, Dependency | None](maxsize=50_000)
        """By stream. It holds more than one command may ask for, so a command that resumes always gets further."""
        self.first_unfinished = LRUCache[str, int](maxsize=50_000)
        """For a blocked task: where in its `after` to look first. A wrong place costs only time."""
        self.last_stored = LRUCache[Hashable, int](maxsize=10_000)
        """For `Traffic`: when this writer last stored each throttled fact."""
        self.streaks = LRUCache[str, Streaks](maxsize=10_000)
        """For `Pacing`, by agent. Another server's change shows here when the agent's presence is next stored."""
        self.read_ahead: ReadAhead | None = None
        """A transaction takes it, and puts it back only if it commits."""

    def _forget_aggregates(self) -> None:
        self._held: LRUCache[str, Aggregate | None] = LRUCache(_MAX_BYTES, _weight)
        self._workflows: LRUCache[str, Task] = LRUCache(_WORKFLOW_BYTES, _workflow_weight)
        """Those with long histories. They stay when they have ended, since each child that ends looks at its parent."""
        self.outdated: LRUCache[str, Task] = LRUCache(_WORKFLOW_BYTES, _workflow_weight)
        """Tasks with long histories that another server has changed. Only their new events need be loaded."""
        self.loading: Task | None = None
        """The long history that is being loaded in slices, as far as it has come. Two could push each other out."""

    def __contains__(self, stream: str) -> bool:
        return stream in self._held or stream in self._workflows

    def __getitem__(self, stream: str) -> Aggregate | None:
        """None for a stream that is known not to exist."""
        return self._workflows.get(stream) or self._held[stream]

    def catch_up(self, db: Connection, head: log.Head) -> None:
        """Forget what other writers have changed. Call it with the lock held."""
        changed = log.changed_since(db, self._position, self._digest, head)
        if changed is None or changed:
            self.read_ahead = None
        if changed is None:
            self._forget_aggregates()
            self.dependencies = LRUCache[str, Dependency | None](self.dependencies.maxsize)
        elif any(each.startswith(ARCHIVE_PREFIX) for each in changed):
            self._forget_ended()
        for stream in changed or ():
            self.dependencies.pop(stream, None)
            found = self._workflows.pop(stream, None) or self._held.pop(stream, None)
            if type(found) is Task and found.version >= _LONG_HISTORY:
                self.outdated[stream] = found
        self._position, self._digest = head.position, head.digest

    def _forget_ended(self) -> None:
        """Streams have left the log, and no event of their own says so. Only an unfinished task cannot be one."""
        for held in (self._held, self._workflows):
            for stream in [name for name, each in held.items() if not isinstance(each, Task) or each.status in FINAL]:
                del held[stream]
        self.outdated.clear()
        self.loading = None

    def keep(self, committed: Mapping[str, Found | None], head: log.Head) -> None:
        for stream, found in committed.items():
            if found is None and stream in self._held:
                continue
            if self._workflows:
                self._workflows.pop(stream, None)
            if isinstance(found, Task) and found.version >= _LONG_HISTORY and _entries(found) and not found.purged:
                self._workflows[stream], worthwhile = found, False
            elif isinstance(found, Task):
                worthwhile = found.status not in FINAL and _weight(found) <= _MAX_BYTES // 4
            else:
                worthwhile = not stream.startswith(TASK_PREFIX)
            if worthwhile and not isinstance(found, Damage | ArchivedTask):
                self._held[stream] = found
            else:
                self._held.pop(stream, None)
        for stream in filter(self.dependencies.__contains__, committed) if self.dependencies else ():
            if isinstance(found := committed[stream], Task):
                self.dependencies[stream] = Dependency.of(found)
            else:
                del self.dependencies[stream]
        if any(type(each) is Slice for each in committed.values()):
            self._forget_ended()
        self._position, self._digest = head.position, head.digest

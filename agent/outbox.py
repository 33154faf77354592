"""The starts and finishes that wait for the next exchange."""

from collections import deque
from typing import NamedTuple

from ..protocol import limits
from ..protocol.work import TaskFinish, TaskStart

# Half of the limit, which leaves room for the starts and for each finish's small fields.
_MAX_BYTES = limits.MAX_BULK_BODY_BYTES // 2


class Batch(NamedTuple):
    starts: list[TaskStart]
    finishes: list[TaskFinish]
    alone: bool = False
    """One finish and nothing else, so that a refusal of the request is a refusal of that finish."""


class Outbox:
    def __init__(self) -> None:
        self.starts: deque[TaskStart] = deque()
        self.finishes: deque[TaskFinish] = deque()
        self._suspects: deque[TaskFinish] = deque()

    def __bool__(self) -> bool:
        return bool(self.starts or self.finishes or self._suspects)

    def take(self) -> Batch:
        if self._suspects:
            return Batch([], [self._suspects.popleft()], alone=True)
        starts = [self.starts.popleft() for _ in range(min(len(self.starts), limits.MAX_BATCH))]
        finishes: list[TaskFinish] = []
        size = 0
        while self.finishes and len(finishes) < limits.MAX_BATCH:
            size += _size(self.finishes[0])
            if size > _MAX_BYTES and finishes:
                break
            finishes.append(self.finishes.popleft())
        return Batch(starts, finishes)

    def put_back(self, batch: Batch, *, suspect: bool = False) -> None:
        """With `suspect`, each of its finishes will go alone."""
        self.starts.extendleft(reversed(batch.starts))
        (self._suspects if suspect or batch.alone else self.finishes).extendleft(reversed(batch.finishes))


def _size(finish: TaskFinish) -> int:
    values = sum(len(value.text.encode()) for value in (finish.result, finish.evidence) if value)
    return values + (len(finish.error.message) * len(r"\u0000") if finish.error else 0)

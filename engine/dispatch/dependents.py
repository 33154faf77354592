"""Tells waiting tasks that those they wait for have ended, or have been resubmitted."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...domain.access import SYSTEM_ACTOR
from ...domain.task.dependencies import follow
from ...projections import dependencies
from ...store import log
from ...store.database import Connection
from ...store.tables import marks
from ..writer.unit_of_work import Batch, Command

SWEEP = "dependents_swept_to"
"""A mark that asks for every waiting task to be looked at: some may have missed the news."""
_AT_ONCE = 500


def tell_dependents(batch: Batch) -> None:
    """In the commit that ends a task, so that a claim right after it finds the next."""
    ended, resubmitted, batch.ended, batch.resubmitted = batch.ended, batch.resubmitted, [], []
    if not ended and not resubmitted:
        return
    batch.flush_for_dispatch()
    waiting = dependencies.awaiting(batch.db, ended, resubmitted, _AT_ONCE + 1) if batch.views_work else []
    if len(waiting) > _AT_ONCE or not batch.views_work:
        marks.write(batch.db, SWEEP, "")
    _follow(batch, waiting[:_AT_ONCE])


@dataclass(slots=True)
class Sweep(Command[None]):
    reads_tables = True

    def run(self, batch: Batch) -> None:
        mark = marks.read(batch.db, SWEEP)
        if mark and batch.views_work:
            batch.flush()
            waiting = dependencies.awaiting_any(batch.db, mark[0], _AT_ONCE)
            _follow(batch, waiting)
            marks.write(batch.db, SWEEP, waiting[-1] if len(waiting) == _AT_ONCE else None)


def needs_sweep(db: Connection) -> bool:
    return marks.read(db, SWEEP) is not None and not log.read_head(db).views_broken


def _follow(batch: Batch, waiting: Sequence[str]) -> None:
    if not waiting:
        return
    batch.flush()
    for task in batch.sound_tasks(dependencies.decidable(batch.db, waiting)):
        batch.record(follow(task, batch.dependencies, batch.stamp(SYSTEM_ACTOR)))

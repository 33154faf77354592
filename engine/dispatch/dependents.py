"""Tells waiting tasks that those they wait for have ended or were resubmitted, and children of a cancel."""

from collections.abc import Sequence

from ...domain.access import SYSTEM_ACTOR
from ...domain.task.aggregate import Task, task_stream
from ...domain.task.dependencies import first_unfinished, follow, is_decisive
from ...domain.task.events import FINAL
from ...domain.workflow import children
from ...projections import dependencies
from ...projections.dependencies import Edge, children_of
from ...store import log
from ...store.database import Connection
from ...store.tables import untold
from ...store.tables.untold import EVERY_TASK, Untold
from ..writer.unit_of_work import Unfinished, UnitOfWork, command
from .children import catch_up, follow_parent, tell_parent

_AT_ONCE = 500
_LOADED_AT_ONCE = 25


def tell_dependents(uow: UnitOfWork) -> None:
    """In the commit that ends a task, so that a claim right after it finds the next. `sweep` does what is left."""
    while uow.news:  # A child that is cancelled is news too.
        _spread(uow)


def _spread(uow: UnitOfWork) -> None:
    tasks, uow.news = [uow.task(each) for each in sorted(set(uow.news))], []
    for task in tasks:
        if task.parent:
            tell_parent(uow, task)
    if not uow.views_work:
        untold.add(uow.db, [EVERY_TASK])
        return
    news = sorted(each for task in tasks for each in _subjects(task))
    uow.flush_for_dispatch()
    if not uow.read_ahead.has_dependencies(uow.db):
        return
    edges = dependencies.dependents(uow.db, news, _AT_ONCE + 1)
    told = _tell(uow, edges[:_AT_ONCE])
    if told < len(edges):
        last = dict(edges[:told])
        left = [each for each in news if each >= edges[told][0]] if len(edges) > _AT_ONCE else dict(edges[told:])
        untold.add(uow.db, [Untold(each, last.get(each, "")) for each in left])


def _subjects(task: Task) -> list[str]:
    """Under which the view lists those who must hear of it."""
    has_children = task.status == "cancelled" and task.journal.counts.get("child")
    return [task.id, children_of(task.key)] if has_children else [task.id]


@command
def sweep(uow: UnitOfWork) -> None:
    uow.flush()
    while uow.views_work and (entry := untold.first(uow.db)):
        if not _go_on(uow, entry) or uow.is_spent:
            return


def finish_telling(uow: UnitOfWork, task: Task) -> None:
    """Before a resubmission, so that all the dependents hear the same story. Raises `Unfinished` until they have."""
    for subject in _subjects(task) if uow.views_work else ():
        if entry := untold.first(uow.db, subject):
            uow.flush()
            _go_on(uow, entry)
            raise Unfinished


def _go_on(uow: UnitOfWork, entry: Untold) -> bool:
    """Tell the next dependents. Returns whether the commit had room for them all."""
    waiting = dependencies.later_dependents(uow.db, *entry, _AT_ONCE)
    edges = [(entry.task_id, each) for each in dict.fromkeys(waiting)]
    told = _tell(uow, edges)
    untold.remove(uow.db, entry)
    if told < len(edges) or len(waiting) == _AT_ONCE:
        untold.add(uow.db, [entry._replace(told_to=edges[told - 1][1]) if told else entry])
    uow.spend(10)
    return told == len(edges)


def needs_sweep(db: Connection) -> bool:
    return untold.first(db) is not None and not log.read_head(db).views_broken


def _tell(uow: UnitOfWork, edges: Sequence[Edge]) -> int:
    """Returns how many of them it got through."""
    for done, (news, task_id) in enumerate(edges):
        if done and uow.is_spent:
            return done
        if task_stream(task_id) not in uow.loaded:
            coming = [each for _, each in edges[done : done + _LOADED_AT_ONCE]]
            uow.undamaged_tasks(coming[: uow.affordable(coming)])
        try:
            for task in uow.undamaged_tasks([task_id]):
                if news == children_of(task.parent.key if task.parent else "") or not news:
                    follow_parent(uow, task)
                    task = uow.task(task_id)
                if not news and (awaited := children.awaited(task)):
                    catch_up(uow, task, awaited)
                elif task.blocked and task.status not in FINAL and (not news or _may_change(uow, task, news)):
                    uow.spend(4)
                    uow.record(follow(task, uow.dependencies, uow.clock.stamp(SYSTEM_ACTOR)))
        except Unfinished:
            return done
    return len(edges)


def _may_change(uow: UnitOfWork, task: Task, news: str) -> bool:
    """Most news changes nothing. This shows that without a look at each of the task's dependencies."""
    if any(is_decisive(task, each) for each in uow.dependencies([news])):
        return True
    if task.blocked == "dependency_failed":
        return False
    place = first_unfinished(task, uow.first_unfinished.get(task.id, 0), uow.dependencies)
    uow.first_unfinished[task.id] = place or 0
    return place is None

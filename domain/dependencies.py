"""`after`: a task that waits for others."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from .errors import Invalid
from .event import Event, Stamp, following
from .spec import AfterMode
from .task import Task
from .task_events import CLAIMABLE, FINAL, Blocked, DependenciesChanged, Status
from .text import listing

_MAX_SEARCHED = 20_000


class Dependency(NamedTuple):
    id: str
    status: Status | None
    """None if its history is damaged."""
    successor: str | None = None
    blocked: Blocked | None = None
    after: Sequence[str] = ()
    """What it still waits for itself."""

    @classmethod
    def of(cls, task: Task) -> "Dependency":
        blocked = task.blocked if task.status in CLAIMABLE else None
        return cls(task.id, task.status, task.successor, blocked, task.plan.after if blocked else ())

    def has_failed(self, mode: AfterMode) -> bool:
        return mode == "succeeded" and self.status in FINAL and self.status != "succeeded"


LookUp = Callable[[Sequence[str]], list[Dependency]]
"""Leaves out the ids that were never submitted."""


def blocked_by(dependencies: Sequence[Dependency], mode: AfterMode) -> Blocked | None:
    if any(each.has_failed(mode) for each in dependencies):
        return "dependency_failed"
    return None if all(each.status in FINAL for each in dependencies) else "dependency_pending"


def check(task_id: str, after: Sequence[str], mode: AfterMode, look_up: LookUp, *, is_new: bool) -> Blocked | None:
    """Refuses an unknown id or a cycle by name, and otherwise says what `after` puts in the task's way."""
    if task_id in after:
        raise cycle([task_id, task_id])
    found = look_up(after) if after else []
    if unknown := sorted(set(after) - {each.id for each in found}):
        raise Invalid(
            "after", f"no task has the id {listing(unknown[:5], len(unknown))}; submit it first, or in the same batch"
        )
    if not is_new:  # Nothing can be waiting for a new task yet.
        _refuse_cycle(task_id, found, look_up)
    return blocked_by(found, mode)


def follow(task: Task, dependencies: Sequence[Dependency], stamp: Stamp) -> list[Event]:
    if task.status not in CLAIMABLE or not task.blocked or len(dependencies) != len(task.plan.after):
        return []
    blocked = blocked_by(dependencies, task.plan.after_mode)
    return [] if blocked == task.blocked else [DependenciesChanged(**following(task, stamp), blocked=blocked)]


def cycle(path: Sequence[str]) -> Invalid:
    shown = path if len(path) <= 12 else [*path[:6], "…", *path[-5:]]
    return Invalid("after", f"these tasks would wait for each other: {' -> '.join(shown)}")


def in_order(graph: Sequence[tuple[str | None, Iterable[str]]]) -> tuple[list[int], dict[int, Invalid]]:
    """Orders ids with their `after` so that each follows those it names, and otherwise keeps its place.

    Returns the indexes in that order, and apart from them the ones that lie on a cycle."""
    index_of: Mapping[str | None, int] = {graph[index][0]: index for index in reversed(range(len(graph)))}
    order: list[int] = []
    cycles: dict[int, Invalid] = {}
    seen: set[int] = set()
    for root in range(len(graph)):
        # Depth first without recursion, since a chain may be longer than the stack.
        path = {} if root in seen else {root: iter(graph[root][1])}
        seen.add(root)
        while path:
            index = next(reversed(path))
            needed = next((index_of[name] for name in path[index] if name in index_of), None)
            if needed is None:
                del path[index]
                order += [] if index in cycles else [index]
            elif needed in path and index not in cycles:
                members = list(path)[list(path).index(needed) :]
                cycles |= dict.fromkeys(members, cycle([str(graph[each][0]) for each in (*members, needed)]))
            elif needed not in seen:
                seen.add(needed)
                path[needed] = iter(graph[needed][1])
    return order, cycles


def _refuse_cycle(task_id: str, frontier: Sequence[Dependency], look_up: LookUp) -> None:
    reached_from = dict.fromkeys((each.id for each in frontier), task_id)
    while frontier:
        fresh = {name: each.id for each in frontier for name in each.after if name not in reached_from}
        reached_from |= fresh
        if task_id in fresh:
            path = [task_id, fresh[task_id]]
            while path[-1] != task_id:
                path.append(reached_from[path[-1]])
            raise cycle(path[::-1])
        if len(reached_from) > _MAX_SEARCHED:
            raise Invalid(
                "after", f"more than {_MAX_SEARCHED:,} tasks wait behind these, too many to check for a cycle"
            )
        frontier = look_up(list(fresh)) if fresh else []

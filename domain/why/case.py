"""The facts about one wait, from which its reasons are worded."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from ..dispatch.breakers import Breaker
from ..dispatch.lanes import Lane, Load
from ..event import Intervention
from ..task.aggregate import Task
from ..task.dependencies import Dependency
from ..text import moment, span
from .agent_matches import AgentMatches


class Holder(NamedTuple):
    """An attempt that holds a slot."""

    task_id: str
    agent: str
    queue: str
    stopping: bool


class Ahead(NamedTuple):
    """The tasks that an agent would take first. The count stops at a bound."""

    tasks: int = 0
    or_more: bool = False
    top_priority: int = 0


class Case(NamedTuple):
    """One waiting task, or with no `task`, a lane's tasks in general."""

    lane: Lane
    due_at: datetime
    now: datetime
    load: Load
    matches: AgentMatches
    holders: Sequence[Holder] = ()
    pause: Intervention | None = None
    rate_frees_at: datetime | None = None
    breaker: Breaker | None = None
    ahead: Ahead = Ahead()
    task: Task | None = None
    dependencies: Mapping[str, Dependency] = {}
    """By the ids in `after`."""
    stuck_upstream: str | None = None
    """A task that it waits for, perhaps through others, and that will not end by itself."""

    def until(self, at: datetime) -> str:
        return f"{moment(at)}, in {span((at - self.now).total_seconds())}"

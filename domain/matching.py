"""Lanes, and the one rule for what stands between a lane and an agent."""

from typing import Literal

from msgspec import Struct

from .task import Task
from .task_events import CLAIMABLE


class Lane(Struct, frozen=True):
    """Waiting tasks that dispatch cannot tell apart but by age."""

    queue: str
    kind: str
    labels: tuple[str, ...] = ()
    assignee: str | None = None
    priority: int = 0


class Offer(Struct, frozen=True):
    """What an agent will take. No `queues` or `kinds` means any."""

    agent: str
    labels: frozenset[str] = frozenset()
    queues: frozenset[str] = frozenset()
    kinds: frozenset[str] = frozenset()


Mismatch = Literal["assignee", "queue", "kind", "labels"]


def lane_of(task: Task) -> Lane | None:
    if task.status not in CLAIMABLE:
        return None
    spec = task.spec
    return Lane(spec.queue, spec.kind, spec.labels, spec.assignee, spec.priority)


def mismatches(lane: Lane, offer: Offer) -> list[Mismatch]:
    found: list[Mismatch] = []
    if lane.assignee is not None and lane.assignee != offer.agent:
        found.append("assignee")
    if offer.queues and lane.queue not in offer.queues:
        found.append("queue")
    if offer.kinds and lane.kind not in offer.kinds:
        found.append("kind")
    if not offer.labels.issuperset(lane.labels):
        found.append("labels")
    return found

"""A token's scope: the tasks that it may submit, claim, read or act on."""

import re
from collections.abc import Collection, Mapping
from hashlib import sha256
from typing import Any, NamedTuple

from .errors import Forbidden, TaskExists
from .reply import Reply
from .task.spec import Spec

_RANDOM_ID = re.compile(r"[0-9a-f]{23}|[0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
"""What a client or the table of a relay makes, neither of which knows the token's prefix."""
_PLAIN_GROUP = re.compile(r"[\w.@-]{1,64}")


class Placement(NamedTuple):
    """What a scope looks at in a task, besides its id."""

    queue: str
    group: str | None
    kind: str
    stage_kinds: frozenset[str] = frozenset()
    priority: int = 0
    """It limits where a token may put a task, and not what it may see."""

    @classmethod
    def of(cls, plan: Spec) -> "Placement":
        return cls(plan.queue, plan.group, plan.kind, frozenset(each.kind for each in plan.stages), plan.priority)

    @classmethod
    def asked(cls, fields: Mapping[str, Any]) -> "Placement":
        """From the fields of a submission."""
        kinds = frozenset(each.get("kind") or fields["kind"] for each in fields.get("stages") or ())
        return cls(
            fields.get("queue") or "default", fields.get("group"), fields["kind"], kinds, fields.get("priority") or 0
        )


class Scope(Reply):
    """A field that is empty sets no limit."""

    queues: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()
    group: str | None = None
    id_prefix: str | None = None

    def breach(self, task_id: str, place: Placement) -> str | None:
        """Why a task is outside it. `projections/scopes.py` has the same rule in SQL."""
        if self.queues and place.queue not in self.queues:
            return f"its queues are {', '.join(self.queues)}, and not {place.queue}"
        if self.kinds and (others := {place.kind, *place.stage_kinds}.difference(self.kinds)):
            return f"its kinds are {', '.join(self.kinds)}, and not {min(others)}"
        if self.group and place.group != self.group:
            return f"its group is {self.group}"
        if not task_id.startswith(self.id_prefix or ""):
            return f"its ids begin with {self.id_prefix}"
        return None

    def covers(self, task_id: str, place: Placement) -> bool:
        return self.breach(task_id, place) is None

    def covers_a_stage(self, task_id: str, place: Placement) -> bool:
        """An agent works on one stage, so the others may have any kind."""
        kinds = place.stage_kinds or {place.kind}
        return any(self.covers(task_id, Placement(place.queue, place.group, kind)) for kind in kinds)

    def require(self, task_id: str, place: Placement) -> None:
        if why := self.breach(task_id, place):
            raise outside(why)
        if self.group and place.priority > 0:
            raise outside("a priority above 0 would go before the turns of other groups")

    def shares_ids_with(self, other: "Scope") -> bool:
        """Whether they belong to two tenants, and one could take an id of the other."""
        if not (self.group and other.group and self.id_prefix and other.id_prefix) or self.group == other.group:
            return False
        return self.id_prefix.startswith(other.id_prefix) or other.id_prefix.startswith(self.id_prefix)

    def has_whole_queue(self, queue: str | None) -> bool:
        return queue in self.queues and not (self.kinds or self.group or self.id_prefix)

    def require_whole_queue(self, queue: str | None) -> None:
        if not self.has_whole_queue(queue):
            raise outside(f"it does not hold every task of {f'queue {queue}' if queue else 'the server'}")

    def whole_id(self, task_id: str) -> str:
        lacks_prefix = self.id_prefix and not task_id.startswith(self.id_prefix) and _RANDOM_ID.fullmatch(task_id)
        return f"{self.id_prefix}{task_id}" if lacks_prefix else task_id

    def completed(self, asked: Mapping[str, Any]) -> dict[str, Any]:
        """The fields of a submission, with what the token fixes."""
        after = {"after": tuple(sorted(set(map(self.whole_id, asked["after"]))))} if asked.get("after") else {}
        return {**asked, **after} | ({"group": asked.get("group") or self.group} if self.group else {})

    def check_id(self, task_id: str, existing: Placement | None) -> None:
        """An id with another prefix gets the same answer whether or not it is in use."""
        if not task_id.startswith(self.id_prefix or ""):
            raise TaskExists(f"The id {task_id} is not free for this token. Begin it with {self.id_prefix}.")
        if existing and not self.covers(task_id, existing):
            raise TaskExists(f"The id {task_id} is not free for this token. Use another.")

    def narrowed(self, offered: Mapping[str, frozenset[str]]) -> dict[str, frozenset[str]]:
        """An agent's offer. One that names no queues or kinds gets those of its token."""
        return {**offered} | {
            name: _within(name, offered.get(name), getattr(self, name)) for name in ("queues", "kinds")
        }


def prefix_for(group: str) -> str:
    """Its only colon is at its end, so no group's prefix begins with that of another."""
    return f"{group}:" if _PLAIN_GROUP.fullmatch(group) else f"={sha256(group.encode()).hexdigest()[:24]}:"


def outside(why: str) -> Forbidden:
    return Forbidden(f"That is outside the token's scope: {why}.")


def _within(name: str, offered: frozenset[str] | None, allowed: Collection[str]) -> frozenset[str]:
    if allowed and offered and (others := offered.difference(allowed)):
        raise outside(f"its {name} are {', '.join(allowed)}, and not {min(others)}")
    return offered or frozenset(allowed)

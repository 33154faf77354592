"""Requests by operators."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ..domain.task_events import Status
from . import limits
from .fields import Flag, Name, Positive, Reply, Request, TaskId, Text
from .submissions import Changes

Verdict = Literal["succeeded", "failed", "retry"]
Action = Literal["cancel", "hold", "release", "resolve", "amend", "resubmit", "approve", "reject"]


_UNFINISHED: list[Status] = ["pending", "retrying", "claimed", "running", "in_doubt"]
USUAL_STATUSES: dict[Action, list[Status]] = {
    "cancel": _UNFINISHED,
    "hold": _UNFINISHED,
    "release": _UNFINISHED,
    "resolve": ["in_doubt"],
    "amend": ["pending", "retrying"],
    "approve": ["pending"],
    "reject": ["pending"],
    "resubmit": ["failed", "reaped"],
}
"""The tasks that an action on a filter is for, unless the filter names a status."""


class Note(Request):
    reason: Text | None = None


class Intervention(Note):
    expected_version: Positive | None = None


class Resolution(Intervention):
    outcome: Verdict


class Rejection(Intervention):
    redo: Name | None = None
    """The stage to go back to. Without it, or `on_failure`, the task fails."""


class Amendment(Intervention):
    changes: Changes


class Resubmission(Intervention):
    id: TaskId | None = None
    changes: Changes = Changes()
    force: Flag = False
    """Resubmit an unsafe task even though its work may have been done."""


class BulkAction(Note):
    """One action on many tasks. `outcome`, `changes` and `force` are as for one."""

    action: Action
    ids: Annotated[list[TaskId], Field(max_length=limits.MAX_BATCH)]
    outcome: Verdict | None = None
    redo: Name | None = None
    changes: Changes = Changes()
    force: Flag = False

    @model_validator(mode="after")
    def _resolve_needs_an_outcome(self) -> Self:
        if (self.action == "resolve") != (self.outcome is not None):
            raise ValueError("outcome is required by resolve, and goes with no other action")
        return self


class Ids(Request):
    ids: Annotated[list[TaskId], Field(max_length=limits.MAX_BATCH)]


class Selection(Reply):
    ids: list[str]
    next_cursor: str | None


class Counts(Reply):
    total: int
    statuses: dict[str, int]

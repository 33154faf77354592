"""Calls that operators make, on tasks and queues."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..domain.task.actions import ActionName
from ..protocol.operations import Amendment, BulkAction, Intervention, Resubmission
from ..protocol.problems import Results
from ..protocol.queues import Expiring, LimitChanges, Limits, Queue, QueueChanges, QueueReply, Queues
from ..protocol.tasks import Task
from .connection import Call, segment
from .operation import operation
from .task_calls import task_path


def _intervene(id: str | int, action: str, reason: str | None, expected_version: int | None) -> Call[Task]:
    return Call("POST", task_path(id, action), Task, Intervention.of(reason=reason, expected_version=expected_version))


class OperatorCalls:
    @operation
    def cancel(self, id: str | int, reason: str | None = None, *, expected_version: int | None = None) -> Call[Task]:
        return _intervene(id, "/cancel", reason, expected_version)

    @operation
    def hold(self, id: str | int, reason: str | None = None, *, expected_version: int | None = None) -> Call[Task]:
        return _intervene(id, "/hold", reason, expected_version)

    @operation
    def release(self, id: str | int, reason: str | None = None, *, expected_version: int | None = None) -> Call[Task]:
        return _intervene(id, "/release", reason, expected_version)

    @operation
    def amend(
        self,
        id: str | int,
        changes: Mapping[str, Any],
        reason: str | None = None,
        *,
        expected_version: int | None = None,
    ) -> Call[Task]:
        """Change a task that is pending or retrying. None restores a field's default."""
        body = Amendment.of(changes=changes, reason=reason, expected_version=expected_version)
        return Call("POST", task_path(id, "/amend"), Task, body)

    @operation
    def resubmit(
        self,
        id: str | int,
        reason: str | None = None,
        *,
        new_id: str | int | None = None,
        changes: Mapping[str, Any] | None = None,
        force: bool = False,
        expected_version: int | None = None,
    ) -> Call[Task]:
        """Make a new task, with the same key, from one that has ended."""
        body = Resubmission.of(
            id=new_id, changes=changes, force=force, reason=reason, expected_version=expected_version
        )
        return Call("POST", task_path(id, "/resubmit"), Task, body)

    @operation
    def act(self, action: ActionName, ids: Sequence[str], reason: str | None = None, **details: Any) -> Call[Results]:
        """One action on up to 1,000 tasks. `details` are its other fields, such as `outcome` or `expected_versions`."""
        return Call("POST", "/v1/tasks:act", Results, BulkAction.of(action=action, ids=ids, reason=reason, **details))

    @operation
    def queues(self) -> Call[Queues]:
        return Call("GET", "/v1/queues", Queues)

    @operation
    def queue(self, name: str) -> Call[Queue]:
        return Call("GET", f"/v1/queues/{segment(name)}", Queue)

    @operation
    def set_queue(self, name: str, **changes: Any) -> Call[QueueReply]:
        """Change the settings that are given. None restores a default."""
        return Call("PUT", f"/v1/queues/{segment(name)}", QueueReply, QueueChanges(**changes))

    @operation
    def count_expiring(self, name: str, expire_after: float) -> Call[Expiring]:
        """How many tasks would be reaped at once, were the queue to have this `expire_after`."""
        return Call("GET", f"/v1/queues/{segment(name)}/expiring", Expiring, query={"expire_after": expire_after})

    @operation
    def limits(self) -> Call[Limits]:
        return Call("GET", "/v1/limits", Limits)

    @operation
    def set_limits(self, concurrency: int | None, reason: str | None = None) -> Call[Limits]:
        return Call("PUT", "/v1/limits", Limits, LimitChanges(concurrency=concurrency, reason=reason))

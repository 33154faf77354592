"""What operators do to tasks."""

from fastapi import APIRouter, Response

from ...protocol.fields import TaskId
from ...protocol.operations import (
    Action,
    Amendment,
    BulkAction,
    Intervention,
    Rejection,
    Resolution,
    Resubmission,
    Review,
)
from ...protocol.problems import Results
from ...protocol.tasks import Task
from .. import actions, replies
from ..auth import Context, Operator
from ..bodies import JsonRoute, reply

router = APIRouter(route_class=JsonRoute, tags=["Operating"])

_NO_REASON = Intervention()
_APPROVAL = Review()
_REJECTION = Rejection()
_AS_IT_WAS = Resubmission()


@router.post("/v1/tasks/{id}/cancel", response_model=Task)
async def cancel(id: TaskId, context: Operator, body: Intervention = _NO_REASON) -> Response:
    """End an unfinished task. Its agent is told at the next heartbeat."""
    return await _act(context, "cancel", id, body)


@router.post("/v1/tasks/{id}/resolve", response_model=Task)
async def resolve(id: TaskId, body: Resolution, context: Operator) -> Response:
    """Settle a task that is in doubt. A repeat changes nothing."""
    return await _act(context, "resolve", id, body)


@router.post("/v1/tasks/{id}/hold", response_model=Task)
async def hold(id: TaskId, context: Operator, body: Intervention = _NO_REASON) -> Response:
    """Keep agents from claiming it. An attempt that is under way goes on."""
    return await _act(context, "hold", id, body)


@router.post("/v1/tasks/{id}/release", response_model=Task)
async def release(id: TaskId, context: Operator, body: Intervention = _NO_REASON) -> Response:
    """End a hold."""
    return await _act(context, "release", id, body)


@router.post("/v1/tasks/{id}/amend", response_model=Task)
async def amend(id: TaskId, body: Amendment, context: Operator) -> Response:
    """Change a task that is pending or retrying. Null restores a field's default."""
    return await _act(context, "amend", id, body)


@router.post("/v1/tasks/{id}/resubmit", response_model=Task, status_code=201, responses={200: {"model": Task}})
async def resubmit(id: TaskId, context: Operator, body: Resubmission = _AS_IT_WAS) -> Response:
    """Make a new task, with the same key, from one that has ended. A repeat gives 200 and the same task."""
    return await _act(context, "resubmit", id, body)


@router.post("/v1/tasks/{id}/approve", response_model=Task)
async def approve(id: TaskId, context: Operator, body: Review = _APPROVAL) -> Response:
    """Pass a manual stage, or grant one more round to a task that has used its rounds."""
    return await _act(context, "approve", id, body)


@router.post("/v1/tasks/{id}/reject", response_model=Task)
async def reject(id: TaskId, context: Operator, body: Rejection = _REJECTION) -> Response:
    """Turn down a manual stage, and perhaps send the task back to an earlier one."""
    return await _act(context, "reject", id, body)


@router.post("/v1/tasks:act", response_model=Results)
async def act_on_many(body: BulkAction, context: Operator) -> Response:
    """Each task has its own status. `GET /v1/tasks:select` gives the ids that a filter matches."""
    return reply(Results(results=await actions.act_on_many(context, body)))


async def _act(context: Context, action: Action, task_id: str, body: Intervention) -> Response:
    outcome = await context.engine.run(actions.command(action, task_id, body, context.actor))
    return reply(replies.task(outcome.shown), 201 if outcome.is_new else 200)

"""What operators do to tasks."""

from functools import partial

from fastapi import APIRouter, Response

from ...domain import operating
from ...engine.operating import Decide, Operate
from ...protocol.fields import TaskId
from ...protocol.operations import Intervention, Resolution
from ...protocol.tasks import Task
from .. import presenting
from ..auth import Context, Operator
from ..bodies import JsonRoute, reply

router = APIRouter(route_class=JsonRoute, tags=["Operating"])

_NO_REASON = Intervention()


@router.post("/v1/tasks/{id}/cancel", response_model=Task)
async def cancel(id: TaskId, context: Operator, body: Intervention = _NO_REASON) -> Response:
    """End an unfinished task. Its agent is told at the next heartbeat."""
    return await _operate(context, id, body, partial(operating.cancel, reason=body.reason))


@router.post("/v1/tasks/{id}/resolve", response_model=Task)
async def resolve(id: TaskId, body: Resolution, context: Operator) -> Response:
    """Settle a task that is in doubt."""
    return await _operate(context, id, body, partial(operating.resolve, reason=body.reason, outcome=body.outcome))


async def _operate(context: Context, task_id: str, body: Intervention, decide: Decide) -> Response:
    task = await context.engine.run(Operate(task_id, decide, context.actor, body.expected_version))
    return reply(presenting.bare(task))

"""Steps and signals."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Response

from ...domain.access import Caller
from ...domain.task.policy import Declaration
from ...domain.workflow import steps, waits
from ...engine.commands import workflows as commands
from ...engine.queries.tasks import ended_children
from ...protocol import submissions
from ...protocol.fields import TaskId
from ...protocol.submissions import spec_fields
from ...protocol.workflows import Signal, SignalKept, StepCall, StepCalls, StepResults
from .. import replies
from ..auth import STEPS_PATH, Stepper, Submitter
from ..bodies import JsonRoute, reply
from ..bulk import Result, checked
from ..direct import DirectBulkRoute
from ..endings import report_of
from ..problems import refused_item


class _SignalRoute(JsonRoute):
    opaque = ("data",)


step_router = APIRouter(route_class=DirectBulkRoute, tags=["Working"])
signal_router = APIRouter(route_class=_SignalRoute, tags=["Submitting"])


@step_router.post(STEPS_PATH, response_model=StepResults)
async def call_steps(body: StepCalls, context: Stepper) -> Response:
    """Calls by the attempts of workflows. Each has its own status, and can be repeated."""
    items = await checked(body.calls, StepCall, lambda each: _command(each, context.caller))
    outcomes = await context.engine.run_all(items.commands)
    joins = [each.ended for each in outcomes if isinstance(each, commands.Answer) and each.ended is not None]
    # Results can be large, so they are read after the commit, not under the lock.
    pages = iter(await context.engine.read(ended_children, context.engine.settings, joins) if joins else ())

    def accepted(answer: commands.Answer) -> Result:
        found: dict[str, Any] = {"id": answer.task.id, "status": 200}
        if answer.step:
            return found | {"step": replies.step(answer.task, answer.step, answer.now), "is_late": answer.is_late}
        if answer.ended is None:
            return found
        if isinstance(page := next(pages), Exception):
            return refused_item(answer.task.id, page).model_dump()
        return found | {"children": [replies.task(each) for each in page]}

    return reply({"results": items.results(iter(outcomes), accepted)})


@signal_router.post(
    "/v1/tasks/{id}/signals", response_model=SignalKept, status_code=201, responses={200: {"model": SignalKept}}
)
async def send_signal(id: TaskId, body: Signal, context: Submitter) -> Response:
    """It is kept until the task waits for it. A repeated `key` gives 200, and a task that has ended 409."""
    command = commands.SendSignal(id, body.name, body.data.text, body.key, context.caller)
    number, signal, is_new = await context.engine.run(command)
    return reply(SignalKept(id=id, name=signal.name, key=signal.key, number=number, at=signal.at), 200 + is_new)


def _command(call: StepCall, caller: Caller) -> commands.StepCommand:
    about = (call.id, call.attempt_id, caller)
    if finish := call.finish:
        report = report_of(call.attempt_id, finish)
        return commands.FinishStep(*about, finish.name, finish.number, report)
    if start := call.start:
        rule = partial(steps.start, declared=_declared(start.policy), arguments=start.arguments)
        return commands.Reach(*about, start.name, steps.doubt_of_result if start.result_does_not_fit else rule)
    if sleep := call.sleep:
        return commands.Reach(*about, sleep.name, partial(waits.wait, seconds=sleep.seconds))
    if wait := call.wait:
        rule = partial(waits.wait, seconds=wait.timeout, signal=wait.signal, alert_after=wait.alert_after)
        return commands.Reach(*about, wait.name, rule)
    if spawn := call.spawn:
        asked = spec_fields(spawn.task)
        return commands.Spawn(*about, spawn.name, asked, spawn.task.id, spawn.detached, spawn.arguments)
    return commands.Join(*about, call.join or ())


def _declared(policy: submissions.Declaration | None) -> Declaration | None:
    return policy and Declaration(**policy.model_dump(exclude_none=True))

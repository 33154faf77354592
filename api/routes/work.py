"""What agents call."""

import asyncio
from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter, Request, Response

from ...domain.access import Caller
from ...domain.dispatch.lanes import Offer
from ...domain.task.aggregate import Task as DomainTask
from ...domain.task.attempts import refill_id
from ...domain.task.policy import Declaration
from ...engine.commands import attempts
from ...engine.dispatch import claims
from ...engine.dispatch.claims import Refill
from ...engine.queries.tasks import upstream_of_each
from ...engine.repository import Shown
from ...engine.writer.unit_of_work import Command
from ...protocol import work
from ...protocol.fields import Key, TaskId
from ...protocol.tasks import Task
from .. import replies
from ..auth import Context, Worker
from ..bodies import JsonRoute, reply
from ..bulk import Result, checked
from ..direct import DirectBulkRoute, DirectRoute
from ..endings import report_of

router = APIRouter(route_class=JsonRoute, tags=["Working"])
claim_router = APIRouter(route_class=DirectRoute, tags=["Working"])
exchange_router = APIRouter(route_class=DirectBulkRoute, tags=["Working"])


@claim_router.post("/v1/claims", response_model=work.Assignments)
async def claim(body: work.Claim, context: Worker) -> Response:
    """Take up to `limit` tasks, waiting up to `wait` seconds for the first."""
    context.request.scope["agent"] = body.agent  # For `RememberRefusals`.
    claimed: Sequence[DomainTask] = ()
    asking = _claim(context.caller.acting_as(body.agent), body, context.caller)
    try:
        # A task given to an agent that has hung up would sit out a whole lease.
        async with asyncio.timeout(None) as patience:
            watching = asyncio.create_task(_expire_on_hang_up(context.request, patience))
            try:
                claimed = await context.engine.claim(asking, body.wait)
            finally:
                watching.cancel()
    except TimeoutError:
        await context.engine.run(claims.note_hang_up(asking))
    items = await _assignments(context, claimed)
    return reply({"items": items, "lease": context.engine.settings.lease})


@router.post("/v1/tasks/{id}/start", response_model=Task)
async def start(id: TaskId, body: work.Start, context: Worker) -> Response:
    """Run nothing until this gives 200. It can be repeated while the attempt holds the task."""
    return reply(replies.task(await context.engine.run(attempts.Start(id, body.attempt_id, context.caller))))


@router.post("/v1/tasks/{id}/finish", response_model=Task)
async def finish(id: TaskId, body: work.Finish, context: Worker) -> Response:
    """Report how the attempt ended. It can be repeated."""
    return reply(replies.task(await context.engine.run(_finish(id, body, context.caller))))


@exchange_router.post("/v1/agents/{name}/exchange", response_model=work.Exchanged)
async def exchange(name: Key, body: work.Exchange, context: Worker) -> Response:
    """Many finishes and starts, and a claim that does not wait, in one commit."""
    caller = context.caller
    name = caller.acting_as(name)
    finishes = await checked(body.finishes, work.TaskFinish, lambda each: _finish(each.id, each, caller))
    starts = await checked(body.starts, work.TaskStart, lambda each: attempts.Start(each.id, each.attempt_id, caller))
    commands: list[Command[Any]] = [*finishes.commands, *starts.commands]
    claim = body.claim and _claim(name, body.claim, caller)
    if body.refill and finishes.commands:
        commands.append(Refill(name, [each.attempt_id for each in finishes.commands], claim))
    elif claim:
        commands.append(claim)
    outcomes = iter(await context.engine.run_all(commands))
    finished, started = finishes.results(outcomes, _accepted), starts.results(outcomes, _accepted)
    claimed = next(outcomes, None)  # A claim that broke must not hide what the reports did.
    items = [] if claimed is None or isinstance(claimed, Exception) else await _assignments(context, claimed)
    # A finish that broke will be sent again, and its refill must reach the agent only once.
    if broken := {each["id"] for each in finished if each["status"] >= 500}:
        withheld = {refill_id(each.attempt_id) for each in finishes.commands if each.task_id in broken}
        items = [each for each in items if each["attempt_id"] not in withheld]
    return reply({"finishes": finished, "starts": started, "items": items, "lease": context.engine.settings.lease})


@router.post("/v1/agents/{name}/heartbeat", response_model=work.Pulse)
async def heartbeat(name: Key, body: work.Heartbeat, context: Worker) -> Response:
    """Renew the leases of the listed attempts, and learn which of them to stop."""
    name = context.caller.acting_as(name)
    host = work.Host(name=body.host) if isinstance(body.host, str) else body.host
    command = attempts.Heartbeat(
        name,
        body.attempts,
        _offered(body, context.caller),
        body.slots,
        host and host.model_dump(),
        body.process or "",
        context.actor,
    )
    return reply(work.Pulse(stop=await context.engine.run(command), lease=context.engine.settings.lease))


@router.post("/v1/tasks/{id}/progress", response_model=work.Accepted)
async def send_progress(id: TaskId, body: work.Progress, context: Worker) -> Response:
    """Replace the attempt's progress."""
    command = attempts.SetProgress(id, body.attempt_id, context.caller, body.progress.text)
    return reply(work.Accepted(at=await context.engine.run(command)))


@router.post("/v1/tasks/{id}/logs", response_model=work.LogWritten)
async def send_log(id: TaskId, body: work.LogWrite, context: Worker) -> Response:
    """Add to the attempt's output, at any time between its start and its finish."""
    command = attempts.WriteLog(id, body.attempt_id, context.caller, body.text, body.sequence)
    return reply(work.LogWritten(full=await context.engine.run(command)))


async def _assignments(context: Context, tasks: Sequence[DomainTask]) -> list[dict[str, Any]]:
    # Results can be large, so they are read after the commit, not under the lock.
    upstream = await context.engine.read(upstream_of_each, tasks) if any(task.plan.after for task in tasks) else {}
    key = context.authenticator.attempt_key
    return [replies.assignment(task, key, upstream.get(task.id, ())) for task in tasks]


async def _expire_on_hang_up(request: Request, patience: asyncio.Timeout) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    patience.reschedule(0)


def _offered(body: work.Offering, caller: Caller) -> dict[str, frozenset[str]]:
    given = {"labels": body.labels, "queues": body.queues, "kinds": body.kinds, "verifies": body.verifies}
    offered = {field: frozenset(values) for field, values in given.items() if values is not None}
    return caller.scope.narrowed(offered) if caller.scope else offered


def _claim(agent: str, body: work.Asking, caller: Caller) -> claims.Claim:
    offered = _offered(body, caller)
    declared = {kind: Declaration(**each.model_dump()) for kind, each in (body.policies or {}).items()}
    if verified := {kind for kind, each in declared.items() if each.verify}:
        offered["verifies"] = offered.get("verifies", frozenset()) | verified
    offer, process = Offer(agent, **offered), body.process or ""
    return claims.Claim(offer, body.limit, caller.name, body.slots, body.start_idempotent, declared, process=process)


def _finish(task_id: str, body: work.Finish, caller: Caller) -> attempts.Finish:
    report, date = report_of(body.attempt_id, body)
    return attempts.Finish(task_id, body.attempt_id, caller, report, date, body.waits, body.joins)


def _accepted(shown: Shown) -> Result:
    return {"id": shown.task.id, "status": 200}

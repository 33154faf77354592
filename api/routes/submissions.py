"""Making tasks."""

import asyncio
from typing import Any

from fastapi import APIRouter, Response

from ...domain.errors import Gone, Invalid
from ...domain.task.dependencies import in_order
from ...engine.commands import tasks
from ...engine.commands.tasks import submit_as
from ...engine.queries.tasks import show_task
from ...protocol.imports import Import, ImportedTask
from ...protocol.problems import Results
from ...protocol.submissions import Batch, Submission, edges, spec_fields
from ...protocol.tasks import Task
from .. import replies
from ..actions import accepted
from ..auth import Operator, Submitter
from ..bodies import reply
from ..bulk import Result, checked
from ..direct import DirectBulkRoute, DirectRoute
from ..problems import HttpProblem, refused_item

router = APIRouter(route_class=DirectRoute, tags=["Submitting"])
bulk_router = APIRouter(route_class=DirectBulkRoute, tags=["Submitting"])

_ARCHIVE_SECONDS = 5


@router.post("/v1/tasks", response_model=Task, status_code=201, responses={200: {"model": Task}})
async def submit(body: Submission, context: Submitter) -> Response:
    """A new id gives 201. A known id gives 200 if the content is the same, and otherwise 409."""
    submitted = await context.engine.run(submit_as(context.caller, body.id, spec_fields(body)))
    shown, engine = submitted.shown, context.engine
    if shown.archived:
        try:
            async with asyncio.timeout(_ARCHIVE_SECONDS):
                shown = await engine.read_about(shown.task.id, show_task, engine.settings, shown.task.id)
        except (Gone, TimeoutError):  # A reply with no content would pass for a task with no result.
            detail = f"Task {shown.task.id} exists, and ended as {shown.task.status}. Its archive cannot be read now."
            raise HttpProblem(503, "archive_unavailable", f"{detail} It will not run again. Try later.") from None
    return reply(replies.task(shown), 201 if submitted.is_new else 200)


@bulk_router.post("/v1/tasks:batch", response_model=Results)
async def submit_batch(body: Batch, context: Submitter) -> Response:
    """Each task has its own status, and a refused one stops no other. `after` may name tasks of the same batch."""
    given: list[Any] = body.tasks
    order, cycles = range(len(given)), dict[int, Invalid]()
    if any(isinstance(each, dict) and "after" in each for each in given):
        order, cycles = in_order([edges(each) for each in given])
    items = await checked(
        [given[n] for n in order], Submission, lambda each: submit_as(context.caller, each.id, spec_fields(each))
    )
    outcomes = iter(await context.engine.run_all(items.commands))
    results = dict(zip(order, items.results(outcomes, accepted), strict=True))
    results |= {n: refused_item(given[n]["id"], why).model_dump() for n, why in cycles.items()}
    return reply({"results": [results[n] for n in range(len(given))]})


@bulk_router.post("/v1/imports", response_model=Results)
async def import_tasks(body: Import, context: Operator) -> Response:
    """Take in another system's tasks. Each result's `change` is created, updated or unchanged."""

    def command(task: ImportedTask) -> tasks.Import:
        record = {**spec_fields(task), "stage": task.current_stage, "trigger": task.trigger, "source": body.source}
        return tasks.Import(task.id, record, context.actor, body.preview)

    def taken(outcome: tuple[str, tasks.Change]) -> Result:
        task_id, change = outcome
        return {"id": task_id, "status": 201 if change == "created" else 200, "change": change}

    items = await checked(body.tasks, ImportedTask, command)
    return reply({"results": items.results(iter(await context.engine.run_all(items.commands)), taken)})

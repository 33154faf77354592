"""Queues, schedules, routes and alerts: each a list, and the forms that change it."""

from typing import Any

from fastapi import APIRouter, Response
from pydantic import TypeAdapter
from starlette.datastructures import FormData

from ...domain.errors import Invalid
from ...protocol.fields import Key, Name
from ...protocol.operations import Note
from ...protocol.queues import LimitChanges, QueueChanges
from ...protocol.routes import BreakerChange
from ...protocol.schedules import Schedules
from ...protocol.tasks import Task
from .. import reports
from ..routes import diagnosing, queues, route_health, schedules
from .rendering import answer, go_to, page, task_link
from .visitors import Order, Viewer, text

router = APIRouter()

_KEY, _NAME = TypeAdapter[str](Key), TypeAdapter[str](Name)


@router.get("/queues")
async def queue_list(context: Viewer) -> Response:
    return page(context.request, "queues.html", queues=await queues.read_queues(context))


@router.post("/queues")
async def set_queue(context: Viewer, form: Order) -> Response:
    """A field that is sent empty goes back to its default. With no name, it is the global limit."""
    changes: dict[str, Any] = {
        name: _number(form, name) for name in ("concurrency", "rate", "alert_after", "expire_after") if name in form
    }
    if changes.get("rate") is not None:
        changes["rate"] = {"limit": changes["rate"], "per": _number(form, "per") or 1}
    if "paused" in form:
        changes["paused"] = text(form, "paused") == "true"
    if name := text(form, "name"):
        await queues.set_queue(
            _KEY.validate_python(name), QueueChanges(**changes, reason=text(form, "reason")), context
        )
    else:
        await queues.set_limits(LimitChanges(**changes), context)
    return go_to(text(form, "back"), "done")


@router.get("/schedules")
async def schedule_list(context: Viewer) -> Response:
    return page(
        context.request, "schedules.html", schedules=(await answer(Schedules, schedules.list_schedules(context))).items
    )


@router.post("/schedules")
async def change_schedule(context: Viewer, form: Order) -> Response:
    name, action = _KEY.validate_python(text(form, "name")), text(form, "action")
    if action == "run":
        return go_to(task_link((await answer(Task, schedules.run_schedule(name, context))).id), "done")
    if action not in ("pause", "resume"):
        raise Invalid("action", "must be run, pause or resume")
    await (schedules.pause_schedule if action == "pause" else schedules.resume_schedule)(name, context)
    return go_to(text(form, "back"), "done")


@router.get("/routes")
async def route_list(context: Viewer) -> Response:
    found = await context.engine.read(reports.routes, context.engine.settings)
    return page(context.request, "routes.html", routes=sorted(found.items, key=lambda each: each.verdict == "healthy"))


@router.post("/routes")
async def set_breaker(context: Viewer, form: Order) -> Response:
    change = BreakerChange(breaker=text(form, "breaker") == "true")
    await route_health.set_breaker(_NAME.validate_python(text(form, "name")), change, context)
    return go_to(text(form, "back"), "done")


@router.get("/alerts")
async def alert_list(context: Viewer) -> Response:
    return page(context.request, "alerts.html", alerts=(await context.engine.read(reports.alert_list, True)).items)


@router.post("/alerts")
async def acknowledge(context: Viewer, form: Order) -> Response:
    await diagnosing.acknowledge(_KEY.validate_python(text(form, "id")), context, Note())
    return go_to(text(form, "back"), "done")


def _number(form: FormData, name: str) -> float | None:
    written = text(form, name)
    try:
        return None if written is None else int(written) if written.isdecimal() else float(written)
    except ValueError:
        raise Invalid(name, "must be a number") from None

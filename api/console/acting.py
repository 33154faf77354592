"""Forms that act on tasks: on one at once, and on many after a confirmation."""

from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter, Response
from starlette.datastructures import FormData

from ...domain.errors import Invalid
from ...protocol import limits, wire
from ...protocol.operations import USUAL_STATUSES, BulkAction, Counts, Selection
from .. import actions
from ..auth import Context
from ..queries import FilterQuery, ListQuery
from ..routes import reading
from .rendering import answer, go_to, page, task_link
from .visitors import Order, Viewer, text

router = APIRouter()

_NAMED = 10


@router.post("/act")
async def act(context: Viewer, form: Order) -> Response:
    order = _order(form, [str(form.get("id", ""))])
    outcome = await context.engine.run(actions.command(order.action, order.ids[0], order, context.actor))
    return go_to(task_link(outcome.shown.task.id), "done")


@router.post("/confirm")
async def confirm(context: Viewer, form: Order) -> Response:
    order = _order(form, [] if "all" in form else list(map(str, form.getlist("id"))))
    if "all" not in form:
        return _ask(context, form, order, None, len(order.ids), order.ids)
    wanted = _wanted(form)
    # Tasks that arrive from here on are not among those that were counted.
    latest = min(filter(None, (wanted.created_before, datetime.now(UTC))))
    wanted = wanted.model_copy(
        update={"created_before": latest, "status": wanted.status or USUAL_STATUSES[order.action]}
    )
    return await _ask_about_filter(context, form, order, wanted)


@router.post("/act-on-many")
async def act_on_many(context: Viewer, form: Order) -> Response:
    """A step at a time, so that a large job shows its progress and can be left."""
    order, cursor = _order(form, list(map(str, form.getlist("id")))), None
    total, done, refused = (
        int(n) if (n := text(form, name) or "").isdecimal() else 0 for name in ("total", "done", "refused")
    )
    if "filter" in form:
        wanted = _wanted(form)
        if not text(form, "cursor") and (await answer(Counts, reading.count_tasks(wanted, context))).total > total:
            return await _ask_about_filter(context, form, order, wanted)
        query = ListQuery(**vars(wanted), limit=limits.MAX_BATCH, cursor=text(form, "cursor"))
        selection = await answer(Selection, reading.select_tasks(query, context))
        order, cursor = order.model_copy(update={"ids": selection.ids[::-1]}), selection.next_cursor
    refusals = [each for each in await actions.act_on_many(context, order) if not each.ok]
    return page(
        context.request,
        "acted.html",
        form=form,
        order=order,
        cursor=cursor,
        total=total,
        done=done + len(order.ids) - len(refusals),
        refused=refused + len(refusals),
        refusals=refusals[:_NAMED],
    )


async def _ask_about_filter(context: Context, form: FormData, order: BulkAction, wanted: FilterQuery) -> Response:
    total = (await answer(Counts, reading.count_tasks(wanted, context))).total
    some = await answer(Selection, reading.select_tasks(ListQuery(**vars(wanted), limit=_NAMED), context))
    return _ask(context, form, order, wanted.model_dump_json(exclude_defaults=True), total, some.ids)


def _ask(
    context: Context, form: FormData, order: BulkAction, wanted: str | None, total: int, ids: list[str]
) -> Response:
    return page(context.request, "confirm.html", form=form, order=order, wanted=wanted, total=total, some=ids[:_NAMED])


def _wanted(form: FormData) -> FilterQuery:
    return FilterQuery.model_validate_json(text(form, "filter") or "{}")


def _order(form: FormData, ids: list[str]) -> BulkAction:
    action, _, outcome = (text(form, "action") or "").partition(":")
    return BulkAction.of(
        action=action,
        ids=ids,
        reason=text(form, "reason"),
        outcome=outcome or None,
        redo=text(form, "redo"),
        force="force" in form,
        changes=_changes(form),
    )


def _changes(form: FormData) -> Any:
    """Given whole by a button, or else the fields that were edited: each comes with what it `was`."""
    try:
        if "changes" in form:
            return wire.decode(text(form, "changes") or "")
        edited = {
            name: text(form, name)
            for name in form
            if f"was_{name}" in form and text(form, name) != text(form, f"was_{name}")
        }
        changes: dict[str, Any] = dict(edited)
        if payload := edited.get("payload"):
            changes["payload"] = wire.RawJson.parse(payload)
    except ValueError as error:
        raise Invalid("payload", f"it is not valid JSON: {error}") from None
    if labels := edited.get("labels"):
        changes["labels"] = [each for each in labels.split(",") if each.strip()]
    if (priority := edited.get("priority")) and priority.removeprefix("-").isdecimal() and len(priority) < 20:
        changes["priority"] = int(priority)
    return changes

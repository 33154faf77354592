"""The list of tasks, and the page of one."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Annotated, get_args

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from ...domain.errors import LogDamaged, NotFound
from ...domain.task.events import ErrorKind, Status
from ...domain.text import plain
from ...domain.why.codes import Code
from ...protocol.fields import TaskId
from ...protocol.tasks import EventPage, Task, TaskPage
from ...store.tables import output
from .. import reports
from ..bodies import reply
from ..queries import HistoryQuery, ListQuery, Number, Position, TaskQuery
from ..routes import artifacts, tasks
from . import charts
from .fixes import button_for, current_routing
from .pages import answer, asked, go_to, link, page, task_link
from .visitors import Viewer

router = APIRouter()

PAGE_SIZE = 50


@router.get("/tasks")
async def task_list(context: Viewer) -> Response:
    query = asked(context.request, ListQuery, "status", limit=PAGE_SIZE)
    return page(
        context.request,
        "tasks.html",
        found=await answer(TaskPage, tasks.list_tasks(query, context)),
        wanted=query.model_dump(mode="json", exclude_defaults=True, exclude={"limit", "cursor"}),
        is_first=query.cursor is None,
        choices={"status": get_args(Status), "why": get_args(Code), "error": get_args(ErrorKind)},
    )


_HISTORY_PAGE = 100
_LOG_TAIL_BYTES = 256 * 1024


@router.get("/find")
async def find(context: Viewer, q: str = "") -> Response:
    """A whole id goes to its task, and anything else to the ids that begin so."""
    text = q.strip()
    if text and text.isprintable():
        try:
            await context.engine.read(reports.why, context.engine.settings, text)
            return go_to(task_link(text))
        except NotFound:
            pass
    return go_to(link("tasks", id_prefix=text))


@router.get("/task")
async def task_page(
    context: Viewer,
    id: TaskId,
    version: Annotated[Number | None, Query()] = None,
    after: Annotated[Position | None, Query()] = None,
) -> Response:
    engine = context.engine
    try:
        latest = await answer(Task, tasks.get_task(id, TaskQuery(), context))
    except LogDamaged:
        latest = None
    # It is read second, so that the version in the forms is never newer than the reasons beside them.
    why = await engine.read(reports.why, engine.settings, id)
    if latest is None:
        history = await answer(EventPage, tasks.history(id, HistoryQuery(), context))
        return page(context.request, "set_aside.html", why=why, history=history)
    is_past = version is not None and version != latest.version
    task = await answer(Task, tasks.get_task(id, TaskQuery(version=version), context)) if is_past else latest
    after = max(task.version - _HISTORY_PAGE, 0) if after is None else after
    history = await answer(EventPage, tasks.history(id, HistoryQuery(cursor=after, limit=_HISTORY_PAGE), context))
    as_of = next((each.at for each in history.items if is_past and each.version == version), datetime.now(UTC))
    reasons = [] if is_past else why.reasons
    return page(
        context.request,
        "task.html",
        task=task,
        latest=latest.version,
        is_past=is_past,
        reasons=[(each, button_for(task, each)) for each in reasons],
        routing=current_routing(task),
        spans=charts.timeline(task, as_of),
        history=history,
        earlier=max(after - _HISTORY_PAGE, 0) if after else None,
        comparison=await engine.read(reports.comparison, id) if reasons and not task.attempts else None,
        artifacts=(await artifacts.artifact_page(context, id)).items,
    )


@router.get("/task/log")
async def log_text(context: Viewer, id: TaskId, cursor: Annotated[Position | None, Query()] = None) -> Response:
    """What the page's script appends. With no cursor, the end of the output."""
    after = await context.engine.read(output.tail_start, id, _LOG_TAIL_BYTES) if cursor is None else cursor
    chunks, _ = await context.engine.read(output.read_log, id, None, after)
    items = [{"attempt": each.attempt, "text": plain(each.text)} for each in chunks]
    return reply(
        {"items": items, "cursor": chunks[-1].position if chunks else after, "cut": cursor is None and after > 0}
    )


@router.get("/task/log.txt")
async def whole_log(context: Viewer, id: TaskId) -> Response:
    async def text() -> AsyncIterator[str]:
        after = 0
        while chunks := (await context.engine.read(output.read_log, id, None, after))[0]:
            yield "".join(each.text for each in chunks)
            after = chunks[-1].position

    return StreamingResponse(text(), media_type="text/plain", headers={"Content-Disposition": "attachment"})


@router.get("/task/artifact")
async def artifact(context: Viewer, id: TaskId, attempt: Number, name: str) -> Response:
    return await artifacts.artifact_download(context, id, attempt, name)

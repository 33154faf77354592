"""The list of tasks."""

from typing import get_args

from fastapi import APIRouter, Response

from ...domain.task.events import ErrorKind, Status
from ...domain.why.codes import Code
from ...protocol.tasks import TaskPage
from ..queries import ListQuery
from ..routes import tasks
from .pages import answer, asked, page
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

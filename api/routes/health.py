"""Whether the server can serve."""

from typing import Literal

from fastapi import APIRouter, Request, Response

from ...engine.engine import Engine
from ...protocol.fields import Reply
from ...store.log import read_head
from ..bodies import reply

router = APIRouter(tags=["Health"])


class Health(Reply):
    status: Literal["ok"] = "ok"


@router.get("/healthz", response_model=Health, openapi_extra={"security": []})
async def health(request: Request) -> Response:
    """200 if the database answers, and otherwise 503. It needs no token."""
    engine: Engine = request.app.state.engine
    await engine.read_urgently(read_head)
    return reply(Health())

"""The kinds of task that agents run."""

import json

from fastapi import APIRouter, Response

from ...domain.access import GRANTS, Caller, Permission
from ...domain.errors import Forbidden
from ...domain.scopes import Placement
from ...domain.task.credentials import check_allowed
from ...engine.commands.presence import publish_kinds
from ...protocol import limits
from ...protocol.fields import Key
from ...protocol.kinds import Kind, Kinds, Publication
from ...protocol.work import Accepted
from ...store.database import Connection
from ...store.tables import agents, kinds
from ...store.times import instant
from ..auth import OwnReader, Worker
from ..bodies import JsonRoute, reply


class _SchemaRoute(JsonRoute):
    opaque = ("\0",)  # A schema may have a property named payload or result.
    body_limit = limits.MAX_BULK_BODY_BYTES


router = APIRouter(route_class=_SchemaRoute, tags=["Kinds"])


@router.put("/v1/agents/{name}/kinds", response_model=Accepted)
async def publish(name: Key, body: Publication, context: Worker) -> Response:
    """Say what its kinds do, take and give. A kind whose queue is outside the token's scope is left out."""
    context.caller.acting_as(name)
    own = [each for each in body.kinds if _reaches(context.caller, each.kind, each.queue)]
    rows = [(each.kind, each.queue, json.dumps(each.model_dump(exclude={"kind", "queue"}))) for each in own]
    return reply(Accepted(at=await context.engine.run(publish_kinds(rows))))


@router.get("/v1/kinds", response_model=Kinds)
async def list_kinds(context: OwnReader) -> Response:
    """Those in the token's scope that were published in the last week, or that an agent offers."""
    caller = context.caller
    found = [each for each in await context.engine.read(_known) if _reaches(caller, each.kind, each.queue)]
    may: list[Permission] = ["submit"] if caller.role == "attempt" else sorted(GRANTS[caller.role])
    return reply(
        Kinds(items=found, token=caller.name, may=may, id_prefix=(caller.scope and caller.scope.id_prefix) or "")
    )


def _known(db: Connection) -> list[Kind]:
    found = [
        Kind(kind=kind, queue=queue, published_at=instant(at), **json.loads(about))
        for kind, queue, at, about in kinds.every(db)
    ]
    published = {each.kind for each in found}
    offers = [each.offer for each in agents.read(db, ())]
    offered = {
        (kind, queue) for each in offers for kind in each.kinds - published for queue in each.queues or ["default"]
    }
    found += [Kind(kind=kind, queue=queue) for kind, queue in sorted(offered)[: kinds.MAX_KINDS]]
    return sorted(found, key=lambda each: (each.kind, each.queue))


def _reaches(caller: Caller, kind: str, queue: str) -> bool:
    if scope := caller.scope:
        return scope.covers(scope.id_prefix or "", Placement(queue, scope.group, kind))
    try:
        check_allowed(caller, {"kind": kind, "queue": queue})
    except Forbidden:
        return False
    return True

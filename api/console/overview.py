"""The first page: what needs attention."""

from typing import Any

from fastapi import APIRouter, Response

from ...domain.alerts.findings import worst_first
from ...engine.queries import queues
from ...engine.queries.dispatch_snapshot import DispatchSnapshot
from ...engine.queries.pending import pending_groups
from ...engine.queries.survey import survey
from ...engine.settings import Settings
from ...projections.tasks import TaskFilter, newest
from ...store.database import Connection
from ...store.tables import traffic
from . import charts
from .pages import page
from .visitors import Viewer

router = APIRouter()


@router.get("/")
async def overview(context: Viewer) -> Response:
    return page(context.request, "overview.html", **await context.engine.read(_facts, context.engine.settings))


def _facts(db: Connection, settings: Settings) -> dict[str, Any]:
    snapshot = DispatchSnapshot(db, settings)
    groups, waiting = pending_groups(snapshot)
    ended = traffic.ended_since(db, db.now - charts.MINUTES * traffic.MINUTE)
    return {
        "findings": sorted(survey(snapshot, impatient=True).findings, key=worst_first),
        "waiting": waiting,
        "groups": groups,
        "running": len(snapshot.leases),
        "online": sum(state != "offline" for _, state in snapshot.fleet),
        "queues": queues.queue_states(snapshot, groups),
        "columns": charts.throughput(ended, db.now),
        "is_new": not newest(db, TaskFilter(), None, 1),
    }

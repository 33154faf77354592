"""Keeps every view in step with the aggregates."""

import secrets
from collections.abc import Collection

from ..domain.aggregates import Aggregate
from ..domain.matching import Lane, lane_of
from ..domain.task import Task
from ..store.database import Connection, Row
from . import lanes, routes
from .alerts import ALERTS
from .tasks import TAGS, TASKS
from .view import Table, View

VIEWS: tuple[View, ...] = (TASKS, TAGS, ALERTS, routes.FAILURES)
TABLES: tuple[Table, ...] = (*VIEWS, lanes.LANES, routes.SUCCESSES)

Change = tuple[Aggregate | None, Aggregate]
"""An aggregate as the views show it, if they do, and as it now is."""


def create_views(db: Connection, suffix: str = "") -> None:
    generation = secrets.token_hex(3)
    for table in TABLES:
        table.create(db, table.name + suffix, generation)


def project(db: Connection, changes: Collection[Change], suffix: str = "") -> None:
    for view in VIEWS:
        owners: list[str] = []
        rows: list[Row] = []
        for before, after in changes:
            if type(after) is view.source:
                fresh = view.rows(after)
                if not view.sparse or fresh != (view.rows(before) if before else []):
                    owners.append(after.id)
                    rows += fresh
        if owners:
            db.run(f"DELETE FROM {view.name}{suffix} WHERE {view.owner} = ANY(?)", owners)
            db.insert(view.name + suffix, view.columns, rows)
    lanes.refresh(db, _lanes_touched(changes), suffix)
    routes.note_successes(db, routes.latest_successes(after for _, after in changes if isinstance(after, Task)), suffix)


def _lanes_touched(changes: Collection[Change]) -> set[Lane]:
    return {lane for change in changes for each in change if isinstance(each, Task) and (lane := lane_of(each))}

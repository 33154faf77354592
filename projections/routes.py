"""The failures and successes of attempts on each route: `onward_route_failures` and `onward_route_successes`."""

from collections.abc import Iterable
from datetime import datetime
from operator import attrgetter

from ..domain.dispatch.route_health import Call
from ..domain.task.aggregate import TASK_PREFIX, Task
from ..store.database import Connection, Row, replacing
from ..store.times import instant, micros
from .view import Table, View

_LATEST = 500
_OUTCOME = attrgetter("outcome")


def _failure_rows(task: Task) -> list[Row]:
    return [
        (task.id, each.number, each.route, micros(report.at), task.key, each.agent, error.cause, error.retry_after)
        for each in task.attempts
        if (report := each.report) and (error := report.error) and error.cause
    ]


def _has_failed(task: Task) -> bool:
    return "failed" in map(_OUTCOME, task.attempts)


FAILURES = View(
    name="onward_route_failures",
    columns={
        "task_id": "{key}",
        "attempt": "INTEGER",
        "route": "{key}",
        "at": "{int}",
        "task_key": "TEXT",
        "agent": "TEXT",
        "cause": "TEXT",
        "retry_after": "DOUBLE PRECISION",
    },
    key="task_id, attempt",
    indexes={"route": "(route, at)"},
    source=Task,
    prefix=TASK_PREFIX,
    rows=_failure_rows,
    only_if=_has_failed,
)

# Keep only each agent's latest success. A row for every success would double the cost of a finished task.
SUCCESSES = Table(
    name="onward_route_successes",
    columns={"route": "{key}", "agent": "{key}", "at": "{int}", "task_id": "{key}"},
    key="route, agent",
    indexes={},
)
_REPLACING_SUCCESS = replacing(SUCCESSES.key, SUCCESSES.columns)


Successes = dict[tuple[str, str], tuple[int, str]]
"""Maps (route, agent) to the time and the task's id."""


def latest_successes(tasks: Iterable[Task]) -> Successes:
    found: dict[tuple[str, str], tuple[datetime, str]] = {}
    for task in tasks:
        for each in task.attempts:
            if each.report and each.report.error is None:
                key, success = (each.route, each.agent), (each.report.at, task.id)
                found[key] = max(success, found.get(key, success))
    return {key: (micros(at), task_id) for key, (at, task_id) in found.items()}


def note_successes(db: Connection, successes: Successes, suffix: str = "") -> None:
    table = SUCCESSES.name + suffix
    if_later = (
        f"{_REPLACING_SUCCESS} WHERE (excluded.at, excluded.task_id) > (coalesce({table}.at, 0), {table}.task_id)"
    )
    db.insert(table, SUCCESSES.columns, [(*key, *success) for key, success in successes.items()], if_later)


def failing_since(db: Connection, since: int) -> list[str]:
    # Skip from route to route in the index, so the cost does not depend on the number of failures.
    return db.column(
        """WITH RECURSIVE routes(name) AS (
               SELECT min(route) FROM onward_route_failures
               UNION ALL
               SELECT (SELECT min(route) FROM onward_route_failures WHERE route > name)
               FROM routes WHERE name IS NOT NULL
           )
           SELECT name FROM routes WHERE (SELECT max(at) FROM onward_route_failures WHERE route = name) > ?""",
        since,
    )


def succeeding_since(db: Connection, since: int) -> list[str]:
    return db.column("SELECT DISTINCT route FROM onward_route_successes WHERE at > ?", since)


def failures(db: Connection, route: str, since: int) -> list[Call]:
    """The route's latest failures, oldest first."""
    rows = db.rows(
        "SELECT at, task_id, task_key, agent, cause, retry_after FROM onward_route_failures "
        f"WHERE route = ? AND at > ? ORDER BY at DESC LIMIT {_LATEST}",
        *(route, since),
    )
    return [Call._make((instant(at), *rest)) for at, *rest in reversed(rows)]


def successes(db: Connection, route: str, since: int) -> dict[str, datetime]:
    rows = db.rows("SELECT agent, at FROM onward_route_successes WHERE route = ? AND at > ?", route, since)
    return {agent: instant(at) for agent, at in rows}

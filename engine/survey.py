"""Looks over every lane, lease and agent for trouble. It only reads, so it never holds up a write."""

import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from ..domain import findings, integrity_findings, patience, route_health
from ..domain.alerts import Finding
from ..domain.codes import Code
from ..domain.findings import Stuck
from ..domain.matching import Lane
from ..domain.reasons import Reason
from ..projections import alerts, lanes, waiting
from ..projections.lanes import LaneRow
from ..store import marks, traffic
from ..store.times import SECOND, instant, maybe_instant, maybe_micros, micros
from . import routes, schedule_reading
from .outlook import Outlook

_SLICE = 200
_MAX_CHORES = 2000


class Chore(NamedTuple):
    """Tasks of a lane, due by some time, that are to be expired or flagged."""

    lane_id: int
    lane: Lane
    due_by: int
    flag: Code | None
    """None to expire them."""


class Survey(NamedTuple):
    at: datetime
    findings: list[Finding]
    chores: list[Chore]
    breakers: dict[str, bool]
    """The routes to hold, and to release."""
    has_open_alerts: bool = False


def survey(outlook: Outlook, *, impatient: bool = False) -> Survey:
    """An `impatient` survey also finds tasks that waiting will not help, before their alert is due."""
    if outlook.views_broken:
        return Survey(outlook.now, list(_faults(outlook)), [], {})
    stuck: list[Stuck] = []
    chores: list[Chore] = []
    rows = lanes.every(outlook.db)
    while some := list(islice(rows, _SLICE)):
        _look_at_lanes(outlook, some, impatient, stuck, chores)
        del chores[_MAX_CHORES:]
        time.sleep(0)  # Lets the writer have the interpreter.
    found = [
        *_stuck_findings(outlook, stuck),
        *_failures(outlook),
        *_unanswered(outlook),
        *_stalls(outlook),
        *_faults(outlook),
    ]
    found += [
        findings.not_claiming_finding(each, outlook.now) for each, state in outlook.fleet if state == "not_claiming"
    ]
    found += schedule_reading.findings(outlook.db, outlook.now)
    healths = routes.troubled(outlook)
    found += filter(None, map(route_health.finding, healths))
    outages = {each.route for each in healths if each.verdict == "outage"}
    breakers = {
        route: route in outages
        for route, breaker in routes.all_breakers(outlook.db).items()
        if breaker.enabled and (route in outages) != bool(breaker.held_since)
    }
    return Survey(
        outlook.now, sorted(found, key=findings.worst_first), chores, breakers, bool(alerts.open_ids(outlook.db))
    )


def _look_at_lanes(
    outlook: Outlook, rows: Sequence[LaneRow], impatient: bool, stuck: list[Stuck], chores: list[Chore]
) -> None:
    now = outlook.now
    outlook.load_queues(row.lane.queue for row in rows)
    served = traffic.last_served(outlook.db, [lanes.lane_id(row.lane.flow) for row in rows])
    late: dict[int, list[tuple[LaneRow, Reason]]] = {}
    for row in rows:
        lane, rules = row.lane, outlook.meter.rules(row.lane.queue)
        expired_if = maybe_micros(outlook.meter.expires_if_aging_by(lane, now))
        if expired_if and row.next_due <= expired_if and lanes.first_expired(outlook.db, lane, expired_if, 1):
            chores.insert(0, Chore(row.id, lane, expired_if, None))
        least = 0 if impatient else patience.patience(lane, rules, backlog=False)
        if patience.has_no_age(lane) or row.next_due > micros(patience.aged_if_due_by(lane, least, now)):
            continue
        reasons = outlook.of_lane(lane)
        reason = reasons[0]
        last_served = maybe_instant(served.get(lanes.lane_id(lane.flow)))
        backlog = patience.is_backlog(lane, rules, reason.code, last_served, now)
        age = patience.patience(lane, rules, backlog)
        if impatient and not reason.waiting_helps and reason.code != "on_hold":
            age = 0
        due_by = micros(patience.aged_if_due_by(lane, age, now))
        if row.next_due <= due_by:
            late.setdefault(due_by, []).append((row, reason))
            if patience.needs_flag(lane, reason.code, backlog):
                chores.append(Chore(row.id, lane, due_by, reason.code))
    for due_by, members in late.items():
        counts = waiting.count_due_by(outlook.db, [row.id for row, _ in members], due_by)
        for row, reason in members:
            oldest = (now - patience.due_since(row.lane, instant(row.next_due))).total_seconds()
            stuck += [Stuck(row.id, row.lane, reason, counts[row.id], oldest)] if row.id in counts else []


def _stuck_findings(outlook: Outlook, stuck: Sequence[Stuck]) -> Iterator[Finding]:
    for cause, group in findings.by_cause(stuck).items():
        main = findings.largest(group)
        oldest = lanes.first_due(outlook.db, [main.lane_id], micros(outlook.now), min(main.tasks, findings.SAMPLE))
        yield findings.stuck_finding(cause, group, [each.id for each in oldest])


def _failures(outlook: Outlook) -> Iterator[Finding]:
    since = micros(outlook.now) - findings.FAILURE_MEMORY * SECOND
    for queue, failures in waiting.recent_failures(outlook.db, since):
        if queue and "task_failed" not in outlook.meter.rules(queue).mute:
            sample = waiting.latest_failures(outlook.db, queue, since, findings.SAMPLE)
            yield findings.failed_finding(queue, failures, sample)


def _unanswered(outlook: Outlook) -> Iterator[Finding]:
    since = micros(outlook.now) - findings.READ_BACK_MEMORY * SECOND
    for queue, tasks in waiting.unanswered(outlook.db, since):
        if sample := waiting.some_unanswered(outlook.db, queue, since, findings.SAMPLE):
            yield findings.unanswered_finding(queue, tasks, sample)


def _stalls(outlook: Outlook) -> Iterator[Finding]:
    by_agent: dict[str, dict[str, float]] = {}
    for lease in outlook.leases:
        quiet = (micros(outlook.now) - lease.active_at) / SECOND
        limit = outlook.meter.rules(lease.queue).stall_after or outlook.settings.stall_after
        if lease.state == "running" and quiet >= limit:
            by_agent.setdefault(lease.agent, {})[lease.task_id] = quiet
    for agent, quiet_for in by_agent.items():
        yield findings.stalled_finding(agent, quiet_for)


def _faults(outlook: Outlook) -> Iterator[Finding]:
    lately = outlook.db.now - integrity_findings.REPAIR_MEMORY * SECOND
    for kind, since, worded in (
        ("log_damaged", 0, integrity_findings.log_damaged),
        ("projection_repaired", lately, integrity_findings.repaired),
    ):
        total, some = marks.faults(outlook.db, kind, since, findings.SAMPLE)
        if some:
            yield worded(total, {each.subject: each.detail for each in some})

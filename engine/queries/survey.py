"""Looks over every lane, lease and agent for trouble. It only reads, so it never holds up a write."""

import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from ...domain.alerts import findings as alert_findings
from ...domain.alerts.alert import Finding
from ...domain.alerts.findings import (
    FAILURE_MEMORY,
    READ_BACK_MEMORY,
    SAMPLE,
    Stuck,
    by_cause,
    failed_finding,
    largest,
    not_claiming_finding,
    stalled_finding,
    stuck_finding,
    unanswered_finding,
    worst_first,
)
from ...domain.dispatch import expiry, route_health
from ...domain.dispatch.lanes import Code, Lane
from ...domain.why.reasons import Reason
from ...projections import alerts, lanes, waits
from ...projections.lanes import LaneRow
from ...store.tables import marks, traffic
from ...store.times import SECOND, instant, maybe_instant, maybe_micros, micros
from . import schedules, settings
from .dispatch_snapshot import DispatchSnapshot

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


def survey(snapshot: DispatchSnapshot, *, impatient: bool = False) -> Survey:
    """An `impatient` survey also finds tasks that waiting will not help, before their alert is due."""
    if snapshot.views_broken:
        return Survey(snapshot.now, list(_faults(snapshot)), [], {})
    stuck: list[Stuck] = []
    chores: list[Chore] = []
    rows = lanes.every(snapshot.db)
    while some := list(islice(rows, _SLICE)):
        _look_at_lanes(snapshot, some, impatient, stuck, chores)
        del chores[_MAX_CHORES:]
        time.sleep(0)  # Give the writer's thread a turn.
    found = [
        *_stuck_findings(snapshot, stuck),
        *_failures(snapshot),
        *_unanswered(snapshot),
        *_stalls(snapshot),
        *_faults(snapshot),
    ]
    found += [not_claiming_finding(each, snapshot.now) for each, state in snapshot.fleet if state == "not_claiming"]
    found += schedules.findings(snapshot.db, snapshot.now)
    healths = settings.troubled(snapshot)
    found += filter(None, map(route_health.finding, healths))
    outages = {each.route for each in healths if each.verdict == "outage"}
    breakers = {
        route: route in outages
        for route, breaker in settings.all_breakers(snapshot.db).items()
        if breaker.enabled and (route in outages) != bool(breaker.held_since)
    }
    return Survey(snapshot.now, sorted(found, key=worst_first), chores, breakers, bool(alerts.open_ids(snapshot.db)))


def _look_at_lanes(
    snapshot: DispatchSnapshot, rows: Sequence[LaneRow], impatient: bool, stuck: list[Stuck], chores: list[Chore]
) -> None:
    now = snapshot.now
    snapshot.load_queues(row.lane.queue for row in rows)
    served = traffic.last_served(snapshot.db, [lanes.lane_id(row.lane.flow) for row in rows])
    late: dict[int, list[tuple[LaneRow, Reason]]] = {}
    for row in rows:
        lane, rules = row.lane, snapshot.usage.rules(row.lane.queue)
        expiry_cutoff = maybe_micros(snapshot.usage.expiry_cutoff(lane, now))
        if expiry_cutoff and row.next_due <= expiry_cutoff and lanes.first_expired(snapshot.db, lane, expiry_cutoff, 1):
            chores.insert(0, Chore(row.id, lane, expiry_cutoff, None))
        least = 0 if impatient else expiry.patience(lane, rules, backlog=False)
        if expiry.has_no_age(lane) or row.next_due > micros(expiry.aged_if_due_by(lane, least, now)):
            continue
        reasons = snapshot.of_lane(lane)
        reason = reasons[0]
        last_served = maybe_instant(served.get(lanes.lane_id(lane.flow)))
        backlog = expiry.is_backlog(lane, rules, reason.code, last_served, now)
        age = expiry.patience(lane, rules, backlog)
        if impatient and not reason.waiting_helps and reason.code != "on_hold":
            age = 0
        due_by = micros(expiry.aged_if_due_by(lane, age, now))
        if row.next_due <= due_by:
            late.setdefault(due_by, []).append((row, reason))
            if expiry.needs_flag(lane, reason.code, backlog):
                chores.append(Chore(row.id, lane, due_by, reason.code))
    for due_by, members in late.items():
        counts = waits.count_due_by(snapshot.db, [row.id for row, _ in members], due_by)
        for row, reason in members:
            oldest = (now - expiry.due_since(row.lane, instant(row.next_due))).total_seconds()
            stuck += [Stuck(row.id, row.lane, reason, counts[row.id], oldest)] if row.id in counts else []


def _stuck_findings(snapshot: DispatchSnapshot, stuck: Sequence[Stuck]) -> Iterator[Finding]:
    for cause, group in by_cause(stuck).items():
        main = largest(group)
        oldest = lanes.first_due(snapshot.db, [main.lane_id], micros(snapshot.now), min(main.tasks, SAMPLE))
        yield stuck_finding(cause, group, [each.id for each in oldest])


def _failures(snapshot: DispatchSnapshot) -> Iterator[Finding]:
    since = micros(snapshot.now) - FAILURE_MEMORY * SECOND
    for queue, failures in waits.recent_failures(snapshot.db, since):
        if queue and "task_failed" not in snapshot.usage.rules(queue).mute:
            sample = waits.latest_failures(snapshot.db, queue, since, SAMPLE)
            yield failed_finding(queue, failures, sample)


def _unanswered(snapshot: DispatchSnapshot) -> Iterator[Finding]:
    since = micros(snapshot.now) - READ_BACK_MEMORY * SECOND
    for queue, tasks in waits.unanswered(snapshot.db, since):
        if sample := waits.some_unanswered(snapshot.db, queue, since, SAMPLE):
            yield unanswered_finding(queue, tasks, sample)


def _stalls(snapshot: DispatchSnapshot) -> Iterator[Finding]:
    by_agent: dict[str, dict[str, float]] = {}
    for lease in snapshot.leases:
        quiet = (micros(snapshot.now) - lease.active_at) / SECOND
        limit = snapshot.usage.rules(lease.queue).stall_after or snapshot.settings.stall_after
        if lease.state == "running" and quiet >= limit:
            by_agent.setdefault(lease.agent, {})[lease.task_id] = quiet
    for agent, quiet_for in by_agent.items():
        yield stalled_finding(agent, quiet_for)


def _faults(snapshot: DispatchSnapshot) -> Iterator[Finding]:
    lately = snapshot.db.now - alert_findings.REPAIR_MEMORY * SECOND
    for kind, since, worded in (
        ("log_damaged", 0, alert_findings.log_damaged),
        ("projection_repaired", lately, alert_findings.repaired),
    ):
        total, some = marks.faults(snapshot.db, kind, since, SAMPLE)
        if some:
            yield worded(total, {each.subject: each.detail for each in some})

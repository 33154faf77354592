"""Checks the five promises from the outside. It imports nothing of Onward, and knows only the documented formats."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from .sql import sql

FINAL = {"succeeded", "failed", "cancelled", "reaped"}
MAY_FOLLOW = {
    "Claimed": {"pending", "retrying"},
    "Started": {"claimed"},
    "Finished": {"running", "in_doubt"},
    "Reaped": {"pending", "retrying", "claimed", "running"},
    "Resolved": {"in_doubt", "pending"},
    "Cancelled": {"pending", "retrying", "claimed", "running", "in_doubt"},
}
LEADS_TO = {"Claimed": "claimed", "Started": "running", "Cancelled": "cancelled"}


class Ack(NamedTuple):
    """A reply that said an event had happened."""

    task: str
    type: str
    attempt: str | None = None


class Sighting(NamedTuple):
    """A task as a reply showed it. One reader's sightings are in the order in which it asked."""

    reader: str
    task: str
    version: int
    status: str
    times: tuple


class Effect(NamedTuple):
    task: str
    attempt: str


@dataclass
class Evidence:
    acks: list = field(default_factory=list)
    sightings: list = field(default_factory=list)
    effects: list = field(default_factory=list)
    reasons: dict = field(default_factory=dict)
    """At the end, the codes that `why` gave for each unfinished task."""
    alerted: set = field(default_factory=set)
    """At the end, the reason codes of the open alerts."""


@dataclass
class Replayed:
    queue: str
    idempotent: bool
    status: str = "pending"
    version: int = 0
    at: int = 0
    holder: str | None = None
    may_start: bool = True
    retries_granted: int = 0
    statuses: list = field(default_factory=list)


def check(database_url, evidence):
    """Every broken promise, in words that begin with its kind."""
    columns = "position, stream, version, type, at, data"
    log = sql(database_url, f"SELECT {columns} FROM onward_events ORDER BY position")
    rows = sql(database_url, "SELECT id, status, version FROM onward_tasks")
    tasks, logged, found = _replay(log)
    found += [f"lost: {ack} was acknowledged, and is not in the log" for ack in evidence.acks if ack not in logged]
    found += _steps_back(evidence.sightings, tasks)
    found += _effects(evidence.effects, tasks, logged)
    for name, task in tasks.items():
        reasons = evidence.reasons.get(name)
        if task.status not in FINAL and not (reasons and reasons[0] in evidence.alerted):
            found.append(f"silent: {name} is {task.status}, with the reasons {reasons} and no alert")
    replayed = {(name, task.status, task.version) for name, task in tasks.items()}
    return found + [f"view: {row} is in only one of the view and a replay" for row in replayed ^ set(rows)]


def _replay(log):
    tasks, logged, found = {}, set(), []
    limits, holding = {}, Counter()
    for expected, (position, stream, version, kind, at, text) in enumerate(log, 1):
        data, (family, _, name) = json.loads(text), stream.partition("/")
        if position != expected:
            return tasks, logged, [*found, f"lost: the log has no position {expected}"]
        if kind == "Configured":
            limits[name if family == "queue" else None] = data["rules"].get("concurrency")
        if family != "task":
            continue
        if kind == "Submitted":
            tasks.setdefault(name, Replayed(data.get("queue", "default"), data.get("idempotent", False)))
        task, attempt = tasks[name], data.get("attempt_id")
        logged.add(Ack(name, kind, attempt))
        held_before = task.status in ("claimed", "running")
        found += [f"{problem}, at version {version} of {name}" for problem in _step(task, kind, version, at, data)]
        change = (task.status in ("claimed", "running")) - held_before
        for scope in (task.queue, None):
            holding[scope] += change
            if change > 0 and limits.get(scope) is not None and holding[scope] > limits[scope]:
                found.append(f"limit: {holding[scope]} tasks are held in {scope or 'all'} at position {position}")
    return tasks, logged, found


def _step(task, kind, version, at, data):
    attempt = data.get("attempt_id")
    if version != task.version + 1 or at < task.at or (kind == "Submitted") != (version == 1):
        yield "back: the version or the time did not go forward"
    if task.status not in MAY_FOLLOW.get(kind, {task.status}):
        yield f"{'holder' if kind == 'Claimed' else 'back'}: {kind} followed {task.status}"
    if kind in ("Started", "Finished", "Reaped") and attempt not in (None, task.holder):
        yield f"holder: {kind} came from {attempt}, while {task.holder} held the task"
    if kind == "Started" and not (task.may_start or task.idempotent):
        yield "twice: an unsafe task started again without leave"

    task.version, task.at = version, at
    task.status = LEADS_TO.get(kind) or (data["status"] if kind in MAY_FOLLOW else task.status)
    task.statuses.append(task.status)
    if kind == "Claimed":
        task.holder = attempt
    elif kind == "Started":
        task.may_start = False
    elif kind == "Resolved" and data["outcome"] == "retry":
        task.may_start, task.retries_granted = True, task.retries_granted + 1
    elif kind == "Finished" and data.get("error", {}).get("effects") == "none":
        task.may_start = True


def _steps_back(sightings, tasks):
    latest, times, found = {}, {}, []
    for seen in sightings:
        statuses = tasks[seen.task].statuses if seen.task in tasks else []
        if statuses[seen.version - 1 : seen.version] != [seen.status]:
            found.append(f"lost: {seen} is not a state that the log has")
        if seen.version < latest.get((seen.reader, seen.task), 0):
            found.append(f"back: {seen} came after a later version")
        latest[seen.reader, seen.task] = seen.version
        for index, time in enumerate(seen.times):
            if time is not None and times.setdefault((seen.task, index), time) != time:
                found.append(f"back: a recorded time changed in {seen}")
    return found


def _effects(effects, tasks, logged):
    by_task, found = defaultdict(list), []
    for effect in effects:
        by_task[effect.task].append(effect.attempt)
        if Ack(effect.task, "Started", effect.attempt) not in logged:
            found.append(f"holder: {effect} was done by an attempt that never started")
    for name, task in tasks.items():
        done = by_task[name]
        if len(done) > len(set(done)) or (not task.idempotent and len(done) > 1 + task.retries_granted):
            found.append(f"twice: {name} had its effect {len(done)} times")
        if task.status == "succeeded" and not done:
            found.append(f"lost: {name} succeeded with no effect")
    return found

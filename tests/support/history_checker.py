"""Checks the five promises from the outside. It imports nothing of Onward, and knows only the documented formats."""

import gzip
import json
import math
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from .effect_checker import FINAL, check_effects
from .mix import payload
from .scope_checker import check_agents, check_scopes
from .sql import sql

MAY_FOLLOW = {
    "Claimed": {"pending", "retrying"},
    "Started": {"claimed"},
    "Finished": {"running", "in_doubt"},
    "Suspended": {"running"},
    "Reaped": {"pending", "retrying", "claimed", "running"},
    "Resolved": {"in_doubt", "pending"},
    "Reviewed": {"pending"},
    "Doubted": {"pending", "retrying"},
    "Cancelled": {"pending", "retrying", "claimed", "running", "in_doubt"},
}
BY_THE_HOLDER = ("StepStarted", "StepLost", "Spawned", "WaitBegan", "WaitEnded", "Joined")
LEADS_TO = {"Claimed": "claimed", "Started": "running", "Cancelled": "cancelled", "Doubted": "in_doubt"}

EVERY_TASK = """(SELECT id, status, version, finished_at FROM onward_tasks
                 UNION ALL SELECT id, status, version, finished_at FROM onward_archived_tasks) AS every_task"""
ENDED = f"SELECT id, status FROM {EVERY_TASK} WHERE finished_at IS NOT NULL"


class Ack(NamedTuple):
    """A reply that said an event had happened."""

    task: str
    type: str
    attempt: str | None = None
    """Or a signal's key."""


class Sighting(NamedTuple):
    """A task as a reply showed it. One reader's sightings are in the order in which it asked."""

    reader: str
    task: str
    version: int
    status: str
    times: tuple


@dataclass
class Evidence:
    acks: list = field(default_factory=list)
    sightings: list = field(default_factory=list)
    answers: list = field(default_factory=list)
    """What tenants were told."""
    tenants_tried: Counter = field(default_factory=Counter)
    """How many of those answers the checker has found to be about a tenant's `own` task, or a `foreign` one."""
    scoped_claims: Counter = field(default_factory=Counter)
    """How many claims the checker has found for each of the agents' scopes."""
    expiries: dict = field(default_factory=dict)
    """By a token's name, the last time of the log at which it may act."""
    ledger: list = field(default_factory=list)
    asked: dict = field(default_factory=dict)
    """Each submission, by its id or its schedule's name."""
    decisions: set = field(default_factory=set)
    """What operators have decided on: a task, stage, round and, for a doubt, an attempt and a step."""
    redone: set = field(default_factory=set)
    """The steps that operators have asked for anew, each with the key of its task."""
    abandoned: list = field(default_factory=list)
    broken: list = field(default_factory=list)
    reasons: dict = field(default_factory=dict)
    """At the end, the codes that `why` gave for each unfinished task."""
    alerted: set = field(default_factory=set)
    """At the end, the reason codes of the open alerts."""

    def note_order(self, task_id, order):
        if order["action"] in ("approve", "reject", "resolve"):
            self.decisions.add((task_id, order["stage"], order["round"], order.get("attempt"), order.get("step")))
        self.redone |= {(re.sub(r"~\d+$", "", task_id), name) for name in order.get("redo_steps", ())}


@dataclass
class Replayed:
    queue: str
    after: list
    after_mode: str
    status: str = "pending"
    version: int = 0
    at: int = 0
    holder: str | None = None
    held: bool = False
    successor: str | None = None
    statuses: list = field(default_factory=list)
    doubted: set = field(default_factory=set)
    signals: list = field(default_factory=list)
    waits: int = 0
    """For signals."""
    parent: dict | None = None
    is_resubmission: bool = False
    group: str | None = None


def check(database_url, evidence):
    """Every broken promise, in words that begin with its kind."""
    log, tasks, found = _check_log(database_url, evidence)
    for name, task in tasks.items():
        reasons = evidence.reasons.get(name) or [None]
        # The task that it waits for answers for both.
        explained = reasons[0] in evidence.alerted or (
            "dependency_pending" in reasons and _may_be_stuck_behind(task, tasks)
        )
        explained |= "awaiting_children" in reasons and any(
            each.parent and each.parent["key"] == re.sub(r"~\d+$", "", name) and each.status not in FINAL
            for each in tasks.values()
        )
        if "awaiting_signal" in reasons and not task.is_resubmission and len(task.signals) >= task.waits:
            found.append(f"signal: {name} waits for a signal that it has been sent")
        is_tied = task.parent and not task.parent.get("detached") and not task.is_resubmission
        if is_tied and task.status not in FINAL and tasks[task.parent["id"]].status == "cancelled":
            found.append(f"orphan: {name} is {task.status}, and its parent was cancelled")
        if task.status not in FINAL and not explained:
            found.append(f"silent: {name} is {task.status}, with the reasons {reasons} and no alert")
    return evidence.broken + found + check_effects([*evidence.abandoned, (log, None)], evidence)


def abandon(database_url, evidence, backup_position):
    """Checks a log that is about to be replaced by its backup. What it acknowledged since then is lost with it."""
    log, _, found = _check_log(database_url, evidence)
    evidence.broken += found
    evidence.abandoned.append((log, backup_position))
    evidence.acks, evidence.sightings, evidence.answers = [], [], []


def contents_of(database_url, task_id):
    """Its steps' result, and each payload that it has had. A new payload has a tag, which outlasts a purge."""
    owners = {task_id}
    for _, stream, _, kind, *_, data in whole_log(database_url):
        if stream == f"task/{task_id}" and kind == "Submitted":
            owners.update(data.get("tags") or [re.sub(r"~\d+$", "", task_id)])
        elif stream == f"task/{task_id}" and kind == "Amended":
            owners.update(data.get("changes", {}).get("tags", ()))
    return sorted(map(payload, owners))


def unnamed_copies(database_url, content, named):
    """After a purge: the streams that still hold the content, and that the purge did not name."""
    rows = sql(database_url, f"SELECT stream FROM onward_events WHERE content LIKE '%{content}%' ORDER BY 1")
    slices = sql(database_url, "SELECT data FROM onward_events WHERE type = 'Archived'")
    lines = (line for (data,) in slices for line in _archived(data, "content"))
    rows += [(line["stream"],) for line in lines if content in line.get("content", "")]
    return [f"kept: {stream} still holds {content}" for (stream,) in rows if stream not in named]


def wrong_messages(heard, ended, excused):
    """The endings that a webhook made up, or did not tell of. Each is an id and a status."""
    return [f"webhook: {each}" for each in sorted((heard - ended) | (ended - excused - heard))]


def whole_log(database_url):
    """The live events and the archived ones, in order."""
    columns = ("position", "stream", "version", "type", "at", "actor", "data")
    rows = sql(database_url, f"SELECT {', '.join(columns)} FROM onward_events")
    lines = [line for row in rows if row[3] == "Archived" for line in _archived(row[-1], "events")[1:]]
    rows += [tuple(line[name] for name in columns) for line in lines]
    return [(*row[:-1], json.loads(row[-1])) for row in sorted(rows)]


def _archived(data, kind):
    with gzip.open("{location}/{name}.{kind}.jsonl.gz".format(**json.loads(data), kind=kind)) as lines:
        return list(map(json.loads, lines))


def _check_log(database_url, evidence):
    log = whole_log(database_url)
    rows = sql(database_url, f"SELECT id, replace(status, 'suspended', 'pending'), version FROM {EVERY_TASK}")
    tasks, logged, found = _replay(log)
    found += [f"lost: {ack} was acknowledged, and is not in the log" for ack in evidence.acks if ack not in logged]
    found += _steps_back(evidence.sightings, tasks) + check_scopes(log, evidence) + check_agents(log, evidence)
    replayed = {(name, task.status, task.version) for name, task in tasks.items()}
    found += [f"view: {row} is in only one of the view and a replay" for row in replayed ^ set(rows)]
    events = [(stream[5:] if stream.startswith("task/") else None, kind, data) for _, stream, _, kind, *_, data in log]
    return events, tasks, found


def _replay(log):
    tasks, logged, found = {}, set(), []
    limits, holding, groups = {}, Counter(), _Groups()
    for expected, (position, stream, version, kind, at, _, data) in enumerate(log, 1):
        family, _, name = stream.partition("/")
        if position != expected:
            return tasks, logged, [*found, f"lost: the log has no position {expected}"]
        if kind == "Configured":
            limits[name if family == "queue" else None] = data["rules"].get("concurrency")
        groups.configure(name if family == "queue" else None, kind, data)
        if family != "task":
            continue
        if kind in ("Submitted", "Imported"):
            tasks.setdefault(
                name, Replayed(data.get("queue", "default"), data.get("after", []), data.get("after_mode"))
            )
            tasks[name].parent, tasks[name].is_resubmission = data.get("parent"), "resubmits" in data
            tasks[name].group = data.get("group")
            if tasks[name].parent and tasks[name].group != tasks[tasks[name].parent["id"]].group:
                found.append(f"group: {name} is not in its parent's group")
        task, attempt = tasks[name], data["key"] if kind == "Signalled" else data.get("attempt_id")
        logged.add(Ack(name, kind, attempt))
        if kind == "Claimed" and (early := _waits_for(task, tasks)):
            found.append(f"early: {name} was claimed before {early}")
        held_before = task.status in ("claimed", "running")
        found += [f"{problem}, at version {version} of {name}" for problem in _step(task, kind, version, at, data)]
        change = (task.status in ("claimed", "running")) - held_before
        found += [f"limit: {problem} at position {position}" for problem in groups.follow(task, change, at)]
        for scope in (task.queue, None):
            holding[scope] += change
            if change > 0 and limits.get(scope) is not None and holding[scope] > limits[scope]:
                found.append(f"limit: {holding[scope]} tasks are held in {scope or 'all'} at position {position}")
    return tasks, logged, found


class _Groups:
    def __init__(self):
        self.limits, self.holding, self.claims = {}, Counter(), {}

    def configure(self, queue, kind, data):
        if kind == "Configured":
            self.limits[queue] = data["rules"]
        elif kind == "GroupConfigured":
            self.limits[queue, data["group"]] = data["limits"]

    def follow(self, task, change, at):
        place = (task.queue, task.group)
        limits = self.limits.get(task.queue, {}) | self.limits.get(place, {})
        self.holding[place] += change
        if change <= 0:
            return
        if self.holding[place] > limits.get("group_concurrency", math.inf):
            yield f"{self.holding[place]} tasks are held in {place}"
        if rate := limits.get("group_rate"):
            # A claim counts from its commit, which may be a little later than its event. The clock may also go back.
            recent = [each for each in self.claims.get(place, []) if at - 0.9e6 * rate["per"] < each < at]
            self.claims[place] = [*recent, at]
            if len(recent) >= rate["limit"]:
                yield f"{place} has had {len(recent) + 1} claims in one period"


def _step(task, kind, version, at, data):
    attempt = data.get("attempt_id")
    if version != task.version + 1 or at < task.at or (kind in ("Submitted", "Imported")) != (version == 1):
        yield "back: the version or the time did not go forward"
    if task.status not in MAY_FOLLOW.get(kind, {task.status}):
        yield f"{'holder' if kind == 'Claimed' else 'back'}: {kind} followed {task.status}"
    if kind in BY_THE_HOLDER and task.status != "running":
        yield f"holder: {kind} followed {task.status}"
    if kind == "Reimported" and task.status in FINAL and data["status"] != task.status:
        yield f"back: an import changed {task.status}"
    if kind == "Signalled" and data["key"] in task.signals:
        yield f"signal: {data['key']} was kept twice"
    if kind in ("Started", "Finished", "Suspended", "Reaped", "StepStarted") and attempt not in (None, task.holder):
        yield f"holder: {kind} came from {attempt}, while {task.holder} held the task"
    if task.held and (kind == "Claimed" or data.get("cause") == "expired"):
        yield f"held: {kind} came while it was on hold"

    task.version, task.at = version, at
    task.status = LEADS_TO.get(kind) or (
        data["status"] if kind in (*MAY_FOLLOW, "Imported", "Reimported") else task.status
    )
    # When it wakes is no promise, so a suspended task counts as pending.
    task.status = task.status.replace("suspended", "pending")
    _follow_workflow(task, kind, data)
    task.statuses.append(task.status)
    if kind == "Claimed":
        task.holder = attempt
    elif kind in ("Held", "Released"):
        task.held = kind == "Held"
    elif kind == "Resubmitted":
        task.successor = data["successor"]


def _follow_workflow(task, kind, data):
    if kind == "StepDoubted" or (kind in ("StepFinished", "StepLost") and data["status"] == "in_doubt"):
        task.doubted.add(data["name"])
    elif kind in ("StepFinished", "StepResolved") and data["name"] in task.doubted:
        task.doubted.remove(data["name"])
        task.status = "retrying" if task.status == "in_doubt" and not task.doubted else task.status
    elif kind == "Signalled":
        task.signals.append(data["key"])
    elif kind == "WaitBegan" and "signal" in data:
        task.waits += 1


def _steps_back(sightings, tasks):
    latest, times, found = {}, {}, []
    for seen in sightings:
        statuses = tasks[seen.task].statuses if seen.task in tasks else []
        if statuses[seen.version - 1 : seen.version] != [seen.status.replace("suspended", "pending")]:
            found.append(f"lost: {seen} is not a state that the log has")
        if seen.version < latest.get((seen.reader, seen.task), 0):
            found.append(f"back: {seen} came after a later version")
        latest[seen.reader, seen.task] = seen.version
        for index, time in enumerate(seen.times):
            if time is not None and times.setdefault((seen.task, index), time) != time:
                found.append(f"back: a recorded time changed in {seen}")
    return found


def _waits_for(task, tasks):
    """The tasks in its `after` that have not ended as it needs, in any of their resubmissions."""

    def is_met(name):
        other = tasks[name]
        ended_well = other.status == "succeeded" or (other.status in FINAL and task.after_mode == "finished")
        return ended_well or (other.successor is not None and is_met(other.successor))

    return [name for name in task.after if not is_met(name)]


def _may_be_stuck_behind(task, tasks):
    def last(name):
        return last(tasks[name].successor) if tasks[name].successor else tasks[name]

    return any(last(name).status not in FINAL for name in task.after)

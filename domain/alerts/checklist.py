"""The questions that an operator would ask of a stuck system, each answered from the findings."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from ..dispatch.agents import State
from ..text import count, listing, span
from ..why.ages import Ages
from .alert import Finding

Scope = Literal["none", "one", "many"]

# A finding answers the question that names its reason, or else its type.
_QUESTIONS = {
    "The log is whole": ("log_damaged",),
    "Records agree with the log, and have what routing needs": ("damaged_record",),
    "Agents are connected": ("no_agents", "agents_offline"),
    "Agents are claiming": ("agents_not_claiming", "agent_not_claiming"),
    "Labels, kinds, queues and assignees match an agent": ("no_matching_agent",),
    "Agents keep up": ("agents_busy", "behind_others", "ready"),
    "Limits leave room": ("concurrency_limit", "rate_limit"),
    "No pause, hold or window keeps tasks too long": ("queue_paused", "on_hold", "outside_window", "not_due"),
    "No task waits for a person": ("needs_decision", "needs_approval"),
    "No task waits for one that failed": ("dependency_failed",),
    "Running tasks show signs of life": ("task_stalled",),
    "Routes are healthy": ("route_outage", "route_local_fault", "route_held"),
    "Read-backs answer": ("read_back_failing",),
    "Schedules make their tasks": ("tick_failed", "ticks_overlap", "clock_set_back"),
    "No task failed in the last hour": ("task_failed",),
}


class Check(NamedTuple):
    name: str
    ok: bool


class Checkup(NamedTuple):
    summary: str
    scope: Scope
    checks: list[Check]
    findings: Sequence[Finding]
    overtaken: Sequence[str]


def checkup(
    findings: Sequence[Finding], agents: Sequence[State], waiting: Ages, running: int, overtaken: Sequence[str]
) -> Checkup:
    failed = {finding.reason or finding.type for finding in findings}
    checks = [Check(name, failed.isdisjoint(causes)) for name, causes in _QUESTIONS.items()]
    tasks = sum(finding.count for finding in findings if finding.tasks)
    scope: Scope = "none" if not findings else "one" if tasks == 1 and len(findings) == 1 else "many"
    verdict = {
        "none": "Nothing is wrong.",
        "one": f"The trouble is one task: {findings[0].tasks[0] if scope == 'one' else ''}.",
        "many": f"The trouble has {count(len(findings), 'cause')}, and touches up to {count(tasks, 'task')}.",
    }[scope]
    states = [f"{number} {state.replace('_', ' ')}" for state, number in sorted(Counter(agents).items())]
    oldest = f" (the oldest for {span(waiting.oldest)})" if waiting.count else ""
    fleet = f"{count(len(agents), 'agent')}" + (f": {listing(states, len(states))}" if states else "")
    summary = f"{verdict} {running:,} running, {waiting.count:,} waiting{oldest}; {fleet}."
    return Checkup(summary, scope, checks, findings, overtaken)

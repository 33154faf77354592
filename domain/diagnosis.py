"""`why`: puts into words, with evidence and a cure, all that `matching` finds in a task's way."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from .breakers import Breaker
from .census import Census, agent_reasons
from .codes import RANK, Code
from .event import Intervention
from .matching import Lane, Load, obstacles
from .messages import own_message
from .reasons import Reason, command
from .task import Task
from .text import count, listing, moment, span

_NAMED = 5


class Holder(NamedTuple):
    """An attempt that holds a slot."""

    task_id: str
    agent: str
    queue: str
    stopping: bool


class Ahead(NamedTuple):
    """The tasks that an agent would take first. The count stops at a bound."""

    tasks: int = 0
    or_more: bool = False
    top_priority: int = 0


class Case(NamedTuple):
    """One waiting task, or with no `task`, a lane's tasks in general."""

    lane: Lane
    due_at: datetime
    now: datetime
    load: Load
    census: Census
    holders: Sequence[Holder] = ()
    pause: Intervention | None = None
    rate_frees_at: datetime | None = None
    breaker: Breaker | None = None
    ahead: Ahead = Ahead()
    task: Task | None = None

    def command(self, verb: str, code: Code, **options: object) -> str:
        """A command on the task, or on all that wait for this reason."""
        if self.task:
            return command(verb, self.task.id, **options)
        return command(verb, why=code, queue=self.lane.queue, **options) if verb != "amend" else self.look(code)

    def look(self, code: Code) -> str:
        return command("list", why=code, queue=self.lane.queue)

    def until(self, at: datetime) -> str:
        return f"{moment(at)}, in {span((at - self.now).total_seconds())}"


def explain(case: Case) -> list[Reason]:
    """Every reason that applies, the decisive one first. Never empty."""
    found = [
        reason for code in obstacles(case.lane, case.due_at, case.load, case.now) for reason in _WORDING[code](case)
    ]
    found += agent_reasons(case.lane, case.census, case.task and case.task.id, case.now)
    if case.ahead.tasks:
        found.append(_behind_others(case))
    if not found:
        free = [agent.name for agent in case.census.matching["free"]]
        message = f"Nothing is in its way: {listing(free[:_NAMED], len(free))} can take it at the next claim."
        found.append(Reason("ready", message, True, None, {"names": free[:_NAMED]}))
    return sorted(found, key=lambda reason: RANK[reason.code])


def _signed(event: Intervention | None) -> tuple[str, dict[str, object]]:
    if event is None:
        return ".", {}
    words = f" by {event.actor} at {moment(event.at)}" + (f": {event.reason}" if event.reason else ".")
    return words, {"by": event.actor, "at": moment(event.at), "reason": event.reason}


def _on_hold(case: Case) -> list[Reason]:
    words, evidence = _signed(case.task and case.task.hold)
    return [Reason("on_hold", f"It was put on hold{words}", False, case.command("release", "on_hold"), evidence)]


def _needs_decision(case: Case) -> list[Reason]:
    task = case.task
    what = own_message(task) if task else "An attempt may have had an effect, and did not say."
    message = f"{what} Check whether it did, then resolve it as succeeded, failed or retry."
    if task is None:
        return [Reason("needs_decision", message, False, case.look("needs_decision"), {})]
    attempt = task.last_attempt
    evidence = {"attempt": attempt.number, "agent": attempt.agent} if attempt else {}
    return [Reason("needs_decision", message, False, command("resolve", task.id, outcome="retry"), evidence)]


def _not_due(case: Case) -> list[Reason]:
    task = case.task
    message = f"It is not due until {case.until(case.due_at)}."
    if task and task.status == "retrying":
        message += f" {own_message(task)}"
    too_soon = task and (task.read_back_at or task.submitted.due_at or case.now) > case.now
    fix = None if too_soon else case.command("amend", "not_due", clear="not_before")
    return [Reason("not_due", message, True, fix, {"due_at": moment(case.due_at)})]


def _outside_window(case: Case) -> list[Reason]:
    window = case.lane.window
    assert window
    opens = window.first_open(max(case.now, case.due_at))
    message = f"It is outside its window ({window}), which next lets it run at {case.until(opens)}."
    fix = case.command("amend", "outside_window", clear="window")
    return [Reason("outside_window", message, True, fix, {"window": str(window), "due_at": moment(opens)})]


def _queue_paused(case: Case) -> list[Reason]:
    queue, (words, evidence) = case.lane.queue, _signed(case.pause)
    message = f"Queue {queue} was paused{words}"
    return [Reason("queue_paused", message, False, command("queue resume", queue), {"queue": queue, **evidence}, queue)]


def _route_held(case: Case) -> list[Reason]:
    breaker = case.breaker
    assert breaker and breaker.held_since and breaker.next_probe_at
    probing = breaker.probe and breaker.next_probe_at <= case.now and breaker.probe.task_id
    message = (
        f"Route {breaker.id} has been in outage since {moment(breaker.held_since)}, and its breaker holds its tasks. "
    )
    message += f"{probing} is probing it." if probing else f"One will probe it at {case.until(breaker.next_probe_at)}."
    evidence = {"route": breaker.id, "held_since": moment(breaker.held_since), "due_at": moment(breaker.next_probe_at)}
    return [Reason("route_held", message, True, command("routes breaker", breaker.id, off=True), evidence, breaker.id)]


def _concurrency_limit(case: Case) -> list[Reason]:
    queue, load, rooms = case.lane.queue, case.load, case.load.rooms()
    found: list[Reason] = []
    if not rooms["queue"]:
        holders = [each for each in case.holders if each.queue == queue]
        fix = command("queue set", queue, concurrency=len(holders) + 1)
        found.append(_full(f"Queue {queue}", queue, load.rules.concurrency, holders, fix))
    if not rooms["global"]:
        fix = command("queue limits", concurrency=len(case.holders) + 1)
        found.append(_full("The server", None, load.global_limit, case.holders, fix))
    return found


def _full(what: str, queue: str | None, limit: int | None, holders: Sequence[Holder], fix: str) -> Reason:
    named = [
        f"{each.task_id} ({'stopping' if each.stopping else 'running'} on {each.agent})" for each in holders[:_NAMED]
    ]
    message = f"{what} has a concurrency limit of {limit}"
    message += f", taken up by {listing(named, len(holders))}." if holders else "."
    evidence = {"queue": queue, "limit": limit, "held": len(holders), "holders": [h.task_id for h in holders[:20]]}
    return Reason("concurrency_limit", message, bool(limit), fix, evidence, queue or "")


def _rate_limit(case: Case) -> list[Reason]:
    queue, rate, frees_at = case.lane.queue, case.load.rules.rate, case.rate_frees_at or case.now
    message = f"Queue {queue} has used its rate of {rate}. The next claim can be at {case.until(frees_at)}."
    evidence = {"queue": queue, "rate": rate and vars(rate), "due_at": moment(frees_at)}
    return [Reason("rate_limit", message, True, command("queue set", queue, clear="rate"), evidence, queue)]


def _behind_others(case: Case) -> Reason:
    ahead = case.ahead
    number = ("At least " if ahead.or_more else "") + count(ahead.tasks, "task")
    message = f"{number} of higher priority or greater age will go first."
    fix = case.command("amend", "behind_others", priority=min(ahead.top_priority + 1, 2**31 - 1))
    return Reason("behind_others", message, True, fix, {"ahead": ahead.tasks, "top_priority": ahead.top_priority})


_WORDING: Mapping[Code, Callable[[Case], list[Reason]]] = {
    "on_hold": _on_hold,
    "needs_decision": _needs_decision,
    "not_due": _not_due,
    "outside_window": _outside_window,
    "queue_paused": _queue_paused,
    "route_held": _route_held,
    "concurrency_limit": _concurrency_limit,
    "rate_limit": _rate_limit,
}

"""`why`: puts into words, with evidence and a cure, all that `matching` finds in a task's way."""

from collections.abc import Sequence

from ..dispatch.lanes import SETTLES_A_DOUBT, obstacles
from ..task.messages import own_message
from ..text import count, listing, moment
from . import gates
from .agent_matches import agent_reasons
from .case import NAMED, Case, Holder, Wording, signed
from .codes import RANK
from .fixes import Reason, command


def explain(case: Case) -> list[Reason]:
    """Every reason that applies, the decisive one first. Never empty."""
    found = [
        reason for code in obstacles(case.lane, case.due_at, case.load, case.now) for reason in _WORDING[code](case)
    ]
    if "needs_approval" in case.lane.gates or not case.lane.kind or (case.task and case.task.impasse):
        return [each for each in found if each.code in case.lane.gates]  # No agent or limit has a say in these.
    found += agent_reasons(case.lane, case.matches, case.task and case.task.id, case.now)
    if case.ahead.tasks:
        found.append(_behind_others(case))
    if not found:
        free = [agent.name for agent in case.matches.matching["free"]]
        message = f"Nothing is in its way: {listing(free[:NAMED], len(free))} can take it at the next claim."
        found.append(Reason("ready", message, True, None, {"names": free[:NAMED]}))
    return sorted(found, key=lambda reason: RANK[reason.code])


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
    queue, (words, evidence) = case.lane.queue, signed(case.pause)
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
    queue, load, capacity = case.lane.queue, case.load, case.load.capacity()
    found: list[Reason] = []
    if not capacity["queue"]:
        holders = [each for each in case.holders if each.queue == queue]
        fix = command("queue set", queue, concurrency=len(holders) + 1)
        found.append(_full(f"Queue {queue}", queue, load.rules.concurrency, holders, fix))
    if not capacity["global"]:
        fix = command("queue limits", concurrency=len(case.holders) + 1)
        found.append(_full("The server", None, load.global_limit, case.holders, fix))
    return found


def _full(what: str, queue: str | None, limit: int | None, holders: Sequence[Holder], fix: str) -> Reason:
    named = [
        f"{each.task_id} ({'stopping' if each.stopping else 'running'} on {each.agent})" for each in holders[:NAMED]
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
    fix = case.command("amend", "behind_others", priority=min(ahead.top_priority + 1, SETTLES_A_DOUBT - 1))
    fix = None if case.lane.priority == SETTLES_A_DOUBT else fix
    return Reason("behind_others", message, True, fix, {"ahead": ahead.tasks, "top_priority": ahead.top_priority})


_WORDING: Wording = {
    **gates.WORDING,
    "not_due": _not_due,
    "outside_window": _outside_window,
    "queue_paused": _queue_paused,
    "route_held": _route_held,
    "concurrency_limit": _concurrency_limit,
    "rate_limit": _rate_limit,
}

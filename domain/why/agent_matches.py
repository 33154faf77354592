"""Counts the agents through each filter between them and a lane, and says what that means."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from ..dispatch.agents import Presence, State
from ..dispatch.lanes import Lane, Mismatch, mismatches
from ..text import count, listing, moment, near_miss, span
from .fixes import Reason, agent_command, command

_NAMED = 5


class NearMiss(NamedTuple):
    field: Mismatch
    given: str
    meant: str


class AgentMatches(NamedTuple):
    total: int
    matching: Mapping[State, Sequence[Presence]]
    others: Sequence[tuple[Presence, list[Mismatch]]]
    tally: Mapping[str, int]
    """Each agent is counted once, at the first filter that stops it."""

    def __str__(self) -> str:
        parts = ", ".join(f"{number} {_agreeing(what, number)}" for what, number in self.tally.items())
        return f"{count(self.total, 'agent')}: {parts}"


_STATE_WORDS: dict[State, str] = {"offline": "offline", "busy": "busy", "not_claiming": "not claiming", "free": "free"}


def match_agents(lane: Lane, fleet: Sequence[tuple[Presence, State]]) -> AgentMatches:
    matching: dict[State, list[Presence]] = {}
    others: list[tuple[Presence, list[Mismatch]]] = []
    tally = Counter[str]()
    for agent, state in sorted(fleet, key=lambda each: each[1] != "offline"):
        if found := mismatches(lane, agent.offer):
            others.append((agent, found))
        else:
            matching.setdefault(state, []).append(agent)
        tally[_lack(lane, agent, found[0]) if found and state != "offline" else _STATE_WORDS[state]] += 1
    return AgentMatches(len(fleet), matching, others, tally)


def agent_reasons(lane: Lane, matches: AgentMatches, task_id: str | None, now: datetime) -> list[Reason]:
    matching, start_one = matches.matching, agent_command(lane)
    if "free" in matching:
        return []
    evidence = {"agents": matches.total, "filters": dict(matches.tally)}
    if not matches.total:
        return [Reason("no_agents", "No agent is connected to this server.", False, start_one, evidence)]
    if not matching:
        return [_no_match(lane, matches, task_id, evidence)]
    found: list[Reason] = []
    if set(matching) == {"offline"}:
        last = max(matching["offline"], key=lambda agent: agent.seen_at)
        message = (
            f"Every agent that could take it is offline ({matches}). "
            f"{last.name} was last seen {span((now - last.seen_at).total_seconds())} ago."
        )
        offline = {agent.name: moment(agent.seen_at) for agent in matching["offline"][:_NAMED]}
        found.append(Reason("agents_offline", message, False, start_one, {**evidence, "last_seen": offline}))
    if idle := matching.get("not_claiming"):
        quiet = span((now - max(agent.engaged_at for agent in idle)).total_seconds())
        message = (
            f"Heartbeats come from {_names(idle)}, with free slots, but no claim has for {quiet} ({matches}). "
            "Restart the agent."
        )
        found.append(Reason("agents_not_claiming", message, False, start_one, {**evidence, "names": _some(idle)}))
    if busy := matching.get("busy"):
        message = f"Every slot is taken on {_names(busy)} ({matches})."
        found.append(Reason("agents_busy", message, True, start_one, {**evidence, "names": _some(busy)}))
    return found


def _no_match(lane: Lane, matches: AgentMatches, task_id: str | None, evidence: Mapping[str, object]) -> Reason:
    closest, lacking = min(matches.others, key=lambda each: (len(each[1]), -each[0].seen_at.timestamp()))
    message = f"No agent matches it ({matches})."
    fix: str | None = agent_command(lane)
    misses = _near_misses(lane, matches)
    if misses:
        message += " " + " ".join(f"Is {m.field.removesuffix('s')} {m.given} meant to be {m.meant}?" for m in misses)
        meant: dict[str, object] = {each.field: each.meant for each in misses}
        if meant.pop("labels", None):
            swaps = {each.given: each.meant for each in misses if each.field == "labels"}
            meant["label"] = tuple(swaps.get(label, label) for label in lane.labels)
        fix = command("amend", task_id, **meant) if task_id else None
    found = {**evidence, "near_misses": [each._asdict() for each in misses]}
    return Reason("no_matching_agent", message, False, fix, found, _lack(lane, closest, lacking[0]))


def _near_misses(lane: Lane, matches: AgentMatches) -> list[NearMiss]:
    """Corrections that would make some agent match in full. Agents seen lately come first."""
    for agent, lacking in sorted(matches.others, key=lambda each: (len(each[1]), -each[0].seen_at.timestamp())):
        offer = agent.offer
        if "read_back" in lacking:
            continue
        pairs: dict[Mismatch, tuple[Sequence[str], frozenset[str]]] = {
            "assignee": ([lane.assignee or ""], frozenset({offer.agent})),
            "queue": ([lane.queue], offer.queues),
            "kind": ([lane.kind], offer.kinds),
            "labels": (sorted(set(lane.labels) - offer.labels), offer.labels - set(lane.labels)),
        }
        misses = [
            NearMiss(field, word, near_miss(word, pairs[field][1]) or "")
            for field in lacking
            for word in pairs[field][0]
        ]
        if all(each.meant for each in misses):
            return misses
    return []


def _lack(lane: Lane, agent: Presence, field: Mismatch) -> str:
    if field == "labels":
        return f"lack label {min(set(lane.labels) - agent.offer.labels)}"
    if field == "read_back":
        return f"lack a read-back (verify) for kind {lane.kind}"
    if field == "assignee":
        return f"are not the assignee {lane.assignee}"
    return f"do not serve queue {lane.queue}" if field == "queue" else f"do not run kind {lane.kind}"


def _agreeing(what: str, number: int) -> str:
    verb, space, rest = what.partition(" ")
    return {"lack": "lacks", "are": "is", "do": "does"}.get(verb, verb) + space + rest if number == 1 else what


def _some(agents: Sequence[Presence]) -> list[str]:
    return [agent.name for agent in agents[:_NAMED]]


def _names(agents: Sequence[Presence]) -> str:
    return listing(_some(agents), len(agents))

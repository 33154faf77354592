"""Which agents match a lane, and what each of the others lacks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..dispatch.agents import Presence, State
from ..dispatch.lanes import Lane, Mismatch, mismatches
from ..text import count, near_miss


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


def closest_lack(lane: Lane, matches: AgentMatches) -> str:
    """What the agent that comes nearest to matching lacks."""
    agent, lacking = _nearest_first(matches)[0]
    return _lack(lane, agent, lacking[0])


def _nearest_first(matches: AgentMatches) -> list[tuple[Presence, list[Mismatch]]]:
    return sorted(matches.others, key=lambda each: (len(each[1]), -each[0].seen_at.timestamp()))


def near_misses(lane: Lane, matches: AgentMatches) -> list[NearMiss]:
    """Corrections that would make some agent match in full. Agents seen lately come first."""
    for agent, lacking in _nearest_first(matches):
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

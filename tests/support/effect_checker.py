"""Holds the log against a ledger of what was really done. It imports nothing of Onward.

An effect is one stage, or one task with none, through all its resubmissions. It may be written once, and again only
with leave: both attempts were idempotent, its own code said that it failed, or a person or a reviewer asked for it."""

from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass, field
from typing import NamedTuple

from .mix import QUEUES

FINAL = {"succeeded", "failed", "cancelled", "reaped"}


class Entry(NamedTuple):
    """A line of the ledger, written by an attempt itself."""

    what: str
    """`wrote`, or the work's own verdict: `failed` or `rejected`."""
    task: str
    attempt: str
    key: str
    idempotent: bool | None
    """What its handler declared."""
    read_back: bool


@dataclass
class Work:
    """One task, with what it inherits from those that it resubmits."""

    family: str
    asked: dict
    stage: str | None
    round: int = 1
    rounds_before: int = 0
    attempts: int = 0
    status: str = "pending"
    written: dict = field(default_factory=dict)
    """The stages whose last write no leave has followed, each with whether it was idempotent."""
    needed_since: dict = field(default_factory=dict)
    """The round from which a write counts as the stage's."""
    entered: set = field(default_factory=set)
    rework_has_leave: bool = False
    rejected: bool = False
    restored: bool = False
    decided: set = field(default_factory=set)

    def idempotent(self, entry):
        stage = next((each for each in self.asked.get("stages", ()) if each["name"] == self.stage), {})
        said = [each.get("idempotent") for each in (stage, self.asked)]
        said += [entry.idempotent, QUEUES[self.asked["queue"]].get("idempotent"), False]
        return next(each for each in said if each is not None)

    def enter(self, stage, round):
        self.stage, self.round, self.rejected = stage, round, False
        if stage in self.entered:
            self.needed_since[stage] = self.rounds_before + round
            if self.rework_has_leave:
                self.written.pop(stage, None)
        self.entered.add(stage)


def check_effects(branches, evidence):
    """`branches` holds each log's events, with the position of the backup that the next one was restored from."""
    checker, done = Checker(evidence), 0
    for events, backup in branches:
        checker.follow(events[done:backup])
        if backup is not None:
            checker.lose(events[backup:])
            done = backup
    unstarted = [each for entries in checker.entries.values() for each in entries if each[1:3] not in checker.started]
    return checker.found + [f"holder: {each} was done by an attempt that never started" for each in unstarted]


class Checker:
    def __init__(self, evidence):
        self.evidence, self.found, self.tasks = evidence, [], {}
        self.entries = defaultdict(list)
        for entry in evidence.ledger:
            self.entries[entry.task, entry.attempt].append(entry)
        self.started, self.writes, self.owners = set(), [], {}
        self.latest_round = defaultdict(int)

    def lose(self, events):
        """The log forgets these events, and the world does not."""
        kept, before = deepcopy(self.tasks), len(self.writes)
        self.follow(events)
        self.tasks = kept
        unfinished = {work.family: work for work in kept.values() if work.status not in FINAL}
        for work in unfinished.values():
            work.restored = True
        for family, stage, idempotent in self.writes[before:]:
            if work := unfinished.get(family):
                work.written[stage] = idempotent and work.written.get(stage, True)

    def follow(self, events):
        for name, kind, data in events:
            if name is None:
                continue
            if kind == "Submitted":
                self._submitted(name, data)
            work = self.tasks[name]
            entries = self.entries.get((name, data.get("attempt_id")), ())
            if kind == "Claimed":
                work.attempts += 1
            elif kind == "Started" and (name, data["attempt_id"]) not in self.started:
                self.started.add((name, data["attempt_id"]))
                for entry in entries:
                    self._wrote(work, entry) if entry.what == "wrote" else None
            elif kind == "Finished":
                self._finished(name, work, data, entries)
            elif kind in ("Resolved", "Reviewed"):
                self._decided(name, work, kind, data)
            elif kind == "Released" and work.restored:
                work.written, work.restored = {}, False  # The operator was told to check it first.
            elif kind == "Resubmitted" and data.get("forced"):
                work.written = {}
            work.status = "cancelled" if kind == "Cancelled" else data.get("status", work.status)
            if data.get("next_stage") and not data.get("out_of_rounds"):
                work.enter(data["next_stage"]["name"], data["next_stage"]["round"])

    def _submitted(self, name, data):
        if earlier := self.tasks.get(data.get("resubmits")):
            work = self.tasks[name] = deepcopy(earlier)
            work.attempts, work.status, work.decided, work.restored = 0, "pending", set(), False
            if earlier.status != "succeeded":
                if earlier.rejected and earlier.stage:  # Its next run is rework.
                    work.rounds_before, work.rejected = work.rounds_before + 1, False
                    work.needed_since[work.stage] = work.rounds_before + work.round
                return
            work.rounds_before, work.entered = earlier.rounds_before + earlier.round - 1, set()
        else:
            work = self.tasks[name] = Work(name, self.evidence.asked[name.partition("@")[0]], None)
        work.enter(work.asked["stages"][0]["name"] if "stages" in work.asked else None, 1)

    def _wrote(self, work, entry):
        effect, idempotent = (work.family, work.stage), work.idempotent(entry)
        if work.stage in work.written and not (work.written[work.stage] and idempotent):
            self.found.append(f"twice: {effect} was repeated without leave, by {entry}")
        if self.owners.setdefault(entry.key, effect) != effect:
            self.found.append(f"key: {effect} and {self.owners[entry.key]} share {entry.key}")
        work.written[work.stage] = idempotent
        self.writes.append((*effect, idempotent))
        self.latest_round[effect] = max(self.latest_round[effect], work.rounds_before + work.round)

    def _finished(self, name, work, data, entries):
        work.rejected = data["outcome"] == "rejected"
        if data["outcome"] == "succeeded":
            if self.latest_round[work.family, work.stage] < work.needed_since.get(work.stage, 1):
                self.found.append(f"empty: {name} succeeded at {work.stage}, round {work.round}, with no effect")
        elif data.get("next_stage") or data["status"] == "failed":
            # Where there is a read-back, the target's word counts and the code's does not.
            if any(each.what == "rejected" or (each.what == "failed" and not each.read_back) for each in entries):
                work.written.pop(work.stage, None)
            work.rework_has_leave = (
                work.written.get(work.stage, True) if data.get("next_stage") else work.rework_has_leave
            )

    def _decided(self, name, work, kind, data):
        about = (name, work.stage, work.round, work.attempts if kind == "Resolved" else None)
        if about not in self.evidence.decisions or (about in work.decided and not work.restored):
            self.found.append(f"unseen: {kind} landed on {about}, which nobody had decided")
        work.decided.add(about)
        outcome = data.get("outcome")
        if outcome == "retry" or (outcome == "failed" and data["status"] == "failed"):
            work.written.pop(work.stage, None)
        if data.get("next_stage", {}).get("round", 0) > work.round:
            work.rework_has_leave = outcome != "failed" or "redo" in data

"""Holds the log against a ledger of what was really done. It imports nothing of Onward.

An effect is one stage, or one task with none, through all its resubmissions. It may be written once, and again only
with leave: both attempts were idempotent, its own code said that it failed, or a person or a reviewer asked for it."""

from collections import Counter, defaultdict
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import takewhile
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


class StepEntry(NamedTuple):
    """A line about one step of a workflow."""

    what: str
    """`wrote`, `failed`, or what the handler `saw` a step return, or `got` from a signal."""
    task: str
    attempt: str
    name: str
    value: str
    """The step's key, or what was returned."""
    number: int = 0
    """Of the try. An idempotent step has none."""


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
    steps: set = field(default_factory=set)
    """The stage and name of each step that is not idempotent, and whose last write no leave has followed."""
    seen: dict = field(default_factory=dict)
    """What each call has returned."""
    tries: Counter = field(default_factory=Counter)
    edition: list | None = None
    """Its tags, which change whenever its payload does."""
    forced: bool = False
    """Its resubmission was forced."""

    def forget_steps(self, *names):
        """All those of the stage, if none is named."""
        self.steps = {each for each in self.steps if each[0] != self.stage or (names and each[1] not in names)}
        self.seen = {name: value for name, value in self.seen.items() if names and name not in names}

    @property
    def own(self):
        return next((each for each in self.asked.get("stages", ()) if each["name"] == self.stage), {})

    @property
    def kind(self):
        return self.own.get("kind", self.asked["kind"])

    @property
    def is_approved(self):
        before = takewhile(lambda each: each["name"] != self.stage, self.asked.get("stages", ()))
        return any(each.get("manual") for each in before)

    @property
    def may_repeat_all(self):
        """Its submission says that each stage is idempotent, and none is a workflow."""
        stages = [self.asked | each for each in self.asked.get("stages", [{}]) if not each.get("manual")]
        return all(each.get("idempotent") and each["kind"] != "flow" for each in stages)

    def idempotent(self, entry):
        said = [each.get("idempotent") for each in (self.own, self.asked)]
        said += [entry.idempotent, QUEUES[self.asked["queue"]].get("idempotent"), False]
        return next(each for each in said if each is not None)

    def enter(self, stage, round):
        self.stage, self.round, self.rejected = stage, round, False
        self.seen, self.tries = {}, Counter()
        if stage in self.entered:
            self.forget_steps()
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
    unstarted += [each for entries in checker.step_entries.values() for each in entries if each.number]
    return checker.found + [f"holder: {each} was done by an attempt that never started" for each in unstarted]


class Checker:
    def __init__(self, evidence):
        self.evidence, self.found, self.tasks = evidence, [], {}
        self.entries = defaultdict(list)
        self.step_entries, self.verdicts, self.step_writes = defaultdict(list), set(), []
        for entry in evidence.ledger:
            if isinstance(entry, Entry):
                self.entries[entry.task, entry.attempt].append(entry)
            elif entry.what == "failed":
                self.verdicts.add((entry.task, entry.attempt, entry.name, entry.number))
            else:
                place = (entry.name, entry.number) if entry.number else ()
                self.step_entries[entry.task, entry.attempt, *place].append(entry)
        self.started, self.writes, self.owners = set(), [], {}
        self.latest_round, self.got = defaultdict(int), defaultdict(set)
        self.may_be_held = set()
        """The tasks that a restore may hold even if they are idempotent: signalled, or ended in a lost log."""
        self.is_lost = False
        """An attempt that outlives a restore may see other results than the lost events have."""

    def lose(self, events):
        """The log forgets these events, and the world does not."""
        kept, before, steps_before = deepcopy(self.tasks), len(self.writes), len(self.step_writes)
        self.is_lost = True
        self.follow(events)
        self.may_be_held |= {name for name, work in self.tasks.items() if work.status in FINAL}
        self.tasks, self.is_lost = kept, False
        unfinished = {work.family: work for work in kept.values() if work.status not in FINAL}
        for work in unfinished.values():
            work.restored = True
        for family, stage, idempotent in self.writes[before:]:
            if work := unfinished.get(family):
                work.written[stage] = idempotent and work.written.get(stage, True)
        for family, step in self.step_writes[steps_before:]:
            if work := unfinished.get(family):
                work.steps.add(step)

    def follow(self, events):
        for name, kind, data in events:
            if name is None:
                continue
            if kind in ("Submitted", "Imported"):
                self._submitted(name, data)
            work = self.tasks[name]
            entries = self.entries.get((name, data.get("attempt_id")), ())
            self._follow_steps(name, work, kind, data)
            self._follow_payload(name, work, kind, data)
            self._follow_holds(name, work, kind, data)
            if kind in ("Imported", "Reimported") and data["status"] in ("in_doubt", "succeeded"):
                work.written[None] = False  # The other system has run it, or may have.
            elif kind == "Claimed":
                work.attempts += 1
            elif kind == "Started" and (name, data["attempt_id"]) not in self.started:
                self.started.add((name, data["attempt_id"]))
                for entry in entries:
                    self._wrote(work, entry) if entry.what == "wrote" else None
            elif kind == "Finished":
                self._finished(name, work, data, entries)
            elif kind in ("Resolved", "Reviewed"):
                self._decided(name, work, kind, data)
            elif kind == "Doubted":  # A late report opens the question again, but not for the same answer.
                work.decided.discard((name, work.stage, work.round, work.attempts, None))
            elif kind == "Released" and work.restored:
                work.steps, work.seen = set(), {}
                work.written, work.restored = {}, False  # The operator was told to check it first.
            elif kind == "Resubmitted" and data.get("forced"):
                work.written = {}
            if not kind.startswith("Step"):
                work.status = "cancelled" if kind == "Cancelled" else data.get("status", work.status)
            if data.get("next_stage") and not data.get("out_of_rounds"):
                work.enter(data["next_stage"]["name"], data["next_stage"]["round"])

    def _follow_payload(self, name, work, kind, data):
        if kind == "Resubmitted":
            work.forced = data.get("forced", False)
        elif kind in ("Submitted", "Amended"):
            edition = data.get("changes", data).get("tags", work.edition)
            if edition != work.edition and work.is_approved and not work.forced:
                self.found.append(f"swapped: {kind} gave {name} a new payload after its approval")
            work.edition, work.forced = edition, False

    def _follow_holds(self, name, work, kind, data):
        if kind in ("Signalled", "Inherited"):
            self.may_be_held.add(name)
        elif kind == "Held" and "since" in data and work.may_repeat_all and name not in self.may_be_held:
            self.found.append(f"needless: a restore held {name}, though all its stages are idempotent")

    def _follow_steps(self, name, work, kind, data):
        step = data.get("name")
        if kind == "Started":
            for entry in self.step_entries.pop((name, data["attempt_id"]), ()):
                self._returned(work, entry) if entry.what != "wrote" else self._owns(work, entry)
        elif kind == "StepStarted":
            work.tries[step] += 1
            for entry in self.step_entries.pop((name, data["attempt_id"], step, work.tries[step]), ()):
                if (work.stage, step) in work.steps:
                    self.found.append(f"twice: {entry} was repeated without leave")
                self._owns(work, entry), work.steps.add((work.stage, step))
                self.step_writes.append((work.family, (work.stage, step)))
        elif kind == "StepFinished" and data["status"] == "failed":
            if (name, data["attempt_id"], step, work.tries[step]) in self.verdicts:
                work.steps.discard((work.stage, step))
        elif kind == "StepResolved":
            if (name, work.stage, work.round, work.attempts, step) not in self.evidence.decisions:
                self.found.append(f"unseen: StepResolved landed on {step} of {name}, which nobody had decided")
            if data["outcome"] != "succeeded":
                work.forget_steps(step)
        elif kind == "Resolved" and data["outcome"] == "retry":
            work.forget_steps()
        elif kind == "Inherited":
            for kept in data.get("steps", ()):
                is_asked_for = (work.family, kept["name"]) in self.evidence.redone and "key" not in kept.get(
                    "effect", {}
                )
                if kept["status"] == "retrying" and is_asked_for:
                    work.forget_steps(kept["name"])
        elif kind == "Resubmitted" and data.get("forced"):
            # Force is no leave for a step whose success a handler has seen, unless the task begins anew.
            anew = work.restored or (work.stage and (work.status == "succeeded" or work.rejected))
            work.steps = {each for each in work.steps if each[1] in work.seen and not anew}
            work.seen = {} if anew else work.seen

    def _owns(self, work, entry):
        effect = (work.family, work.stage, entry.name)
        if self.owners.setdefault(entry.value, effect) != effect:
            self.found.append(f"key: {effect} and {self.owners[entry.value]} share {entry.value}")

    def _returned(self, work, entry):
        is_replay = entry.name in work.seen
        if work.seen.setdefault(entry.name, entry.value) != entry.value and not self.is_lost:
            self.found.append(f"changed: {entry} differs from {work.seen[entry.name]}, which an attempt had before")
        if entry.what == "got" and not is_replay:
            self.got[work.family, entry.value].add((work.stage, work.rounds_before + work.round, entry.name))
            if len(self.got[work.family, entry.value]) > 1 and not self.evidence.abandoned:
                self.found.append(f"signal: {entry} was delivered twice")

    def _submitted(self, name, data):
        if earlier := self.tasks.get(data.get("resubmits")):
            work = self.tasks[name] = deepcopy(earlier)
            work.attempts, work.status, work.decided, work.restored = 0, "pending", set(), False
            work.tries = Counter()
            if earlier.status != "succeeded":
                if earlier.rejected and earlier.stage:  # Its next run is rework.
                    work.rounds_before, work.rejected = work.rounds_before + 1, False
                    work.needed_since[work.stage] = work.rounds_before + work.round
                    work.forget_steps()
                return
            work.rounds_before, work.entered = earlier.rounds_before + earlier.round - 1, set()
        else:
            # A tick's id begins with its schedule's name. So does that of its child, which is other work.
            asked = self.evidence.asked.get(name if "parent" in data else name.partition("@")[0])
            if not asked and "parent" not in data:
                self.found.append(f"unasked: nobody submitted {name}")
            work = self.tasks[name] = Work(name, asked or {"queue": "default", **data}, None)
        seen = {} if work.stage else work.seen
        work.enter(work.asked["stages"][0]["name"] if "stages" in work.asked else None, 1)
        work.seen = seen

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
        if work.kind == "flow":  # Its effects are its steps.
            work.rework_has_leave = True if data.get("next_stage") else work.rework_has_leave
        elif data["outcome"] == "succeeded":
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
        about = (name, work.stage, work.round, work.attempts if kind == "Resolved" else None, None)
        verdict = (about, data.get("outcome"), data.get("redo"))
        if about not in self.evidence.decisions or (work.decided & {about, verdict} and not work.restored):
            self.found.append(f"unseen: {kind} landed on {about}, which nobody had decided")
        work.decided |= {about, verdict}
        outcome = data.get("outcome")
        if outcome == "retry" or (outcome == "failed" and data["status"] == "failed"):
            work.written.pop(work.stage, None)
        if data.get("next_stage", {}).get("round", 0) > work.round:
            work.rework_has_leave = outcome != "failed" or "redo" in data

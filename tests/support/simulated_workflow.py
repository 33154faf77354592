"""One attempt of a workflow in the simulation. It repeats each call until it is answered."""

import re

from onward.api import replies
from onward.domain.errors import Refusal
from onward.protocol.tasks import Step

from . import mix
from .effect_checker import StepEntry
from .flows import step_command
from .simulated_target import ERRORS, failure, read_after, read_first


class Ends(Exception):
    """Holds the attempt's ending."""


class Replay:
    def __init__(self, given, world):
        self.given, self.world, self.known = given, world, {each.name: each for each in given.steps}
        self.key = re.sub(r"~\d+$", "", given.id)
        self.handler, self.calls, self.answers = self._handler(), [], None

    def act(self):
        """Returns the ending, once there is one."""
        if self.answers is not None or not self.calls:
            if any(isinstance(each, Refusal) for each in self.answers or ()):
                return failure(type="stopped")
            try:
                self.calls, self.answers = self.handler.send(self.answers), None
            except Ends as end:
                return end.args[0]
        if calls := self.calls:
            commands = [step_command(self.given.id, self.given.attempt_id, **call) for call in calls]
            self.world.send_together(commands, lambda answers: self._answered(calls, answers))
        return None

    def _answered(self, calls, answers):
        self.answers = answers if calls is self.calls else self.answers

    def _ask(self, *calls):
        answers = yield list(calls)
        if any(each.is_late for each in answers):
            raise Ends(failure(type="stopped"))
        return [Step(**replies.step(each.task, each.step, each.now)) for each in answers]

    def _handler(self):
        children = []
        for call, name, details in mix.program(self.key):
            if call == "step":
                if not (yield from self._steps(name, details)):
                    if self.key[-1] in "01234":
                        yield from self._steps(["undo"], {})
                    raise Ends(failure(kind="permanent"))
                continue
            details = details | {"signal": "go"} if call == "wait" else details
            [step] = yield from self._ask({call: {"name": name, **details}})
            if step.status == "waiting":
                raise Ends({"outcome": "suspended", "waits": [name]})
            children += [name] if call == "spawn" else []
            if call == "wait" and step.status == "succeeded":
                self._note("got", name, step.result)
        if children and (yield [{"join": children}])[0].ended is None:
            raise Ends({"outcome": "suspended", "joins": [children]})
        raise Ends({"outcome": "succeeded"})

    def _steps(self, names, policy):
        """In parallel. Returns whether all have succeeded."""
        steps = {name: self.known.get(name) for name in names}
        todo = [name for name, step in steps.items() if not step or step.status not in ("succeeded", "failed")]
        if todo:
            started = yield from self._ask(*({"start": {"name": name, "policy": policy}} for name in todo))
            steps |= {each.name: each for each in started}
        if running := [each for each in steps.values() if each.status == "running"]:
            endings = [read_first(self.world.target, each) for each in running]
            yield []  # The work takes time.
            reports = [
                self._work(step, policy) if it == "running" else it for step, it in zip(running, endings, strict=True)
            ]
            about = [{"name": each.name, "number": each.tries} for each in running]
            finished = yield from self._ask(*({"finish": a | b} for a, b in zip(about, reports, strict=True)))
            steps |= {each.name: each for each in finished}
        if waits := [name for name, step in steps.items() if step.status not in ("succeeded", "failed")]:
            raise Ends({"outcome": "suspended", "waits": waits})
        for step in (each for each in steps.values() if each.status == "succeeded"):
            self._note("saw", step.name, step.result_json.text)
        return all(each.status == "succeeded" for each in steps.values())

    def _work(self, step, policy):
        writes, how = mix.behaviour(self.world.random, "step", None)
        number = 0 if policy.get("idempotent") else step.tries
        if writes:
            self._note("wrote", step.name, step.key, number)
            self.world.target.write(step.key)
        if how in ("failed", "refused") and not step.verify:
            self._note("failed", step.name, step.key, number)
        result = [mix.payload(self.given.id), self.given.attempt_id]
        ending = {"outcome": how, "result": result} if how == "succeeded" else failure(**ERRORS[how])
        return read_after(self.world.target, step, how, ending)

    def _note(self, what, *facts):
        self.world.evidence.ledger.append(StepEntry(what, self.given.id, self.given.attempt_id, *facts))

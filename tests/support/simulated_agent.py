"""The simulation's agent."""

from pathlib import Path
from types import SimpleNamespace

from onward.agent.scripts import script
from onward.api.replies import assignment
from onward.api.routes import work as routes
from onward.domain.errors import Refusal
from onward.domain.task import attempts
from onward.domain.task.policy import Declaration
from onward.engine.commands.attempts import Heartbeat, Start
from onward.engine.dispatch.claims import Claim, Refill
from onward.engine.writer.unit_of_work import Access
from onward.protocol import work

from . import mix
from .effect_checker import Entry
from .history_checker import Ack
from .simulated_target import ERRORS, failure, read_after, read_first
from .simulated_workflow import Replay
from .workbench import ADMIN, offer

SLOTS = 4


class Agent:
    """It runs nothing until a start is acknowledged, and repeats each request until it is answered."""

    def __init__(self, name, world, caller=ADMIN):
        self.given_name, self.name, self.caller = name, caller.acting_as(name), caller
        self.world, self.handlers = world, dict(world.handlers)
        self.declared = {kind: Declaration(**each) for kind, each in self.handlers.items() if each}
        verifies = [kind for kind, each in self.handlers.items() if each.get("verify")]
        self.offer = offer(self.name, **routes._offered(work.Offering.of(verifies=verifies), caller))
        self.held, self.refilling, self.paused_for = {}, set(), 0
        self.process, self.lacks = f"{world.random.getrandbits(32):x}", None
        """`lacks` is a kind whose script this process cannot start."""

    def act(self):
        world = self.world
        if self.paused_for:
            self.paused_for -= 1
            return
        self._send(Heartbeat(self.name, list(self.held), slots=SLOTS, process=self.process), self._told_to_stop)
        if len(self.held) < SLOTS:
            self._send(self._claim(SLOTS - len(self.held), world.random.random() < 0.5), self._claimed)
        for attempt_id, (given, state) in list(self.held.items()):
            if state == "claimed":
                start = Start(given.id, attempt_id, self.caller)
                self._send(start, lambda reply, a=attempt_id: self._started(a, reply))
            elif state == "started" and given.step_scope:
                self.held[attempt_id] = (given, Replay(given, world))
            elif isinstance(state, Replay):
                self.held[attempt_id] = (given, state.act() or state)
            elif state in ("started", "running"):
                self.held[attempt_id] = (
                    given,
                    read_first(world.target, given) if state == "started" else self._run(given),
                )
            elif world.random.random() < 0.5:
                self.refilling.add(attempt_id)
                refill = Refill(self.name, [attempt_id], self._claim(1) if len(self.held) <= SLOTS else None)
                finish = self._finish(given, state)
                self._send_together([finish, refill], lambda replies, a=attempt_id: self._refilled(a, *replies))
            elif attempt_id not in self.refilling:
                self._send(self._finish(given, state), lambda reply, a=attempt_id: self._reported(a, reply))

    def stop(self):
        """As in a deployment: it ends its work, and says so once."""
        for given, state in self.held.values():
            if state == "running" or isinstance(state, Replay):
                self._note("wrote", given) if state == "running" and self.world.random.random() < 0.5 else None
                self._send(self._finish(given, failure(type="agent_stopped")), lambda _: None)
        self.held = {}

    def restarted(self, caller=None):
        return Agent(self.given_name, self.world, caller or self.caller)

    def _send(self, command, on_reply):
        self._send_together([command], lambda replies: on_reply(*replies))

    def _send_together(self, commands, on_replies):
        """As the API does, it puts all but a plain claim under the token's scope."""
        scope = self.caller.scope
        for command in commands:
            command.access = Access(scope, is_agent=True) if scope and not isinstance(command, Claim) else None
        self.world.send_together(commands, on_replies, self.caller.name if scope else None)

    def _claim(self, limit, start_safe=False):
        return Claim(self.offer, limit, self.caller.name, SLOTS, start_safe, self.declared, process=self.process)

    def _finish(self, given, ending):
        return routes._finish(given.id, work.Finish.of(attempt_id=given.attempt_id, **ending), self.caller)

    def _run(self, given):
        random = self.world.random
        if given.kind == self.lacks and self.world.stormy:
            self.world.faults["failed start"] += 1
            return failure(type="not_started", kind="transient", effects="none")
        writes, how = mix.behaviour(random, given.kind, given.stage)
        if writes:
            self._note("wrote", given)
        if how == "rejected":
            self._note(how, given)
            return {"outcome": how, "redo": mix.redo(random, given.stage)}
        if how in ("failed", "refused"):
            self._note("failed", given)
        ending = {"outcome": how} if how == "succeeded" else failure(**ERRORS.get(how) or {})
        if how == "killed":
            ending = dict(script._ending(random.choice([-9, 137]), Path("/no/result"), SimpleNamespace(after=str)))
        return read_after(self.world.target, given, how, ending)

    def _note(self, what, given):
        declared = self.handlers[given.kind].get("idempotent")
        self.world.evidence.ledger.append(Entry(what, given.id, given.attempt_id, given.key, declared, given.verify))
        if what == "wrote":
            self.world.target.write(given.key)

    def _claimed(self, tasks):
        for task in tasks:
            given = work.Assignment.model_validate(assignment(task, key=b"simulated"))
            if given.payload is None:
                self.world.evidence.broken.append(f"erased: {task.id} was handed out without its payload")
            self.world.acknowledge(task, "Claimed", given.attempt_id)
            self.held[given.attempt_id] = (given, "started" if given.started else "claimed")

    def _started(self, attempt_id, reply):
        given, state = self.held.get(attempt_id, (None, None))
        if state == "claimed" and isinstance(reply, Refusal):
            del self.held[attempt_id]
        elif state == "claimed":
            self.world.acknowledge(reply.task, "Started", attempt_id)
            self.held[attempt_id] = (given, "started")

    def _reported(self, attempt_id, reply):
        self.held.pop(attempt_id, None)
        if not isinstance(reply, Refusal):
            self.world.acknowledge(reply.task, reply.task.attempt(attempt_id).report.type, attempt_id)

    def _refilled(self, attempt_id, reply, tasks):
        if self.held.pop(attempt_id, None) is None:
            return  # The answer to a request that it had given up on.
        if not isinstance(reply, Refusal):
            self.world.evidence.acks.append(Ack(reply.task.id, reply.task.attempt(attempt_id).report.type, attempt_id))
        self.world.refills += sum(task.attempts[-1].attempt_id == attempts.refill_id(attempt_id) for task in tasks)
        self._claimed(tasks)

    def _told_to_stop(self, attempt_ids):
        for attempt_id in attempt_ids:
            given, state = self.held.get(attempt_id, (None, None))
            if state == "started":
                del self.held[attempt_id]
            elif isinstance(state, Replay) and self.world.random.random() < 0.3:
                self.held[attempt_id] = (given, failure(type="stopped"))
            elif state == "running" and self.world.random.random() < 0.5:
                self._note("wrote", given)
                self.held[attempt_id] = (given, failure(type="stopped"))

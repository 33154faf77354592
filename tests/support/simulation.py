"""The real engine on a real database, under a fake clock and a network that a seed controls."""

from collections import Counter
from contextlib import contextmanager, suppress
from random import Random

from onward.domain import attempts, operating
from onward.domain.errors import Refusal
from onward.domain.task_events import FINAL, Failure
from onward.engine.application import Dispatcher
from onward.engine.claiming import Claim
from onward.engine.committer import Committer
from onward.engine.heartbeats import Heartbeat, Reap
from onward.engine.operating import Operate
from onward.engine.refilling import Refill
from onward.engine.reporting import Finish, Start
from onward.engine.submitting import Submit
from onward.store.database import DatabaseUnavailable

from .history_checker import Ack, Effect, Evidence, Sighting, check
from .sql import sql
from .workbench import ADMIN, Workbench, offer

SLOTS = 3


class FlakyDatabase:
    """Fails a commit when told to: before it lands, or after."""

    def __init__(self, database):
        self._database, self.failing = database, None

    def __getattr__(self, name):
        return getattr(self._database, name)

    @contextmanager
    def write(self, **options):
        with self._database.write(**options) as db:
            yield db
            if self.failing == "before":
                raise DatabaseUnavailable("the connection broke")
        if self.failing == "after":
            raise DatabaseUnavailable("the connection broke")


class Agent:
    """It runs nothing until a start is acknowledged, and repeats each request until it is answered."""

    def __init__(self, name, world):
        self.name, self.world = name, world
        self.held = {}
        self.refilling = set()
        self.paused_for = 0

    def act(self):
        world = self.world
        if self.paused_for:
            self.paused_for -= 1
            return
        world.send(Heartbeat(self.name, list(self.held), slots=SLOTS), self._told_to_stop)
        if len(self.held) < SLOTS:
            claim = Claim(offer(self.name), SLOTS - len(self.held), self.name, SLOTS, world.random.random() < 0.5)
            world.send(claim, self._claimed)
        for attempt_id, (task_id, state) in list(self.held.items()):
            if state == "claimed":
                world.send(Start(task_id, attempt_id, ADMIN), lambda reply, a=attempt_id: self._started(a, reply))
            elif state == "started":
                self.held[attempt_id] = (task_id, self._work(task_id, attempt_id))
            elif world.random.random() < 0.5:
                self.refilling.add(attempt_id)
                finish, claim = Finish(task_id, attempt_id, ADMIN, state), Claim(offer(self.name), 1, self.name, SLOTS)
                refill = Refill(self.name, [attempt_id], claim if len(self.held) <= SLOTS else None)
                world.send_together([finish, refill], lambda replies, a=attempt_id: self._refilled(a, *replies))
            elif attempt_id not in self.refilling:
                world.send(
                    Finish(task_id, attempt_id, ADMIN, state), lambda reply, a=attempt_id: self._reported(a, reply)
                )

    def _work(self, task_id, attempt_id):
        how = self.world.random.choice(["succeeds"] * 5 + ["is busy", "loses its reply", "breaks"])
        if how != "is busy":
            self.world.evidence.effects.append(Effect(task_id, attempt_id))
        if how == "succeeds":
            return attempts.Finish(attempt_id, "succeeded")
        error = Failure(
            kind="unknown" if how == "breaks" else "transient", effects="none" if how == "is busy" else "unknown"
        )
        return attempts.Finish(attempt_id, "failed", error=error, message=how)

    def _claimed(self, tasks):
        for task in tasks:
            attempt = task.attempts[-1]
            self.world.acknowledge(task, "Claimed", attempt.attempt_id)
            self.held[attempt.attempt_id] = (task.id, "started" if attempt.started_at else "claimed")

    def _started(self, attempt_id, reply):
        task_id, state = self.held.get(attempt_id, (None, None))
        if state == "claimed" and isinstance(reply, Refusal):
            del self.held[attempt_id]
        elif state == "claimed":
            self.world.acknowledge(reply.task, "Started", attempt_id)
            self.held[attempt_id] = (task_id, "started")

    def _reported(self, attempt_id, reply):
        self.held.pop(attempt_id, None)
        if not isinstance(reply, Refusal):
            self.world.acknowledge(reply.task, "Finished", attempt_id)

    def _refilled(self, attempt_id, reply, tasks):
        if self.held.pop(attempt_id, None) is None:
            return  # The answer to a request that it had given up on.
        if not isinstance(reply, Refusal):
            self.world.evidence.acks.append(Ack(reply.task.id, "Finished", attempt_id))
        self.world.refills += sum(task.attempts[-1].attempt_id == attempts.refill_id(attempt_id) for task in tasks)
        self._claimed(tasks)

    def _told_to_stop(self, attempt_ids):
        for attempt_id in attempt_ids:
            if self.held.get(attempt_id, (None, None))[1] == "started":
                del self.held[attempt_id]


class World:
    def __init__(self, url, seed):
        self.random, self.evidence, self.faults = Random(seed), Evidence(), Counter()
        self.bench = Workbench(url, seed=seed)
        self.database = FlakyDatabase(self.bench.database)
        self.servers = [self._server(), self._server()]
        self.agents = [Agent(f"agent-{number}", self) for number in range(3)]
        self.in_flight, self.task_ids, self.stormy, self.refills = [], [], True, 0
        self.bench.configure("narrow", concurrency=2, alert_after=5)
        self.bench.configure("default", alert_after=5)
        self.bench.configure(None, concurrency=6)

    def run(self, steps):
        """A storm, then calm until all has settled. Returns the broken promises."""
        try:
            for _ in range(steps):
                self._people()
                self._mishaps()
                self._step()
            self.stormy = False
            while self._unfinished("status IN ('claimed', 'running') OR (status <> 'in_doubt' AND labels = '[]')"):
                self._step()
                steps -= 0.1
                if steps < 0:
                    break  # The checker will name what is stuck.
            self.bench.clock.advance(60)
            self.evidence.alerted = {finding.reason for finding in self.bench.watch()}
            self.evidence.reasons = {each: self.bench.codes(each) for each in self._unfinished("1 = 1")}
            return check(self.bench.url, self.evidence) + ([] if self.bench.verify().ok else ["view: verify fails"])
        finally:
            self.bench.close()

    def send(self, command, on_reply):
        self.send_together([command], lambda replies: on_reply(*replies))

    def send_together(self, commands, on_replies):
        if not self._happens("lost request", 0.05):
            self.in_flight += [(commands, on_replies)] * (2 if self._happens("repeated request", 0.03) else 1)

    def acknowledge(self, task, event, attempt_id=None):
        self.evidence.acks.append(Ack(task.id, event, attempt_id))
        times = (task.created_at, task.started_at, task.finished_at)
        self.evidence.sightings.append(Sighting("anyone", task.id, task.version, task.status, times))

    def _step(self):
        self.bench.clock.advance(self.random.uniform(0.1, 0.6))
        self.send(Reap(), lambda _: None)
        for agent in self.agents:
            agent.act()
        self.random.shuffle(self.in_flight)
        late = self.random.randint(0, len(self.in_flight) // 3) if self.stormy else 0
        self.in_flight, arriving = self.in_flight[:late], self.in_flight[late:]
        half = self.random.randint(0, len(arriving))
        for server, requests in zip(self.servers, (arriving[:half], arriving[half:]), strict=True):
            self._commit(server, requests)

    def _commit(self, server, requests):
        self.database.failing = next(
            (when for when in ("before", "after") if self._happens(f"failure {when} a commit", 0.04)), None
        )
        requests = sorted(requests, key=lambda each: each[0][-1].reads_tables)  # The order in which they end.
        results = iter(server.commit([command for commands, _ in requests for command in commands]))
        for commands, on_replies in requests:
            replies = [next(results) for _ in commands]
            for each in replies:
                if isinstance(each, Exception) and not isinstance(each, Refusal | DatabaseUnavailable):
                    raise each
            if not isinstance(replies[0], DatabaseUnavailable) and not self._happens("lost reply", 0.05):
                on_replies(replies)

    def _people(self):
        if self.random.random() < 0.7:
            number = len(self.task_ids)
            self.task_ids.append(f"t{number}")
            asked = {"kind": "job", "queue": "narrow" if number % 3 else "default", "idempotent": number % 2 == 0}
            asked |= {"retry": {"backoff": 0.5}, "timeout": 4, "labels": ("gpu",) if number % 29 == 1 else ()}
            self.send(Submit(f"t{number}", asked, "ann"), lambda reply: self.acknowledge(reply.shown.task, "Submitted"))
        if self.task_ids and self.random.random() < 0.08:
            cancel = Operate(self.random.choice(self.task_ids[-6:]), lambda t, s: operating.cancel(t, s, None), "ann")
            self.send(
                cancel, lambda reply: isinstance(reply, Refusal) or self.acknowledge(reply.shown.task, "Cancelled")
            )
        if self.random.random() < 0.03:
            for task_id in self._unfinished("status = 'in_doubt'")[:1]:
                with suppress(Refusal):
                    self.bench.operate(task_id, operating.resolve, outcome="retry")
            self.bench.watch()

    def _mishaps(self):
        index = self.random.randrange(len(self.agents))
        if self._happens("paused agent", 0.04):
            self.agents[index].paused_for = self.random.randint(3, 25)
        if self._happens("restarted agent", 0.02):
            self.agents[index] = Agent(self.agents[index].name, self)
        if self._happens("restarted server", 0.03):
            self.servers[index % 2] = self._server()
        if self._happens("clock jump", 0.02):
            self.bench.clock.advance(self.random.choice([-20, -2, 30, 86400]))

    def _happens(self, fault, chance):
        happens = self.stormy and self.random.random() < chance
        self.faults[fault] += happens
        return happens

    def _server(self):
        return Committer(Dispatcher(self.database), self.bench.settings)

    def _unfinished(self, condition):
        final = ", ".join(f"'{each}'" for each in sorted(FINAL))
        rows = sql(
            self.bench.url, f"SELECT id FROM onward_tasks WHERE status NOT IN ({final}) AND ({condition}) ORDER BY id"
        )
        return [task_id for (task_id,) in rows]

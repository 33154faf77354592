"""Real servers and agents under load, and the real faults that are done to them. All of it is on loopback."""

import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from random import Random

from onward.client import Client, Unavailable

from .history_checker import Ack, Effect, Evidence, Sighting, check
from .sql import DatabaseError, sql
from .waiting import until

LEASE = 2
FAILING_WRITES = {
    "postgres": (
        "ALTER TABLE onward_events ADD CONSTRAINT failing CHECK (position % 3 <> 0) NOT VALID",
        "ALTER TABLE onward_events DROP CONSTRAINT failing",
    ),
    "sqlite": (
        "CREATE TRIGGER failing AFTER INSERT ON onward_events WHEN NEW.position % 3 = 0 "
        "BEGIN SELECT RAISE(ABORT, 'the write failed'); END",
        "DROP TRIGGER failing",
    ),
}


class Chaos:
    """`url` reaches the database directly. With a `cluster`, it is that PostgreSQL."""

    def __init__(self, servers, url, folder, cluster=None, seed=0):
        self.servers, self.url, self.cluster, self.random = servers, url, cluster, Random(seed)
        self.ledger, self.evidence, self.faults = folder / "ledger", Evidence(), Counter()
        self.agents, self.allowed, self.submitted = [], 0, 0
        self.stopping = threading.Event()

    def run(self, tasks, faults):
        """Does the faults in turn, with the tasks spread among them. Returns the broken promises."""
        client = self.servers[0].client
        client.set_queue("narrow", concurrency=10, alert_after=1)
        client.set_queue("default", alert_after=1)
        with ExitStack() as stack:
            self.agents += (self._agent(index) for index in range(2))
            stack.callback(lambda: [(each.kill(), each.wait()) for each in self.agents])
            for work in (self._submit, self._observe):
                (thread := threading.Thread(target=work)).start()
                stack.callback(thread.join)
            stack.callback(self.stopping.set)
            for number, fault in enumerate(faults, 1):
                self._under_load(tasks * number // len(faults))
                fault(self)
                self.faults[fault.__name__] += 1
            until(lambda: self.submitted == tasks and not self._ids("status <> 'in_doubt'"), 300, "all to settle")
            self._note_the_end()
        self.evidence.effects = [Effect(*line.split()) for line in self.ledger.read_text().splitlines()]
        return check(self.url, self.evidence)

    def kill_a_server(self):
        server = self.random.choice(self.servers)
        server.kill()
        server.start()

    def kill_an_agent(self):
        index = self.random.randrange(len(self.agents))
        self.agents[index].kill(), self.agents[index].wait()
        self.agents[index] = self._agent(index)

    def outage_longer_than_the_lease(self):
        for server in self.servers:
            server.kill()
        time.sleep(LEASE * 1.25)  # The outage itself.
        for server in self.servers:
            server.start()

    def failing_writes(self):
        add, remove = FAILING_WRITES["postgres" if self.cluster else "sqlite"]
        self._sql(add)
        time.sleep(0.3)  # The fault itself.
        self._sql(remove)

    def restart_the_database(self):
        self.cluster.stop()
        self.cluster.start()

    def freeze_the_lock_holder(self):
        """The other server must end the frozen one's session, and go on."""
        frozen = self.random.choice(self.servers).process
        holders = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND granted"

        def freeze_it_holding():
            frozen.send_signal(signal.SIGSTOP)
            before, position = self._sql(holders), self._position()
            time.sleep(0.15 if before else 0)
            if before and (self._sql(holders), self._position()) == (before, position):
                return before
            frozen.send_signal(signal.SIGCONT)
            return None

        try:
            holder = until(freeze_it_holding, 120)
            until(lambda: self._sql(holders) != holder, what="the frozen holder to be evicted")
        finally:
            frozen.send_signal(signal.SIGCONT)

    def _under_load(self, allowed):
        """Lets more tasks in, and returns once agents are at work on them."""
        until(lambda: self.submitted == self.allowed and len(self._ids("status = 'pending'")) < 2000, 120)
        effects = self.ledger.stat().st_size if self.ledger.exists() else 0
        self.allowed = allowed
        until(lambda: self.ledger.exists() and self.ledger.stat().st_size > effects, 120, "agents to be at work")

    def _submit(self):
        with (
            Client(self.servers[0].url, self.servers[0].token) as one,
            Client(self.servers[-1].url, self.servers[0].token) as two,
        ):
            while not self.stopping.wait(0.02):
                numbers = range(self.submitted, min(self.allowed, self.submitted + 50))
                with suppress(Unavailable):
                    results = (two if self.submitted % 100 else one).submit_many(map(_task, numbers))
                    self.evidence.acks += [Ack(each.id, "Submitted") for each in results if each.ok]
                    self.submitted += len(numbers) if all(each.ok for each in results) else 0

    def _observe(self):
        """Reads the newest tasks through each server in turn, as one reader."""
        while not self.stopping.wait(0.1):
            for server in self.servers:
                with suppress(Unavailable), Client(server.url, server.token, timeout=1) as client:
                    for task in client.list_tasks(limit=20).items:
                        times = (task.created_at, task.started_at, task.finished_at)
                        self.evidence.sightings.append(Sighting("observer", task.id, task.version, task.status, times))

    def _note_the_end(self):
        client = self.servers[0].client
        for agent in self.agents:
            agent.terminate(), agent.wait()
        self.evidence.reasons = {each: [r.code for r in client.why(each).reasons] for each in self._ids("1 = 1")}
        with suppress(AssertionError):  # If the alert never comes, the checker says so.
            until(
                lambda: (
                    not self.evidence.reasons or any(each.reason == "needs_decision" for each in client.alerts().items)
                )
            )
        self.evidence.alerted = {each.reason for each in client.alerts().items}

    def _agent(self, index):
        script, server = Path(__file__).with_name("ledger_agent.py"), self.servers[index % len(self.servers)]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return subprocess.Popen([sys.executable, "-P", script, self.ledger], env=server.environment, **quiet)

    def _ids(self, condition):
        final = "status IN ('succeeded', 'failed', 'cancelled', 'reaped')"
        return [each for (each,) in self._sql(f"SELECT id FROM onward_tasks WHERE NOT {final} AND {condition}")]

    def _position(self):
        return self._sql("SELECT position FROM onward_head")

    def _sql(self, statement):
        def rows():
            with suppress(*DatabaseError):
                return [sql(self.url, statement)]

        return until(rows, what=statement)[0]


def _task(number):
    fields = {"id": f"t{number}", "kind": "job", "payload": number, "idempotent": number % 2 == 0}
    return fields | {
        "queue": "narrow" if number % 25 == 0 else "default",
        "retry": {"backoff": 0.1, "max_attempts": 20},
    }

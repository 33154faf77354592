"""Real servers and agents under load, and the real faults that are done to them. All of it is on loopback."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from random import Random

import httpx
import psutil

from onward.client import Client, Refused, Unavailable

from . import mix
from .console_operator import ConsoleOperator
from .effect_checker import Entry, StepEntry
from .history_checker import Ack, Evidence, Sighting, abandon, check, whole_log
from .mcp_caller import McpCaller
from .real_application import RealApplication
from .real_django import RealDjango
from .real_tenants import RealTenants
from .servers import ONWARD
from .soak import sized
from .sql import DatabaseError, sql
from .waiting import until

LEASE = 2
TIMING = {"retry": {"backoff": 0.1, "max_backoff": 1, "max_attempts": 8, "deadline": 30}, "verify_delay": 0.1}
AT_WORK = "(status IN ('claimed', 'running') OR lane IN (SELECT id FROM onward_lanes WHERE gate = ''))"
BEHIND_OTHERS = {"dependency_pending", "awaiting_children"}
EXPIRING = "SELECT id FROM onward_lanes WHERE gate = 'dependency_failed' AND routing LIKE '%expire_after%'"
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


def retaining(folder):
    """The options of its servers."""
    return {"lease": LEASE, "options": ["--retain", "5s", "--archive", str(folder / "archive")]}


class Chaos:
    """`url` reaches the database directly. With a `cluster`, it is that PostgreSQL."""

    AGENTS = 2
    """Those with the admin's token. One more has a token with a scope."""

    def __init__(self, servers, url, folder, cluster=None, seed=0):
        self.servers, self.url, self.cluster, self.random = servers, url, cluster, Random(seed)
        self.ledger, self.evidence, self.faults = folder / "ledger", Evidence(), Counter()
        self.agents, self.allowed, self.submitted = [], 0, 0
        self.stopping, self.operating, self.folder = threading.Event(), True, folder
        self.application, self.console = RealApplication(self, TIMING), ConsoleOperator(self)
        self.django = RealDjango(self)
        self.guests = [RealTenants(self, TIMING), self.application, self.console, McpCaller(self), self.django]
        """Those with a token of their own, which a restore loses. Each can `connect`, `act` and `close`, and
        `is_done` once it has done enough to count."""
        works = [self._submit, self._observe, self._operate, *map(self._as_guest, self.guests)]
        self.turns = {work: threading.Lock() for work in works}
        """Each lock is held through one turn of its work."""
        (folder / "target").mkdir()

    def run(self, tasks, faults):
        """Does the faults in turn, with the tasks spread among them. Returns the broken promises."""
        client = self.servers[0].client
        for name, settings in mix.QUEUES.items():
            client.set_queue(name, **settings)
            for group, limits in mix.GROUPS.get(name, {}).items():
                client.set_queue(name, group=group, **limits)
        client.set_breaker("post", True, probe_interval=0.2)
        self.evidence.asked[mix.SCHEDULE] = mix.work(self.random, TIMING)
        client.set_schedule(mix.SCHEDULE, "*/3 * * * * *", self.evidence.asked[mix.SCHEDULE], overlap="allow")
        with ExitStack() as stack:
            self._make_the_agents_token()
            self.agents += (self.start_agent(index) for index in range(self.AGENTS + 1))
            stack.callback(lambda: [(each.kill(), each.wait()) for each in self.agents])
            for guest in self.guests:
                stack.callback(guest.close)
                guest.connect(client)
            for number, (work, turn) in enumerate(self.turns.items()):
                (thread := threading.Thread(target=self._take_turns, args=(work, turn, Random(number)))).start()
                stack.callback(thread.join)
            stack.callback(self.stopping.set)
            for number, fault in enumerate(faults, 1):
                self._under_load(tasks * number // len(faults))
                fault(self)
                self.faults[fault.__name__] += 1
            until(lambda: self.submitted == tasks, 300, "the last submissions")
            self._until_fewer_than(50, f"({AT_WORK} OR held_by IS NOT NULL)")
            # The operator gets few turns while the database is down, and chance alone may leave out a kind of order.
            until(self._has_each_kind_of_order, 120, "the operator to give each kind of order")
            for guest in self.guests:
                until(guest.is_done, 120)
            with self._between_turns():
                self.operating = False
            until(self.application.has_delivered_all, 120)
            until(self.django.has_delivered_all, 120)
            client.remove_schedule(mix.SCHEDULE)
            self._until_fewer_than(1, AT_WORK)
            self._note_the_end()
            self.evidence.broken += self.application.wrong_messages()
        self.read_ledger()
        return check(self.url, self.evidence)

    def read_ledger(self):
        self.evidence.ledger = [_entry(*line.split()) for line in self.ledger.read_text().splitlines()]

    def kill_a_server(self):
        server = self.random.choice(self.servers)
        server.kill()
        server.start()

    def kill_an_agent(self):
        index = self.random.randrange(len(self.agents))
        self.agents[index].kill(), self.agents[index].wait()
        self.agents[index] = self.start_agent(index)

    def kill_a_relay(self):
        """A few times, so that some kill comes between a row's submission and its deletion."""
        for _ in range(3):
            with suppress(AssertionError):  # The rows may all have gone.
                until(lambda: not self.application.has_delivered_all(), 0.5)
            self.application.kill_a_relay(self.random)
        self.django.kill_its_agent()

    def kill_workers(self):
        """Each of an agent's workers, and one of the processes that start and watch them."""

        def family():
            # Workers outlive their fork server, and are then no longer the agent's descendants.
            with suppress(psutil.Error):
                found = psutil.process_iter(["cmdline"])
                forked = [each for each in found if "fork_server" in " ".join(each.info["cmdline"] or ())]
                ours = [each for each in forked if each.environ().get("LEDGER") == str(self.ledger)]
                # Django's agent is slow to start, and an agent exits if its first worker dies while it loads.
                return [each for each in ours if "SITE" not in each.environ()]

        for _ in range(3):
            processes = until(lambda: (found := family()) and len(found) >= 2 and found, what="a worker")
            with suppress(psutil.NoSuchProcess):
                for process in {*(each for each in processes if not each.children()), self.random.choice(processes)}:
                    process.kill()
            if self.submitted == self.allowed and not self._ids(AT_WORK):
                break
        assert self.agents[0].poll() is None

    def outage_longer_than_the_lease(self):
        for server in self.servers:
            server.kill()
        time.sleep(LEASE * 1.25)  # The outage itself.
        for server in self.servers:
            server.start()

    def failing_writes(self):
        add, remove = FAILING_WRITES["postgres" if self.cluster else "sqlite"]
        self.sql(add)
        time.sleep(0.3)  # The fault itself.
        self.sql(remove)

    def target_is_down(self):
        (marker := self.folder / "target" / "is down").touch()
        time.sleep(1)  # The outage itself.
        marker.unlink()

    def restore_a_backup(self):
        """Work goes on after the backup, and the restore loses all record of it."""
        server, backup = self.servers[0], self.folder / "backup.jsonl"
        assert server.onward("export", backup, "--database", self.url).returncode == 0
        with backup.open() as lines:
            position = json.loads(next(lines))["events"]
        until(lambda: self.submitted == self.allowed and self.position() > position, 120, "work after a backup")
        with self._between_turns():
            for guest in self.guests:
                guest.close()
            self.agents[-1].kill(), self.agents[-1].wait()  # Its token will be lost.
            for each in self.servers:
                each.kill()
            abandon(self.url, self.evidence, position)
            if self.cluster:
                self.sql("DROP SCHEMA public CASCADE"), self.sql("CREATE SCHEMA public")
            for file in [] if self.cluster else Path(path := self.url.removeprefix("sqlite:///")).parent.glob("*.db*"):
                assert str(file).startswith(path)
                file.unlink()
            restored = server.onward("restore", backup, "--database", self.url, "--archive", self.folder / "archive")
            assert restored.returncode == 0
            for each in self.servers:
                each.start()
            server.client.resume_schedule(mix.SCHEDULE)
            self._make_the_agents_token()
            self.agents[-1] = self.start_agent(self.AGENTS)
            for guest in self.guests:
                guest.connect(server.client)

    def restart_the_database(self):
        self.cluster.stop()
        self.cluster.start()

    def freeze_the_lock_holder(self):
        """The other server must end the frozen one's session, and go on."""
        frozen = self.random.choice(self.servers).process
        holders = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND granted"

        def freeze_it_holding():
            frozen.send_signal(signal.SIGSTOP)
            before, position = self.sql(holders), self.position()
            time.sleep(0.15 if before else 0)
            if before and (self.sql(holders), self.position()) == (before, position):
                return before
            frozen.send_signal(signal.SIGCONT)
            return None

        try:
            holder = until(freeze_it_holding, 120)
            until(lambda: self.sql(holders) != holder, what="the frozen holder to be evicted")
        finally:
            frozen.send_signal(signal.SIGCONT)

    def archive_is_away(self):
        until(lambda: self.sql("SELECT 1 FROM onward_gaps LIMIT 1"), 120, "the first slice")
        away = (self.folder / "archive").rename(self.folder / "away")
        time.sleep(1)  # The outage itself.
        away.rename(self.folder / "archive")

    def _has_each_kind_of_order(self):
        with suppress(*DatabaseError):
            return {row[3] for row in whole_log(self.url)} >= {"Reviewed", "Resolved", "Released"}

    def _until_fewer_than(self, few, condition):
        """A slow machine may take as long as it needs, but the backlog must keep shrinking."""
        while (left := len(self._ids(condition))) >= few:
            until(lambda left=left: len(self._ids(condition)) < left, 300, f"a backlog of {left} to shrink")

    def _under_load(self, allowed):
        """Lets more tasks in, and returns once agents are at work on them."""
        until(lambda: self.submitted == self.allowed and len(self._ids(AT_WORK)) < 2000, 120)
        effects = self.ledger.stat().st_size if self.ledger.exists() else 0
        self.allowed = allowed
        until(lambda: self.ledger.exists() and self.ledger.stat().st_size > effects, 120, "agents to be at work")

    @contextmanager
    def _between_turns(self):
        with ExitStack() as stack:
            for turn in self.turns.values():
                stack.enter_context(turn)
            yield

    def _as_guest(self, guest):
        return lambda _, random, __: self.operating and guest.act(random)

    def _take_turns(self, work, turn, random):
        with ExitStack() as stack:
            clients = [
                stack.enter_context(Client(each.url, each.token, timeout=5, retry_for=0)) for each in self.servers
            ]
            memory = []
            while not self.stopping.wait(0.03):
                with turn, suppress(Unavailable, httpx.TransportError):
                    work(random.choice(clients), random, memory)

    def _submit(self, client, random, unanswered):
        numbers = range(self.submitted, min(self.allowed, self.submitted + 50))
        unanswered += [] if unanswered else [mix.submission(random, number, TIMING) for number in numbers]
        self.evidence.asked |= {each["id"]: each for each in unanswered}
        results = client.submit_many(unanswered)
        self.evidence.acks += [Ack(each.id, "Submitted") for each in results if each.ok]
        if all(each.status < 500 for each in results):  # One that names a task which a restore has lost gets 422.
            self.submitted += len(unanswered)
            unanswered.clear()

    def _observe(self, client, random, _):
        """Reads the newest tasks through either server, as one reader."""
        for task in client.list_tasks(limit=10).items if random.random() < 0.3 else ():
            times = (task.created_at, task.started_at, task.finished_at)
            self.evidence.sightings.append(Sighting("observer", task.id, task.version, task.status, times))

    def _operate(self, client, random, orders):
        if not self.operating:
            return
        sent = [random.choice(orders[-30:])] if orders else []  # A repeat, which may be stale by now.
        for condition, chance in mix.ATTENTION:
            found = (
                self.sql(f"{mix.TASKS_WHERE} {condition} ORDER BY random() LIMIT 5") if random.random() < chance else ()
            )
            for (task_id,) in found:
                with suppress(Refused):  # It may have gone to an archive that is away.
                    orders.append((task_id, order := mix.order(random, task := client.get(task_id).model_dump())))
                    if not (random.random() < 0.1 and self.console.give(random, task, order)):
                        sent.append(orders[-1])
        for task_id, order in sent:
            self.evidence.note_order(task_id, order)
            if key := order.get("key"):
                with suppress(Refused):
                    client.signal(task_id, "go", key, key=key)
                    self.evidence.acks.append(Ack(task_id, "Signalled", key))
            else:
                client.act(ids=[task_id], **order)
        # A restore can hold thousands of tasks, and nobody releases so many one by one.
        if crowd := self._ids("held_by IS NOT NULL")[sized(100, 300) :][:300]:
            client.act(ids=crowd, action="release")

    def _note_the_end(self):
        client = self.servers[0].client

        def is_explained():
            """A task that expires, or that an agent's last report frees, changes what waits."""
            waiting = self._ids("1 = 1")
            self.evidence.reasons = {each: [r.code for r in client.why(each).reasons] for each in waiting}
            self.evidence.alerted = {each.reason for each in client.alerts().items}
            decisive = {each[0] for each in self.evidence.reasons.values() if each and BEHIND_OTHERS.isdisjoint(each)}
            return decisive <= self.evidence.alerted and not self._ids(AT_WORK) and waiting == self._ids("1 = 1")

        until(lambda: not self._ids(f"({AT_WORK} OR lane IN ({EXPIRING}))"), 120, "the last tasks to expire")
        with suppress(AssertionError):  # If an alert never comes, the checker says so.
            until(is_explained, 120)
        for agent in self.agents:
            agent.terminate(), agent.wait()

    def _make_the_agents_token(self):
        """The agent names its kinds and no queues, so only the server keeps it within this scope."""
        scope = mix.AGENT_TOKENS["some_queues"]
        self.agents_token = self.servers[0].client.create_token("some_queues", "agent", **scope).token

    def agent_environment(self, server):
        places = {"PYTHONPATH": Path(__file__).parents[1], "LEDGER": self.ledger, "TARGET": self.folder / "target"}
        return server.environment | {name: os.fspath(path) for name, path in places.items()}

    def start_agent(self, index):
        script, server = Path(__file__).with_name("ledger_agent.py"), self.servers[index % len(self.servers)]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        # Every second agent runs its handlers in its own process, and the others in workers.
        command = [sys.executable, "-P", script] if index % 2 else [*ONWARD, "agent", "support.ledger_agent:agent"]
        token = {"ONWARD_TOKEN": self.agents_token} if index == self.AGENTS else {}
        return subprocess.Popen(command, env=self.agent_environment(server) | token, **quiet)

    def _ids(self, condition):
        final = "status IN ('succeeded', 'failed', 'cancelled', 'reaped')"
        return [each for (each,) in self.sql(f"SELECT id FROM onward_tasks WHERE NOT {final} AND {condition}")]

    def position(self):
        return self.sql("SELECT position FROM onward_head")[0][0]

    def sql(self, statement):
        def rows():
            with suppress(*DatabaseError):
                return [sql(self.url, statement)]

        return until(rows, 120, statement)[0]


def _entry(what, task, attempt, *facts):
    if what.startswith("step-"):
        return StepEntry(what.removeprefix("step-"), task, attempt, *facts[:2], int(facts[2]))
    key, idempotent, read_back = facts
    return Entry(what, task, attempt, key, {"True": True, "False": False}.get(idempotent), read_back == "True")

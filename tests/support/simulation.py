"""The real engine on a real database, under a fake clock and a network that a seed controls."""

import io
import json
import re
from collections import Counter
from contextlib import contextmanager
from functools import partial
from random import Random
from tempfile import TemporaryDirectory

from onward.api import actions
from onward.api import replies as api_replies
from onward.domain.errors import Refusal
from onward.domain.schedules import schedule
from onward.domain.task.events import FINAL
from onward.engine.application import Dispatcher
from onward.engine.commands.schedules import change_schedule, fire, run_schedule, set_schedule
from onward.engine.commands.settings import set_breaker
from onward.engine.commands.tasks import Import, Submit
from onward.engine.commands.workflows import SendSignal
from onward.engine.dispatch import dependents
from onward.engine.maintenance import restore
from onward.engine.maintenance.jobs import reap_leases
from onward.engine.maintenance.purge import OfSchedule, purge_all
from onward.engine.queries import tasks
from onward.engine.writer.committer import Committer, Progress
from onward.protocol.imports import ImportedTask
from onward.protocol.operations import BulkAction
from onward.protocol.submissions import Submission, spec_fields
from onward.store import export as store_export
from onward.store import log
from onward.store.database import DatabaseUnavailable

from . import mix
from .history_checker import EVERY_TASK, Ack, Evidence, Sighting, abandon, check, contents_of, unnamed_copies
from .simulated_agent import Agent
from .simulated_application import Application
from .simulated_target import Target
from .simulated_tenants import send_as_tenant
from .simulated_tokens import AgentTokens
from .sql import sql
from .tenants import Tenants
from .workbench import ADMIN, Workbench

TIMING = {"retry": {"backoff": 0.5, "max_backoff": 2, "deadline": 20}, "timeout": 5, "verify_delay": 1.5}
AT_WORK = "status IN ('claimed', 'running') OR lane IN (SELECT id FROM onward_lanes WHERE gate = '' AND label = '')"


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


class World:
    def __init__(self, new_url, seed):
        """`new_url` makes an empty database: the first, and one for each restore."""
        self.random, self.evidence, self.faults, self.new_url = Random(seed), Evidence(), Counter(), new_url
        # With a small budget and crowd, ordinary work is cut into slices, and lanes are parked.
        self.limits = {"budget": (30, 100, 1200)[seed % 3], "crowd": (1, 50)[seed % 2]}
        self._open(Workbench(new_url(), seed=seed, **self.limits))
        self.target, self.handlers = Target(self.bench.clock, self.random), dict(mix.HANDLERS)
        # Each deployment changes what one kind declares, and is never undone.
        self.deployments = [("safe", {}), ("plain", {"idempotent": True}), ("script", {"verify": True})]
        self.random.shuffle(self.deployments)
        self.task_ids, self.orders, self.stormy, self.refills, self.backup = [], [], True, 0, None
        self.imports, self.tokens = [], AgentTokens(self, seed)
        callers = [ADMIN, ADMIN, *map(self.tokens.issue, mix.AGENT_TOKENS)]
        self.agents = [Agent(f"agent-{number}", self, caller) for number, caller in enumerate(callers)]
        for name, settings in mix.QUEUES.items():
            self.bench.configure(name, **settings)
            for group, limits in mix.GROUPS.get(name, {}).items():
                self.bench.configure(name, group, **limits)
        self.bench.configure(None, concurrency=12)
        self.bench.run(set_breaker("post", True, 1, None, "ann"))
        task = self.evidence.asked[mix.SCHEDULE] = mix.work(self.random, TIMING)
        self.definition = schedule.Definition(cron="* * * * *", timezone="UTC", task=task, overlap="allow")
        # Purges draw their own numbers, so they do not change what else a seed does.
        self.eraser = Random(f"purges {seed}")
        self._set_schedule()
        self._folder = TemporaryDirectory()
        self.archive, self.retain = f"{self._folder.name}/archive", (2, 20, 8, 100_000)[seed % 4]
        self.archivist = Random(f"archive {seed}")
        self.application = Application(self, self._folder.name, seed)
        self.tenants = Tenants(
            self.evidence, Random(f"tenants {seed}"), TIMING, lambda query: sql(self.bench.url, query)
        )

    def run(self, steps):
        """A storm, then calm until all has settled. Returns the broken promises."""
        try:
            for _ in range(steps):
                self._people()
                self._mishaps()
                self._purges()
                self._archiving()
                self._step()
            self.stormy = self.target.is_down = False
            for step in range(10 * steps):  # After that, the checker will name what is stuck.
                self._step()
                if step % 5 == 0:
                    self._maintain()
                    if not self.in_flight and not self._unfinished(AT_WORK):
                        break
            self.bench.clock.advance(60)
            self.bench.watch(), self._maintain()  # What expires now may free others.
            while self._unfinished(AT_WORK) and (steps := steps - 1) > 0:
                self._step(), self._maintain()
            self.bench.clock.advance(2)
            self.evidence.alerted = {finding.reason for finding in self.bench.watch()}
            self.evidence.reasons = {each: self.bench.codes(each) for each in self._unfinished("1 = 1")}
            self._purge_again()
            broken = check(self.bench.url, self.evidence) + (
                [] if self.bench.verify(self.archive).ok else ["view: verify fails"]
            )
            return broken + self.application.broken_promises()
        finally:
            self.bench.close(), self.application.relay.table.close(), self._folder.cleanup()

    def send(self, command, on_reply):
        self.send_together([command], lambda replies: on_reply(*replies))

    def send_together(self, commands, on_replies, token=None):
        if not self._happens("lost request", 0.05):
            copies = 2 if self._happens("repeated request", 0.03) else 1
            self.in_flight += [(commands, on_replies, Progress(commands), False, token) for _ in range(copies)]

    def acknowledge(self, task, event, attempt_id=None):
        self.evidence.acks.append(Ack(task.id, event, attempt_id))
        times = (task.created_at, task.started_at, task.finished_at)
        if not self.took_turns:  # Such a reply shows a task as it was some commits ago.
            self.evidence.sightings.append(Sighting("anyone", task.id, task.version, task.status, times))

    def _step(self):
        self.bench.clock.advance(self.random.uniform(0.1, 0.6))
        self.send(reap_leases(), lambda _: None)
        self._renew_tokens()
        for each in (*self.agents, self.application):
            each.act()
        self.random.shuffle(self.in_flight)
        late = self.random.randint(0, len(self.in_flight) // 3) if self.stormy else 0
        self.in_flight, arriving = self.in_flight[:late], self.in_flight[late:]
        arriving = [each for each in arriving if self.tokens.admits(each[4], is_under_way=each[3])]
        half = self.random.randint(0, len(arriving))
        for server, requests in zip(self.servers, (arriving[:half], arriving[half:]), strict=True):
            self.commit(server, requests, self.in_flight)

    def _renew_tokens(self):
        for index, agent in enumerate(self.agents):
            if self.tokens.is_due_for_renewal(name := agent.caller.name):
                self.faults["token expired at work"] += bool(agent.held) and self.tokens.has_expired(name)
                self.agents[index] = agent.restarted(self.tokens.issue(name.partition("-")[0]))

    def commit(self, server, requests, unfinished):
        self.database.failing = next(
            (when for when in ("before", "after") if self._happens(f"failure {when} a commit", 0.04)), None
        )
        requests = sorted(requests, key=lambda each: each[0][-1].reads_tables)  # The order in which they end.
        results = iter(
            server.commit([command for _, _, progress, *_ in requests for command in progress.todo.values()])
        )
        for commands, on_replies, progress, self.took_turns, token in requests:
            progress.note(results)
            replies = progress.results
            if progress.todo:
                self.faults["unfinished request"] += 1
                unfinished.append((commands, on_replies, progress, True, token))
                continue
            for each in replies:
                if isinstance(each, Exception) and not isinstance(each, Refusal | DatabaseUnavailable):
                    raise each
            if not any(isinstance(each, DatabaseUnavailable) for each in replies) and not self._happens(
                "lost reply", 0.05
            ):
                on_replies(replies)

    def _people(self):
        random = self.random
        if random.random() < 0.5:
            asked = mix.submission(random, len(self.task_ids), TIMING)
            asked |= {"labels": ["gpu"]} if len(self.task_ids) % 29 == 1 else {}
            self.task_ids.append(asked["id"])
            self.evidence.asked[asked["id"]] = asked
            if len(self.task_ids) % 3:
                self.send(Submit(asked["id"], spec_fields(Submission(**asked)), "ann"), self._answered("Submitted"))
            else:
                self.application.submit(asked)
        if random.random() < 0.05:
            self.imports += mix.imported(random, len(self.evidence.asked))
            self.evidence.asked[self.imports[-1]["id"]] = self.imports[-1]
        if self.imports and random.random() < 0.2:
            record = {**spec_fields(task := ImportedTask(**self.imports.pop(0))), "source": "old"}
            self.send(Import(task.id, record, "ann"), lambda _: None)
        for condition, chance in mix.ATTENTION:
            found = (
                sql(self.bench.url, f"{mix.TASKS_WHERE} {condition} ORDER BY id") if random.random() < chance else ()
            )
            if found:
                (task_id,) = random.choice(found)
                seen = api_replies.task(self.bench.read(tasks.show_task, self.bench.settings, task_id))
                self.orders.append((task_id, mix.order(random, seen)))
                self._order(*self.orders[-1])
        if random.random() < 0.6:
            self.tenants.act(partial(send_as_tenant, self))
        if self.orders and self._happens("repeated or stale decision", 0.4):
            self._order(*random.choice(self.orders[-15:]))
        if random.random() < 0.03:
            self.send(run_schedule(mix.SCHEDULE, None, "ann"), lambda _: None)
        if random.random() < 0.1:
            self.send(fire(mix.SCHEDULE), lambda _: None)
            self._maintain()

    def _set_schedule(self):
        payload = json.dumps(mix.payload(self.eraser.random()))
        definition = self.definition.model_copy(update={"payload": payload})
        self.bench.run(set_schedule(mix.SCHEDULE, definition, None, None, "ann"))

    def _purges(self):
        """From another process, as the command does."""
        if self.eraser.random() < 0.01:
            self._set_schedule()
            purge_all(self.bench.database, OfSchedule(mix.SCHEDULE), None, "ann", preview=False)
        ended = f"SELECT id FROM {EVERY_TASK} WHERE finished_at IS NOT NULL AND id NOT LIKE '%@%' ORDER BY id"
        if self.eraser.random() < 0.08 and (found := sql(self.bench.url, ended)):
            # Chance alone would seldom pick one of the few that were given a new payload.
            renewed = {_key(each) for each, order in self.orders if "changes" in order}
            rare = [each for each in found if _key(each[0]) in renewed] if self.eraser.random() < 0.3 else []
            (task_id,) = self.eraser.choice(rare or found)
            report = purge_all(self.bench.database, task_id, None, "ann", preview=False)
            self.faults["purge"] += 1
            for content in contents_of(self.bench.url, task_id):
                self.evidence.broken += unnamed_copies(self.bench.url, content, report.remaining)

    def _purge_again(self):
        """As `verify` asks, where a restore has lost a purge that had reached the archive."""
        for problem in self.bench.verify(self.archive).archive.problems:
            for task_id in re.findall(r"task/([^\s,]+)", problem) if "was restored" in problem else ():
                purge_all(self.bench.database, task_id, None, "ann", preview=False)

    def _archiving(self):
        """Two archivers, each of which stops between its slices and may lose a commit."""
        random = self.archivist
        archived = sql(self.bench.url, "SELECT id FROM onward_archived_tasks ORDER BY id")
        if (asked := archived and self.evidence.asked.get(random.choice(archived)[0])) and "status" not in asked:
            self.send(Submit(asked["id"], spec_fields(Submission(**asked)), "ann"), lambda _: None)
        if random.random() < 0.3:
            index = random.randrange(2)
            self.database.failing = random.choice([None] * 8 + ["before", "after"])
            options = {"database": self.database, "size": random.choice([1, 3, 50]), "patience": 5}
            self.passes[index] = self.passes[index] or self.bench.archiving(self.archive, self.retain, **options)
            try:
                self.faults["archived task"] += next(self.passes[index]).tasks
            except (StopIteration, DatabaseUnavailable):
                self.passes[index] = None

    def _order(self, task_id, order):
        self.evidence.note_order(task_id, order)
        if key := order.get("key"):
            ack, acks = Ack(task_id, "Signalled", key), self.evidence.acks
            signal = SendSignal(task_id, "go", json.dumps(key), key, ADMIN)
            return self.send(signal, lambda reply: isinstance(reply, Refusal) or acks.append(ack))
        command = actions.command(order["action"], task_id, BulkAction.of(ids=[task_id], **order), "ann")
        return self.send(command, self._answered("Cancelled") if order["action"] == "cancel" else lambda _: None)

    def _answered(self, event):
        return lambda reply: isinstance(reply, Refusal) or self.acknowledge(reply.shown.task, event)

    def _maintain(self):
        self.bench.watch()
        while self.bench.read(dependents.needs_sweep):
            self.bench.run(dependents.sweep())

    def _mishaps(self):
        index = self.random.randrange(len(self.agents))
        if self._happens("paused agent", 0.04):
            self.agents[index].paused_for = self.random.randint(3, 25)
        if self._happens("restarted agent", 0.02):
            self.agents[index] = self.agents[index].restarted()
        if self._happens("missing script", 0.03):
            self.agents[index].lacks = self.random.choice(mix.KINDS)
        if self.deployments and self._happens("deployment", 0.02):
            self.handlers.update([self.deployments.pop()])
            for agent in self.agents:
                agent.stop()
            self.agents = [agent.restarted() for agent in self.agents]
        if self._happens("restarted server", 0.03):
            self.servers[index % 2] = self._server()
        if self._happens("clock jump", 0.02):
            self.bench.clock.advance(self.random.choice([-20, -2, 30, 86400]))
            self.target.shows_at = dict.fromkeys(self.target.shows_at, 0)
        if self._happens("target down or back", 0.15 if self.target.is_down else 0.02):
            self.target.is_down = not self.target.is_down
        if self.backup and self._happens("restore", 0.05):
            self._restore(*self.backup)
        elif not self.backup and self.random.random() < 0.04:
            self.bench.read(store_export.write, export := io.BytesIO(), lambda _: None)
            self.backup = export.getvalue(), self.bench.read(log.read_head).position

    def _restore(self, export, position):
        abandon(self.bench.url, self.evidence, position)
        self.bench.close()
        self._open(Workbench(self.new_url(), self.bench.clock, self.random.random(), **self.limits))
        restore.restore(self.bench.database, io.BytesIO(export), "local/ann", archive=self.archive)
        self.bench.clock.advance(2)  # Or a tick by hand could take the id of one that was lost.
        self.bench.run(change_schedule(mix.SCHEDULE, schedule.resume, None, "ann"))
        self.backup = None
        self.application.subscribe()

    def _open(self, bench):
        self.bench, self.database, self.in_flight = bench, FlakyDatabase(bench.database), []
        self.servers, self.passes = [self._server(), self._server()], [None, None]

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


def _key(task_id):
    return re.sub(r"~\d+$", "", task_id)

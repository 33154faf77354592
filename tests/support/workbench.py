"""The real engine on a real database, driven one commit at a time by a clock that tests move."""

import json
from random import Random

from onward.domain.access import Caller
from onward.domain.dispatch.lanes import Offer
from onward.domain.dispatch.queues import LIMITS_STREAM, queue_stream
from onward.domain.retention import Cutoffs
from onward.domain.task import actions
from onward.domain.task.attempts import Finish
from onward.domain.task.events import Failure
from onward.domain.task.outcomes import classify
from onward.domain.task.policy import Declaration
from onward.engine import repository
from onward.engine.application import Dispatcher
from onward.engine.archive.archiver import Archiver
from onward.engine.archive.reading import UnpackedTasks, whereabouts
from onward.engine.archive.selection import retention_of_queues
from onward.engine.commands import attempts
from onward.engine.commands.attempts import Heartbeat
from onward.engine.commands.settings import Configure
from onward.engine.commands.tasks import Operate, Resubmit, Submit
from onward.engine.dispatch.claims import Claim, Refill
from onward.engine.maintenance import endings, scrubber
from onward.engine.maintenance.deliveries import settle_deliveries, take_deliveries
from onward.engine.maintenance.jobs import reap_leases
from onward.engine.maintenance.watchdog import carry_out, look, next_slice, wake_groups, wrongly_parked
from onward.engine.queries import audit, diagnosis
from onward.engine.queries.alerts import list_alerts
from onward.engine.settings import Settings
from onward.engine.setup import prepare
from onward.engine.writer.committer import Committer
from onward.projections.verify import verify
from onward.store.database import open_database
from onward.store.times import instant

ADMIN = Caller("admin", "admin")
START = 1_798_761_600_000_000  # Friday 2027-01-01, 00:00 UTC


class FakeClock:
    def __init__(self):
        self.now = START

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += int(seconds * 1_000_000)


def offer(agent="worker", **sets):
    return Offer(agent, **{name: frozenset(values) for name, values in sets.items()})


def exchange(*finished, limit=1, agent="worker"):
    ids = [task.attempts[-1].attempt_id for task in finished]
    reports = [
        attempts.Finish(task.id, each, ADMIN, Finish(each, "succeeded"))
        for task, each in zip(finished, ids, strict=True)
    ]
    return [*reports, Refill(agent, ids, Claim(offer(agent), limit, "admin") if limit else None)]


def send_messages(bench, webhook, answer):
    """All that is due, as the job would send it. Returns the messages that `answer` has taken."""
    taken = []
    while True:
        for news in (found := bench.read(endings.news)):
            bench.run(endings.queue_news(news))
        if not (due := bench.run(take_deliveries(webhook))):
            if found:
                continue
            return taken
        bench.clock.advance(0.000001)
        bench.run(settle_deliveries(due, results := [answer() for _ in due.deliveries]))
        taken += [
            json.loads(each.message) for each, result in zip(due.deliveries, results, strict=True) if not result.error
        ]


class Workbench:
    def __init__(self, url, clock=None, seed=0, **settings):
        self.url = url
        self.clock = clock or FakeClock()
        self.database = open_database(url, self.clock)
        prepare(self.database)
        self.settings = Settings(**{"lease": 3, "random": Random(seed), **settings})
        self.restart()

    def restart(self):
        """The server forgets all that it had in memory."""
        self.committer = Committer(Dispatcher(self.database), self.settings)
        return self.committer

    def close(self):
        self.database.close()

    def run(self, command):
        return self.committer.run(command)

    def read(self, query, *arguments, **options):
        with self.database.read() as db:
            return query(db, *arguments, **options)

    def task(self, task_id):
        return self.read(repository.load_task, task_id)

    def types(self, task_id):
        return [record.type for record, _ in self.read(audit.history, task_id, 0, 1000)[0]]

    def submit(self, task_id=None, kind="job", **fields):
        return self.run(Submit(task_id, {"kind": kind, **fields}, "admin")).shown.task

    def claim(self, agent="worker", limit=1, slots=None, declares=None, **sets):
        """`declares` is what the agent's code says of the kind job."""
        declared = {"job": Declaration(**declares)} if declares else {}
        sets |= {"verifies": ["job"]} if declares and declares.get("verify") else {}
        return self.run(Claim(offer(agent, **sets), limit, "admin", slots, declared=declared))

    def claimed_ids(self, *arguments, **options):
        return [task.id for task in self.claim(*arguments, **options)]

    def start(self, task):
        return self.run(attempts.Start(task.id, task.attempts[-1].attempt_id, ADMIN)).task

    def running(self, task_id, agent="worker", **fields):
        self.submit(task_id, **fields)
        return self.start_next(agent)

    def start_next(self, agent="worker", **sets):
        (task,) = self.claim(agent, **sets)
        return self.start(task)

    def finish(self, task, outcome="succeeded", **report):
        attempt_id = task.attempts[-1].attempt_id
        return self.run(attempts.Finish(task.id, attempt_id, ADMIN, Finish(attempt_id, outcome, **report))).task

    def fail(self, task, kind=None, read_back=None, **error):
        kind, cause = classify(kind, error.get("http_status"), error.get("type"), read_back)
        failure = Failure(kind=kind, cause=cause, **error)
        return self.finish(task, "failed", error=failure, message="It broke.", read_back=read_back)

    def heartbeat(self, *tasks, agent="worker", **options):
        return self.run(Heartbeat(agent, [task.attempts[-1].attempt_id for task in tasks], **options))

    def operate(self, task_id, rule, reason="test", **fields):
        return self.run(Operate(task_id, rule, "operator", None, {"reason": reason, **fields})).shown.task

    def amend(self, task_id, **changes):
        return self.operate(task_id, actions.amend, changes=changes)

    def release(self, task_id):
        return self.operate(task_id, actions.release)

    def resubmit(self, task_id, force=False, **changes):
        return self.run(Resubmit(task_id, None, changes, force, None, "operator")).shown.task

    def live(self, seconds, each_tick=lambda: None):
        """Let time pass with the server up."""
        step = 3 * self.settings.tick
        while seconds > 0:
            self.clock.advance(min(step, seconds))
            seconds -= step
            each_tick()
            while self.run(reap_leases()):
                pass

    def lose_leases(self):
        self.live(self.settings.lease + 0.1)

    def configure(self, queue="default", group=None, **changes):
        stream = queue_stream(queue) if queue else LIMITS_STREAM
        return self.run(Configure(stream, changes, "test", "operator", group=group)).rules

    def why(self, task_id, agent=None):
        """Each fix is given as its command."""
        reasons = self.read(diagnosis.why, self.settings, task_id, agent)[1]
        return [each._replace(fix=each.fix and str(each.fix)) for each in reasons]

    def codes(self, task_id, agent=None):
        return [reason.code for reason in self.why(task_id, agent)]

    def watch(self):
        """One round of the watchdog. Returns the open alerts' findings."""
        while parked := self.read(wrongly_parked, self.settings):
            self.run(wake_groups(parked))
        self.run(carry_out(work := self.read(look, self.settings)))
        while work.chores:
            self.run(carry_out(work := self.read(next_slice, self.settings, work.chores)))
        return [alert.finding for alert in self.read(list_alerts, self.settings)]

    def scrub(self):
        """One whole round of the scrubber."""
        while found := self.read(scrubber.look):
            self.run(scrubber.mend_slice(found))
            if found.next is None:
                break

    def verify(self, *archives, checkpoint=None):
        return self.read(verify, lambda _: None, list(map(str, archives)), checkpoint)

    def archiving(self, location, age=0, **options):
        """One pass, which goes on by a slice each time that it is asked."""
        self.clock.advance(0.01)
        cutoffs = Cutoffs.of_server(age, self.read(retention_of_queues), instant(self.clock.now))
        return Archiver(options.pop("database", self.database), str(location), "onward", **options).run(cutoffs)

    def archive(self, location, age=0, **options):
        """Returns how many tasks one pass has moved."""
        return sum(each.tasks for each in self.archiving(location, age, **options))

    def read_archived(self, task_id, query, *arguments):
        found = self.read(whereabouts, task_id)
        return UnpackedTasks(None).read(found, lambda db: query(db, *arguments), True)

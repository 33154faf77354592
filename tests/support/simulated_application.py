"""An application in the simulation. It submits through the real relay, and hears of endings through a webhook."""

import json
from contextlib import suppress
from random import Random

from onward.api.problems import refused_item
from onward.client import Unavailable
from onward.domain.alerts.endings import TaskSelection
from onward.domain.alerts.webhooks import RETRY, DeliveryResult
from onward.engine.commands.alerts import set_webhook
from onward.engine.commands.tasks import Submit
from onward.engine.writer.committer import Progress
from onward.protocol import wire
from onward.protocol.problems import ItemResult, Results
from onward.protocol.submissions import Submission, spec_fields
from onward.relay import Relay, open_table

from .history_checker import ENDED, Ack, wrong_messages
from .sql import sql
from .workbench import send_messages

ROWS = "SELECT task_id FROM onward_submissions"


class Application:
    def __init__(self, world, folder, seed):
        self.world, self.random = world, Random(f"application {seed}")
        self.relay = Relay(open_table(f"sqlite:///{folder}/application.db"), self)
        self.relay.prepare()
        self.subscribe()

    def subscribe(self):
        """A restored database has no webhooks."""
        bench = self.world.bench
        bench.run(set_webhook("app", "http://receiver.invalid/", "standard", None, (), "ann", TaskSelection()))
        self.heard, self.ended_before = set(), self._ended()

    def submit(self, asked):
        body = json.dumps({name: value for name, value in asked.items() if name != "id"})
        self.relay.table.run("INSERT INTO onward_submissions (task_id, body) VALUES (%s, %s)", asked["id"], body)

    def act(self):
        table = self.relay.table
        # The table's clock is the real one, so each row that may be tried again is made due.
        table.run("UPDATE onward_submissions SET problem = NULL, retry_at = NULL WHERE retry_at IS NOT NULL")
        before = set(table.run(ROWS))
        with suppress(Unavailable):
            self.relay.deliver()
        self.world.evidence.acks += [Ack(task_id, "Submitted", None) for (task_id,) in before - set(table.run(ROWS))]
        if self.random.random() < 0.1:
            self._hear()

    def send_once(self, call):
        """As the relay's client."""
        tasks = [Submission(**wire.decode(each.text)) for each in call.body["tasks"]]
        commands, replies = [Submit(each.id, spec_fields(each), "ann") for each in tasks], []
        progress = Progress(commands)
        while progress.todo:
            request = (commands, replies.extend, progress, True, None)
            self.world.commit(self.random.choice(self.world.servers), [request], [])
        if not replies:
            raise Unavailable("The reply was lost.")
        return Results(
            results=[
                refused_item(task.id, reply) if isinstance(reply, Exception) else ItemResult(id=task.id, status=200)
                for task, reply in zip(tasks, replies, strict=True)
            ]
        )

    def broken_promises(self):
        """It moves the clock, so call it last."""
        self.world.bench.clock.advance(1.5 * RETRY.max_backoff)
        self._hear()
        unexplained = self.relay.table.run(f"{ROWS} WHERE problem IS NULL")
        imported = {each for each in self._ended() if each[0].startswith("i")}  # They may have ended elsewhere.
        wrong = wrong_messages(self.heard, self._ended(), self.ended_before | imported)
        return [f"row: {each} has no reason" for each in unexplained] + wrong

    def _hear(self):
        def answer():
            return DeliveryResult("It is down." if self.world.stormy and self.random.random() < 0.1 else None)

        self.heard |= {(m["data"]["id"], m["data"]["status"]) for m in send_messages(self.world.bench, "app", answer)}

    def _ended(self):
        return set(sql(self.world.bench.url, ENDED))

"""An application in the real faults. It submits through a relay's process, and hears of endings through a webhook."""

import json
import sqlite3
from contextlib import ExitStack, closing, suppress

from . import mix
from .forking import Forked
from .history_checker import ENDED, Ack, wrong_messages
from .receivers import Receiver
from .sql import sql
from .waiting import until


class RealApplication:
    def __init__(self, chaos, timing):
        self.chaos, self.timing, self.stack = chaos, timing, ExitStack()
        self.path = chaos.folder / "application.sqlite"
        self.url = f"sqlite:///{self.path}"
        self.relays, self.rows, self.committed = [], 0, set()
        """`committed` holds the ids of the rows that were not yet seen to leave the table."""
        assert chaos.servers[0].onward("relay", self.url, "--once").returncode == 0

    def connect(self, admin):
        self.admin, self.token = admin, admin.create_token("shop", "submitter").token
        self.relays = [self._relay(index) for index in range(2)]
        self.receiver = self.stack.enter_context(Receiver())
        self._subscribe()
        self.ended_before = set(self.chaos.sql(ENDED))

    def act(self, random):
        """Some transactions are rolled back. A task from one of those would be one that nobody asked for."""
        if self.rows >= self.chaos.submitted // 12:
            return
        with closing(sqlite3.connect(self.path, timeout=30)) as connection:
            tasks = {}
            for _ in range(random.randint(1, 5)):
                self.rows += 1
                task = {"payload": mix.payload(f"row {self.rows}"), **mix.work(random, self.timing)}
                insert = "INSERT INTO onward_submissions (body) VALUES (?) RETURNING task_id"
                tasks[connection.execute(insert, [json.dumps(task)]).fetchall()[0][0]] = task
            if random.random() < 0.8:
                self.chaos.evidence.asked |= tasks
                connection.commit()
                self.committed |= tasks.keys()

    def kill_a_relay(self, random):
        index = random.randrange(len(self.relays))
        self.relays[index].kill(), self.relays[index].wait()
        self.relays[index] = self._relay(index)

    def is_done(self):
        return self.rows > 0

    def has_delivered_all(self):
        return not self._waiting()

    def close(self):
        """A row that has left the table counts as acknowledged."""
        for each in self.relays:
            each.kill(), each.wait()
        delivered = self.committed - self._waiting()
        self.chaos.evidence.acks += [Ack(each, "Submitted") for each in sorted(delivered)]
        self.committed -= delivered
        self.stack.close()

    def wrong_messages(self):
        """Call it once all has settled."""

        def wrong():
            heard = {(each.json["data"]["id"], each.json["data"]["status"]) for each in list(self.receiver.received)}
            return wrong_messages(heard, set(self.chaos.sql(ENDED)), self.ended_before)

        self._subscribe()  # That sends at once what waits for another try.
        with suppress(AssertionError):
            until(lambda: not wrong(), 120)
        return wrong()

    def _subscribe(self):
        self.admin.set_webhook("app", self.receiver.url, tasks={})

    def _waiting(self):
        return {each for (each,) in sql(self.url, "SELECT task_id FROM onward_submissions")}

    def _relay(self, index):
        server = self.chaos.servers[index % len(self.chaos.servers)]
        return Forked(["relay", self.url], server.environment | {"ONWARD_TOKEN": self.token})

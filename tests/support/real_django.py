"""A Django site in the real faults. One process enqueues, and `onward_agent` delivers the tasks and runs them."""

import json
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack

from . import mix
from .history_checker import Ack
from .sql import sql

MANAGE = (sys.executable, "-P", "-m", "django")
SERVE = "from support.django_site.tasks import serve; serve()"


class RealDjango:
    def __init__(self, chaos):
        self.chaos, self.stack, self.path = chaos, ExitStack(), chaos.folder / "site.sqlite"
        self.transactions, self.committed = Counter(), set()
        """`transactions` counts by whether they committed. `committed` is as in `RealApplication`."""

    def connect(self, admin):
        self.environment = self.chaos.agent_environment(self.chaos.servers[-1]) | {
            "DJANGO_SETTINGS_MODULE": "support.django_site.settings",
            "SITE": str(self.path),
            "SUBMITTER_TOKEN": admin.create_token("site", "submitter").token,
            "ONWARD_TOKEN": admin.create_token("site-agent", "agent").token,
        }
        if not self.path.exists():
            subprocess.run([*MANAGE, "migrate", "--verbosity", "0"], env=self.environment, check=True)
        command = [*MANAGE, "shell", "--verbosity", "0", "--command", SERVE]
        web = subprocess.Popen(command, env=self.environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.web, self.agent = self.stack.enter_context(web), self._agent()
        self.stack.callback(lambda: (self.agent.kill(), self.agent.wait()))

    def act(self, random):
        if self.transactions.total() <= self.chaos.submitted // 40 or not self.is_done():
            queues, undone = random.choices(list(mix.QUEUES), k=3), random.choice(["plain", "safe", None, None])
            self.transact(queues, undone, commits=random.random() < 0.75)

    def transact(self, queues, undone, commits):
        """A savepoint takes back the task that is `undone`. One that was taken back is one that nobody asked for."""
        print(json.dumps({"queues": queues, "undone": undone, "commits": commits}), file=self.web.stdin, flush=True)
        tasks = json.loads(self.web.stdout.readline())
        self.transactions[commits] += 1
        if commits:
            self.chaos.evidence.asked |= tasks
            self.committed |= tasks.keys()

    def kill_its_agent(self):
        """Its relay is in the same process."""
        assert self.agent.poll() is None
        self.agent.kill(), self.agent.wait()
        self.agent = self._agent()

    def is_done(self):
        return len(self.transactions) == 2

    def has_delivered_all(self):
        return not self._waiting()

    def close(self):
        """A row that has left the table counts as acknowledged."""
        self.stack.close()
        delivered = self.committed and self.committed - self._waiting()
        self.chaos.evidence.acks += [Ack(each, "Submitted") for each in sorted(delivered)]
        self.committed -= delivered

    def _waiting(self):
        return {each for (each,) in sql(f"sqlite:///{self.path}", "SELECT task_id FROM onward_submissions")}

    def _agent(self):
        command = [*MANAGE, "onward_agent", "--slots", "2"]
        return subprocess.Popen(command, env=self.environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

"""Carries the tenants' requests to real servers, each with its own token."""

from contextlib import ExitStack
from random import Random

from onward.client import Client, Refused

from . import mix
from .tenants import Tenants


class RealTenants:
    def __init__(self, chaos, timing):
        self.chaos, self.stack = chaos, ExitStack()
        self.tenants = Tenants(chaos.evidence, Random("tenants"), timing, chaos.sql)

    def connect(self, admin):
        self.clients = {}
        for name, fields in mix.TENANTS.items():
            token = admin.create_token(name, **fields).token
            clients = (Client(each.url, token, timeout=5, retry_for=0) for each in self.chaos.servers)
            self.clients[name] = list(map(self.stack.enter_context, clients))

    def act(self, random):
        def send(request, answered):
            try:
                answered(200, self._call(random.choice(self.clients[request.tenant]), request))
            except Refused as refusal:
                answered(refusal.status)

        if random.random() < 0.4:
            self.tenants.act(send, may_submit=self.tenants.submitted < self.chaos.submitted // 12)

    def is_done(self):
        return self.tenants.outcomes >= {("submit", True), ("list", True), ("cancel", False), ("get", False)}

    def close(self):
        self.stack.close()

    def _call(self, client, request):
        _, verb, task_id, body = request
        if verb == "list":
            return [each.id for each in client.list_tasks(limit=5).items]
        if verb == "feed":
            events = client.events(after=max(self.chaos.position() - 200, 0), limit=20, skip_archived=True).items
            return [each.stream.removeprefix("task/") for each in events]
        if verb == "submit":
            return client.submit(**body)
        if verb == "signal":
            return client.signal(task_id, "go", body, key=body)
        return getattr(client, verb)(task_id)

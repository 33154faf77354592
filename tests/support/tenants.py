"""What the tenants of both harnesses do with their scoped tokens. It imports nothing of Onward."""

from functools import partial
from typing import NamedTuple

from . import mix
from .history_checker import EVERY_TASK, Ack
from .scope_checker import Answer

LISTS = ["list", "feed"]
READS = ["get", "history", "why"]
EVENTS = {"submit": "Submitted", "cancel": "Cancelled", "signal": "Signalled"}


class Request(NamedTuple):
    tenant: str
    verb: str
    task: str | None = None
    body: dict | str | None = None
    """A submission, or a signal's key."""


class Tenants:
    def __init__(self, evidence, random, timing, sql):
        self.evidence, self.random, self.timing, self.sql = evidence, random, timing, sql
        self.submitted, self.outcomes = 0, set()
        """`outcomes` holds each verb that was tried, with whether it was accepted."""

    def act(self, send, may_submit=True):
        """`send` takes a request, and a function to call with the reply's status and the tasks that it shows."""
        if request := self._request(self.random.choice(list(mix.TENANTS)), may_submit):
            send(request, partial(self._answered, request))

    def _request(self, tenant, may_submit):
        random = self.random
        verb = random.choice([*LISTS, *READS, "cancel", "signal", "signal", "repeat", *["submit"] * 3 * may_submit])
        if verb in LISTS:
            return Request(tenant, verb)
        target = self._target(verb, mix.TENANTS[random.choice([tenant, *mix.TENANTS])]["id_prefix"])
        if verb == "submit":
            self.submitted += 1
            task = mix.tenant_submission(random, tenant, self.submitted, self.timing, target)
            self.evidence.asked[task["id"]] = task
            return Request(tenant, verb, task["id"], task)
        if verb == "repeat":  # The reply to a repeat shows the task.
            task = self.evidence.asked.get(target)
            return task and Request(tenant, "submit", target, task)
        return target and Request(tenant, verb, target, f"signal-{random.getrandbits(40)}")

    def _target(self, verb, prefix):
        """A task that may be the tenant's own, or another's."""
        waiting = "onward_tasks WHERE finished_at IS NULL AND"
        among = {"cancel": waiting, "signal": f"{waiting} kind = 'flow' AND"}.get(verb, f"{EVERY_TASK} WHERE")
        found = self.sql(f"SELECT id FROM {among} id LIKE '{prefix}%' AND id NOT LIKE '%@%' ORDER BY id")
        return self.random.choice(found)[0] if found else None

    def _answered(self, request, status, shown=()):
        tenant, verb, task_id, body = request
        self.evidence.answers += [Answer(tenant, verb, each, status) for each in ([task_id] if task_id else shown)]
        self.outcomes.add((verb, status < 300))
        if status < 300 and verb in EVENTS:
            self.evidence.acks.append(Ack(task_id, EVENTS[verb], body if verb == "signal" else None))

"""Carries a tenant's request to the simulation's engine, under its scope, as the API does."""

import json

from onward.api import actions
from onward.api.problems import problem_of
from onward.domain.access import Caller
from onward.domain.errors import Refusal
from onward.domain.scopes import Scope
from onward.engine.commands.tasks import submit_as
from onward.engine.commands.workflows import SendSignal
from onward.engine.queries import audit, tasks
from onward.engine.writer.unit_of_work import Access
from onward.projections.tasks import TaskFilter
from onward.protocol.operations import BulkAction
from onward.protocol.submissions import Submission, spec_fields
from onward.store import log

from . import mix
from .tenants import EVENTS


def send_as_tenant(world, request, answered):
    fields = dict(mix.TENANTS[request.tenant])
    caller = Caller(request.tenant, fields.pop("role"), scope=Scope(**fields))
    if request.verb in EVENTS:
        command = _command(caller, request)
        command.access = Access(caller.scope)
        world.send(command, lambda reply: answered(problem_of(reply).status if isinstance(reply, Refusal) else 200))
        return
    try:
        answered(200, world.bench.read(_read, world.bench.settings, caller.scope, request))
    except Refusal as refusal:
        answered(problem_of(refusal).status)


def _command(caller, request):
    _, verb, task_id, body = request
    if verb == "submit":
        return submit_as(caller, task_id, spec_fields(Submission(**body)))
    if verb == "signal":
        return SendSignal(task_id, "go", json.dumps(body), body, caller)
    order = BulkAction.of(action=verb, ids=[task_id])
    return actions.allowed(caller, verb, actions.command(verb, task_id, order, caller.name))


def _read(db, settings, scope, request):
    db.scope = scope
    if request.verb == "list":
        return [each.task.id for each in tasks.list_tasks(db, settings, TaskFilter(), None, None, 5)[0]]
    if request.verb == "feed":
        records, _ = audit.following(db, max(log.read_head(db).position - 50, 0), 50, True)
        return [each.stream.removeprefix("task/") for each in records]
    return tasks.check_visible(db, request.task)

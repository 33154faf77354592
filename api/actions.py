"""From an operator's request to its command, for one task or many."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..domain.task import actions, decisions
from ..domain.task.aggregate import Place
from ..engine.commands.actions import Amend, Operate, Release
from ..engine.commands.submissions import Resubmit
from ..engine.repository import Affected
from ..engine.writer.unit_of_work import Command
from ..protocol.operations import Action, BulkAction, Note
from ..protocol.problems import ItemResult
from ..protocol.submissions import Changes, spec_fields
from .auth import Context
from .bulk import Result
from .problems import refused_item

_PLAIN = {"cancel": actions.cancel, "hold": actions.hold}


def command(action: Action, task_id: str, body: Note, actor: str) -> Command[Affected]:
    given: dict[str, Any] = vars(body)
    version = given.get("expected_version") or given.get("expected_versions", {}).get(task_id)
    reason, redo, changes = body.reason, given.get("redo"), spec_fields(given.get("changes") or Changes())
    about = Place(*map(given.get, Place._fields))
    if action == "resubmit":
        return Resubmit(task_id, given.get("id"), changes, given["force"], reason, actor, version)
    if action == "amend":
        return Amend(task_id, changes, reason, actor, version)
    if action == "release":
        return Release(task_id, reason, actor, version)
    if action == "resolve":
        decide = partial(decisions.resolve, reason=reason, outcome=given["outcome"], redo=redo, about=about)
    elif action in ("approve", "reject"):
        decide = partial(decisions.review, reason=reason, approved=action == "approve", redo=redo, about=about)
    else:
        decide = partial(_PLAIN[action], reason=reason)
    return Operate(task_id, decide, actor, version)


def _one_of_many(body: BulkAction, task_id: str, actor: str) -> Command[Affected]:
    return command(body.action, task_id, body, actor)


async def act_on_many(
    context: Context, body: BulkAction, make: Callable[[BulkAction, str, str], Command[Affected]] = _one_of_many
) -> list[ItemResult]:
    outcomes = await context.engine.run_all([make(body, each, context.actor) for each in body.ids])
    return [
        refused_item(task_id, outcome) if isinstance(outcome, Exception) else ItemResult(**accepted(outcome))
        for task_id, outcome in zip(body.ids, outcomes, strict=True)
    ]


def accepted(outcome: Affected) -> Result:
    return {"id": outcome.shown.task.id, "status": 201 if outcome.is_new else 200}

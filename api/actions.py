"""From an operator's request to its command, for one task or many."""

from functools import partial
from typing import Any

from ..domain import operating, stages
from ..engine.command import Command
from ..engine.loading import Affected
from ..engine.operating import Amend, Operate
from ..engine.submitting import Resubmit
from ..protocol.operations import Action, BulkAction, Note
from ..protocol.problems import ItemResult
from ..protocol.submissions import Changes, spec_fields
from .auth import Context
from .bulk import Result
from .problems import refused_item

_PLAIN = {"cancel": operating.cancel, "hold": operating.hold, "release": operating.release}


def command(action: Action, task_id: str, body: Note, actor: str) -> Command[Affected]:
    given: dict[str, Any] = vars(body)
    version, reason = given.get("expected_version"), body.reason
    changes = spec_fields(given.get("changes") or Changes())
    if action == "resubmit":
        return Resubmit(task_id, given.get("id"), changes, given["force"], reason, actor, version)
    if action == "amend":
        return Amend(task_id, changes, reason, actor, version)
    if action == "resolve":
        decide = partial(operating.resolve, reason=reason, outcome=given["outcome"])
    elif action in ("approve", "reject"):
        decide = partial(stages.review, reason=reason, approved=action == "approve", redo=given.get("redo"))
    else:
        decide = partial(_PLAIN[action], reason=reason)
    return Operate(task_id, decide, actor, version)


async def act_on_many(context: Context, body: BulkAction) -> list[ItemResult]:
    outcomes = await context.engine.run_all([command(body.action, each, body, context.actor) for each in body.ids])
    return [
        refused_item(task_id, outcome) if isinstance(outcome, Exception) else ItemResult(**accepted(outcome))
        for task_id, outcome in zip(body.ids, outcomes, strict=True)
    ]


def accepted(outcome: Affected) -> Result:
    return {"id": outcome.shown.task.id, "status": 201 if outcome.is_new else 200}

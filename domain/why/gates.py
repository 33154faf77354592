"""The wording of the reasons that a task's own state gives: holds, doubts, approvals and dependencies."""

from ..task.events import FINAL, Imported
from ..task.messages import own_message
from ..task.stages import rounds_used
from ..text import listing
from .case import NAMED, Case, Wording, signed
from .fixes import Reason, command


def _damaged_record(case: Case) -> list[Reason]:
    task = case.task
    if task is None:
        message = "It was imported without routing fields that the tasks which ran all have."
        return [Reason("damaged_record", message, False, case.look("damaged_record"), {}, "imported")]
    known = task.submitted.damaged if isinstance(task.submitted, Imported) else {}
    values = {field.removesuffix("s"): known.get(field) or field.removesuffix("s").upper() for field in task.damaged}
    message = f"It was imported with no {listing(task.damaged, len(task.damaged))}, which the tasks that ran all have."
    fix = command("amend", task.id, **values)
    return [Reason("damaged_record", message, False, fix, {"fields": list(task.damaged)}, "imported")]


def _on_hold(case: Case) -> list[Reason]:
    words, evidence = signed(case.task and case.task.hold)
    if case.task and case.task.unchecked and case.task.hold and not case.task.hold.since:
        words = words.rstrip(".") + ". It was also restored from a backup, and may have run since; check that first."
    return [Reason("on_hold", f"It was put on hold{words}", False, case.command("release", "on_hold"), evidence)]


def _needs_decision(case: Case) -> list[Reason]:
    task = case.task
    if task is None:
        message = "An attempt may have had an effect and did not say, or the rounds of rework are used up."
        return [Reason("needs_decision", message, False, case.look("needs_decision"), {})]
    if task.impasse:
        message = f"{rounds_used(task)} Approve one more, or resolve it as succeeded or failed."
        return [
            Reason(
                "needs_decision",
                message,
                False,
                command("approve", task.id, stage=task.stage, round=task.round),
                vars(task.impasse),
            )
        ]
    message = f"{own_message(task)} Check whether it had its effect, then resolve it as succeeded, failed or retry."
    attempt = task.last_attempt
    evidence = {"attempt": attempt.number, "agent": attempt.agent, "key": task.effect.key} if attempt else {}
    if task.stage and task.effect.key:
        message += f" Its key is {task.effect.key}."
    about = {"attempt": len(task.attempts), "stage": task.stage}
    outcome, found = ("succeeded", "its") if task.effect.known == "happened" else ("retry", "no")
    fix = command("resolve", task.id, outcome=outcome, **about, reason=f"I checked, and it had {found} effect")
    return [Reason("needs_decision", message, False, fix, evidence)]


def _needs_approval(case: Case) -> list[Reason]:
    stage = case.task and case.task.run and case.task.run.name
    message = f"{f'Stage {stage}' if stage else 'Its stage'} is manual, so an operator must approve it or reject it."
    fix = case.command("approve", "needs_approval", stage=stage, round=case.task and case.task.round)
    return [Reason("needs_approval", message, False, fix, {"stage": stage})]


def _dependency_failed(case: Case) -> list[Reason]:
    task = case.task
    if task is None:
        return [Reason("dependency_failed", "A task that it waits for did not succeed.", False, None, {})]
    failed = {name: each for name, each in case.dependencies.items() if each.has_failed(task.plan.after_mode)}
    if not failed:
        return [Reason("dependency_failed", "The task that failed has just been resubmitted.", True, None, {})]
    named = [f"{each.id} ({each.status})" for each in failed.values()]
    message = f"It waits for {listing(named[:NAMED], len(named))}, which can no longer succeed. "
    after = tuple(filter(None, (failed[name].successor if name in failed else name for name in task.plan.after)))
    # Going on without it would skip the very check that failed, so that is never the fix on offer.
    to_resubmit = next((each.id for each in failed.values() if not each.successor), None)
    if to_resubmit:
        message += "Resubmit that, and this one will wait for the new task. Or cancel this one."
    else:
        message += "It was resubmitted before the upgrade to format 2, so amend after to name the new task."
    fix = command("resubmit", to_resubmit) if to_resubmit else command("amend", task.id, after=after)
    evidence = {"failed": [each.id for each in failed.values()][:20], "to_resubmit": to_resubmit, "after": list(after)}
    return [Reason("dependency_failed", message, False, fix, evidence)]


def _dependency_pending(case: Case) -> list[Reason]:
    task = case.task
    if task is None:
        return [Reason("dependency_pending", "It waits for other tasks to end.", True, None, {})]
    pending = [each for each in case.dependencies.values() if each.status not in FINAL]
    named = [f"{each.id} ({each.status or 'damaged'})" for each in pending]
    message = f"It waits for {listing(named[:NAMED], len(named)) or 'tasks that have just ended'}."
    evidence = {"pending": [each.id for each in pending[:20]]}
    if case.stuck_upstream:
        message += f" That will not end by itself: {case.stuck_upstream} needs a person."
        return [Reason("dependency_pending", message, False, command("why", case.stuck_upstream), evidence)]
    return [Reason("dependency_pending", message, True, command("amend", task.id, clear="after"), evidence)]


WORDING: Wording = {
    "damaged_record": _damaged_record,
    "on_hold": _on_hold,
    "needs_decision": _needs_decision,
    "needs_approval": _needs_approval,
    "dependency_failed": _dependency_failed,
    "dependency_pending": _dependency_pending,
}

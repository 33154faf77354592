"""One line on how a task stands, from its own history alone."""

from ..text import moment
from .aggregate import Task
from .events import CLAIMABLE


def own_message(task: Task) -> str:
    attempt = task.last_attempt
    if task.purged:
        return f"It ended as {task.status}, and its content was purged."
    if task.hold and task.status in CLAIMABLE:
        return f"On hold, by {task.hold.actor}."
    if task.blocked and task.status in CLAIMABLE:
        return (
            "Waiting for other tasks." if task.blocked == "dependency_pending" else "A task that it needs has failed."
        )
    if task.impasse or task.awaits_approval:
        return f"Waiting for a person, at stage {task.stage}."
    if task.status == "pending" and task.due_at > task.updated_at:
        return f"Waiting until {moment(task.due_at)}."
    if task.status == "pending":
        return f"Waiting for an agent to claim {f'stage {task.stage}' if task.runs else 'it'}."
    if attempt and task.status == "claimed":
        return f"Claimed by {attempt.agent}, which has not started it yet."
    if attempt and task.status == "running":
        return f"Running on {attempt.agent}."
    error = task.claimed_at_this_stage and attempt and attempt.report and attempt.report.message
    if error and task.status != "cancelled" and task.status != "succeeded":
        return f"{gist(error)} {task.note or ''}".strip()
    return task.note or "Succeeded."


def gist(text: str) -> str:
    """The first line, as a short sentence."""
    line = text.strip().partition("\n")[0].strip()
    return line[:200] + "…" if len(line) > 200 else line.rstrip(".:") + "."

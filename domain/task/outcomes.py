"""What each report or loss of an attempt makes known about its effect."""

from datetime import datetime

from msgspec.structs import replace

from .aggregate import Task
from .effects import Effect, cleared
from .error_kinds import NO_VERDICT
from .events import Failure, ReadBack


def after_success(task: Task, has_evidence: bool, at: datetime) -> Effect:
    # A write that a read-back has seen needs no more time to show.
    return replace(task.effect, known="happened", written_by=None if has_evidence and task.policy.verify else at)


def after_failure(task: Task, error: Failure | None, read_back: ReadBack | None, at: datetime) -> Effect:
    """`error` is None for a rejection."""
    before = task.effect_before
    # "Absent" says nothing of an attempt that may still write.
    absent = read_back == "absent" and task.policy.verify and before.known != "under_way"
    if task.if_absent or (error and error.effects == "none"):
        if (absent and task.if_absent != "in_doubt") or not before.may_have_happened:
            return cleared(task.effect)
        return replace(task.effect, known=before.known, idempotent=before.idempotent, written_by=before.written_by)
    return replace(task.effect, known="under_way" if before.known == "under_way" else "stopped", written_by=at)


def after_loss(task: Task, at: datetime) -> Effect:
    """A started attempt has ended with no report. One that only read back has changed nothing."""
    if task.if_absent:
        return after_failure(task, None, None, at)
    return replace(task.effect, written_by=at)


def given_up(effect: Effect, error: Failure | None) -> Effect:
    """No retry follows. The failure is believed only if it is the work's own verdict."""
    is_verdict = error is None or (error.kind != "transient" and error.type not in NO_VERDICT)
    return replace(effect, known="failed") if effect.known == "stopped" and is_verdict else effect

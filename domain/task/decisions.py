"""A person's word on a manual stage, a doubt or used-up rounds. It applies to what they saw, and only once."""

from typing import Literal

from ..errors import Conflict, Invalid
from ..event import Event, Stamp, following
from ..text import listing, near_miss
from .aggregate import Place, Task
from .events import Move, Resolved, Reviewed
from .stages import after_stage

_NOW = Place()


def review(
    task: Task, stamp: Stamp, reason: str | None, approved: bool, redo: str | None = None, about: Place = _NOW
) -> list[Event]:
    """On a manual stage, or on a task that has used its rounds."""
    manual = [stage.name for stage in task.plan.stages if stage.manual]
    if about.stage is None and len(manual) > 1:
        names = listing(manual, len(manual))
        raise Invalid(
            "stage", f"is required, since task {task.id} has the manual stages {names}; it is at {task.stage}"
        )
    is_waiting = bool(task.extra_round) or (task.awaits_approval and not task.blocked)
    stage = about.stage or (task.stage if is_waiting or not manual else manual[0])
    if _is_repeat(task, Place(stage, about.round or task.round), "approved" if approved else "rejected", redo):
        return []
    if not is_waiting:
        raise Conflict(f"Task {task.id} is not waiting for approval. `onward why` says what it waits for.")
    _check_place(task, about)
    if task.extra_round and redo is not None:
        raise Invalid("redo", f"task {task.id} has used its rounds; approve it to go back to {task.extra_round.name}")
    if task.extra_round:
        move = Move(status="pending", next_stage=task.extra_round) if approved else Move(status="failed")
    else:
        move = _asked_for(after_stage(task, "succeeded" if approved else "rejected", redo))
    return [Reviewed(**following(task, stamp), approved=approved, redo=redo, reason=reason, **vars(move))]


def resolve(
    task: Task,
    stamp: Stamp,
    reason: str | None,
    outcome: Literal["succeeded", "failed", "retry"],
    redo: str | None = None,
    about: Place = _NOW,
) -> list[Event]:
    """On a doubt, or on a task that has used its rounds. `failed` is final, unless `redo` asks for another round."""
    if redo is not None and outcome == "succeeded":
        raise Invalid("redo", "asks for another round, so it does not go with the outcome succeeded")
    if about.attempt is None:
        about = Place(about.stage or task.stage, about.round or task.round, len(task.attempts))
    if _is_repeat(task, about, outcome, redo):
        return []
    if task.status != "in_doubt" and not task.extra_round:
        raise Conflict(f"Task {task.id} is {task.status}. Only a task that is in_doubt can be resolved.")
    _check_place(task, about)
    if redo is not None:
        move = _asked_for(after_stage(task, "failed", redo))
    elif outcome == "retry":
        move = Move(status="pending", next_stage=task.extra_round) if task.extra_round else Move(status="retrying")
    else:
        move = Move(status="failed") if outcome == "failed" else after_stage(task, outcome)
    return [Resolved(**following(task, stamp), outcome=outcome, redo=redo, reason=reason, **vars(move))]


def _asked_for(move: Move) -> Move:
    """`max_rounds` does not limit a round that a person asks for."""
    return move.model_copy(update={"out_of_rounds": False})


def _is_repeat(task: Task, about: Place, verdict: str, redo: str | None) -> bool:
    """Raises if the same question was decided otherwise."""
    names = task.plan.stage_names
    if about.stage is not None and about.stage not in names:
        meant = near_miss(about.stage, names)
        raise Invalid(
            "stage", f"task {task.id} has no stage {about.stage}" + (f"; did you mean {meant}?" if meant else "")
        )
    for earlier in reversed(task.decisions):
        # A review names no attempt, so it cannot be about a doubt that came earlier in its stage.
        comparable = about.attempt is not None or earlier.verdict in ("approved", "rejected")
        if comparable and _fits(about, earlier.place):
            if (earlier.verdict, earlier.redo) == (verdict, redo):
                return True
            if task.status == "in_doubt" and _fits(about, task.place):
                return False  # A late report has opened the same question again.
            done = earlier.verdict + (f", back to {earlier.redo}" if earlier.redo else "")
            raise Conflict(f"{earlier.actor} has already decided {_words(about)} of task {task.id}: {done}.")
    return False


def _check_place(task: Task, about: Place) -> None:
    if not _fits(about, task.place):
        now = task.place if about.attempt is not None else task.place._replace(attempt=None)
        raise Conflict(
            f"This decision is about {_words(about)}, but task {task.id} now waits at {_words(now)}. "
            "Nothing was done. Look at it again, then decide."
        )


def _fits(about: Place, place: Place) -> bool:
    return all(given in (None, actual) for given, actual in zip(about, place, strict=True))


def _words(place: Place) -> str:
    shown = place._replace(round=None) if place.stage is None and place.attempt is not None else place
    return ", ".join(f"{name} {value}" for name, value in shown._asdict().items() if value is not None)

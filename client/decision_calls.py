"""Decisions. Each reads its task first to fix what it is about, so that trying again cannot decide something else."""

from ..protocol.operations import Rejection, Resolution, ResolvedAs, Review
from ..protocol.tasks import Task
from .connection import Call, FixedCall
from .operation import operation
from .task_calls import task_path


def _decision(id: str | int, action: str, body: Review) -> Call[Task]:
    def fixed(task: Task) -> Call[Task]:
        seen: dict[str, object] = {"round": task.round}
        manual = [stage.name for stage in task.stages if stage.manual]
        rounds_are_used = bool(task.stage_runs) and task.stage_runs[-1].outcome is not None and not task.settled
        if isinstance(body, Resolution):
            # With an attempt given, the task may have left that attempt's stage and round.
            seen = {} if body.attempt is not None else seen | {"stage": task.stage, "attempt": len(task.attempts)}
        elif len(manual) < 2 and (task.stage in manual or rounds_are_used):
            seen["stage"] = task.stage
        fields = seen | body.model_dump(exclude_unset=True)
        return Call("POST", task_path(id, action), Task, type(body).of(**fields))

    # With a version, a repeat would be refused because of the very change that the first try made.
    return FixedCall("GET", task_path(id), Task, fix=fixed, tries=1 if body.expected_version else 3)


class DecisionCalls:
    @operation
    def approve(
        self,
        id: str | int,
        reason: str | None = None,
        *,
        stage: str | None = None,
        round: int | None = None,
        expected_version: int | None = None,
    ) -> Call[Task]:
        """Pass a manual stage, or grant one more round. A task with several manual stages needs `stage`."""
        body = Review.of(stage=stage, round=round, reason=reason, expected_version=expected_version)
        return _decision(id, "/approve", body)

    @operation
    def reject(
        self,
        id: str | int,
        reason: str | None = None,
        *,
        redo: str | None = None,
        stage: str | None = None,
        round: int | None = None,
        expected_version: int | None = None,
    ) -> Call[Task]:
        """Turn down a manual stage. With `redo`, the task goes back to that stage."""
        body = Rejection.of(redo=redo, stage=stage, round=round, reason=reason, expected_version=expected_version)
        return _decision(id, "/reject", body)

    @operation
    def resolve(
        self,
        id: str | int,
        outcome: ResolvedAs,
        reason: str | None = None,
        *,
        attempt: int | None = None,
        redo: str | None = None,
        stage: str | None = None,
        round: int | None = None,
        expected_version: int | None = None,
    ) -> Call[Task]:
        """Settle a task that is in doubt. `failed` is final, unless `redo` names a stage to go back to."""
        about = {"attempt": attempt, "stage": stage, "round": round}
        body = Resolution.of(outcome=outcome, redo=redo, **about, reason=reason, expected_version=expected_version)
        return _decision(id, "/resolve", body)

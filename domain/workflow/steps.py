"""What an attempt can do with a step. A step is an effect, and is judged by the same rules as a plain task."""

from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from ..errors import Conflict, Invalid, LimitReached, StaleAttempt
from ..event import Event, Stamp, following
from ..json_text import NULL
from ..task import effects, retries
from ..task.aggregate import Task
from ..task.effects import may_run, only_reads_back, stage_key, step_key
from ..task.events import FINAL, Decision, Failure, IfAbsent, ReapCause
from ..task.outcomes import CUT_SHORT
from ..task.policy import Declaration, Defaults, Policy, Retry, policy_of
from ..task.reports import Finish
from ..text import count, listing
from .events import StepDoubted, StepFinished, StepLost, StepReportRefused, StepStarted, StepType
from .journal import MAX_OPEN, MAX_SIZE, MAX_STEPS, Step

_WHAT: dict[StepType, str] = {"step": "step", "sleep": "sleep", "signal": "signal wait", "child": "child"}
_UNSAFE = "An earlier try may have had an effect, and the handler no longer declares that a repeat is safe."
_OTHER_ARGUMENTS = (
    "A replay gave it other arguments than it had. If it is the same work, resolve it as succeeded. If it is other "
    "work, retry does that under a new key."
)
_EVER_OTHER_ARGUMENTS = (
    "A replay gave it other arguments again. They may hold something that differs each time, such as the time or a "
    "service's own state. If it is the same work, resolve it as succeeded, and they are not compared again."
)
_UNFIT = (
    "It has succeeded, but its result does not fit its function's return type; the task's log says how. Resolve it as "
    "succeeded with a result that fits. Or mend the handler, and resolve it as succeeded with none."
)
_DONE = "An earlier try has reported success, so it is not run again."
_LEFT_BEHIND = "It may have had its effect, and the handler has ended without coming back to it."
_TOO_LARGE = f"The task's results would pass the limit of {MAX_SIZE // 2**20} MiB. Return references instead."


def scope_of(task: Task) -> str:
    """What the keys of its steps derive from. Rework is new work, so each round has its own."""
    return stage_key(task.key, task.stage, task.submitted.rounds_before + task.round) if task.stage else task.key


def key_of(task: Task, step: Step) -> str:
    return step.effect.key or step_key(scope_of(task), step.name, step.generation)


def as_task(task: Task, step: Step) -> Task:
    """The step as a task with no stages, which is how the rules for retries and effects take it."""
    return replace(
        task,
        runs=(),
        policy=step.policy,
        effect=step.effect,
        effect_before=step.effect_before,
        budget=step.budget,
        if_absent=step.if_absent,
    )


def begun(
    task: Task, name: str, attempt_id: str, declared: Declaration | None, at: datetime, only: IfAbsent | None
) -> Step:
    """The step as it stands once a try is at work. `only` is set if that try only reads back."""
    step, policy = task.journal.steps.get(name) or Step(name, "step", "running"), _policy(task, declared)
    last_run = step.unreported[:1] if only else ()
    return replace(
        step,
        status="running",
        started_at=step.started_at or at,
        due_at=None,
        reason=None,
        tries=step.tries + 1,
        unreported=(*last_run, (attempt_id, step.tries + 1)),
        policy=policy,
        effect=effects.begun(replace(step.effect, declared=declared), policy, key_of(task, step)),
        effect_before=step.effect,
        budget=replace(step.budget, runs=step.budget.runs + (not only)),
        if_absent=only,
    )


def renewed(step: Step) -> Step:
    """A new effect under the same name. It gets a new key."""
    return Step(step.name, step.type, "retrying", step.place, step.generation + 1, tries=step.tries)


def check_holder(task: Task, attempt_id: str) -> None:
    if not holds(task, attempt_id):
        raise StaleAttempt(f"This attempt is not the one that runs task {task.id}, which is {task.status}. Stop it.")
    if not task.policy.workflow:
        raise Conflict(
            f"Task {task.id} was not claimed as a workflow, so it has no steps. Register its kind with "
            "@agent.workflow or `onward agent --workflow`, or claim it with workflow set in its policy."
        )


def reached(task: Task, attempt_id: str, name: str, type: StepType) -> Step | None:
    """What is on record under a name that the holder has come to. With none, there is room for it."""
    check_holder(task, attempt_id)
    step = task.journal.steps.get(name)
    if step and step.type != type:
        raise Invalid("name", f"{name} is on record as a {_WHAT[step.type]}; give the {_WHAT[type]} another name")
    if step is None and task.journal.counts.get(type, 0) >= MAX_STEPS:
        raise LimitReached(too_many(type))
    return step


def too_many(type: StepType) -> str:
    things = "children" if type == "child" else f"{_WHAT[type]}s"
    return f"A task can have at most {MAX_STEPS:,} {things}. Hand the rest of the work to a child or a new task."


def doubt_of_arguments(task: Task, step: Step, arguments: str | None, stamp: Stamp) -> list[Event]:
    """`pay-3`, over a list that has been reordered, would take another party's payment for its own."""
    matters = step.is_over or step.effect.may_have_happened
    if step.shown_status == "in_doubt" or not (matters and arguments and step.arguments) or arguments == step.arguments:
        return []
    header, reason = following(task, stamp), _EVER_OTHER_ARGUMENTS if step.has_changed_arguments else _OTHER_ARGUMENTS
    return [StepDoubted(**header, name=step.name, reason=reason, is_disputed=True, arguments=arguments)]


def with_other_arguments(step: Step) -> Step:
    """A person says that it is the same work. The second time ends the check, or the task might never get past it."""
    if step.other_arguments == step.arguments:
        return step
    return replace(
        step, arguments=None if step.has_changed_arguments else step.other_arguments, has_changed_arguments=True
    )


def doubt_of_result(task: Task, stamp: Stamp, attempt_id: str, name: str) -> list[Event]:
    step = reached(task, attempt_id, name, "step")
    if step is None:
        raise Invalid("name", f"task {task.id} has no step {name}")
    if step.shown_status != "succeeded":
        return []
    return [StepDoubted(**following(task, stamp), name=name, reason=_UNFIT, is_disputed=True, arguments=step.arguments)]


def doubt_left_behind(task: Task, stamp: Stamp) -> list[Event]:
    """The handler has succeeded without coming back to a step whose read-back was still due."""
    header, events = following(task, stamp), list[Event]()
    for step in task.journal.that_are("retrying"):
        if step.effect.may_have_happened and not step.effect.idempotent:
            events.append(StepDoubted(**header, name=step.name, reason=_LEFT_BEHIND))
            header["originator_version"] += 1
    return events


def start(
    task: Task, stamp: Stamp, attempt_id: str, name: str, declared: Declaration | None, arguments: str | None
) -> list[Event]:
    """The step may run only if this leaves it `running`. A repeat changes nothing."""
    step = reached(task, attempt_id, name, "step") or Step(name, "step", "retrying")
    if doubt := doubt_of_arguments(task, step, arguments, stamp):
        return doubt
    header, policy = following(task, stamp), _policy(task, declared)
    if step.shown_status != "retrying" or (step.due_at or header["at"]) > header["at"]:
        return []
    answer = may_run(step.effect, policy)
    if answer == "ask" or (answer == "run" and step.if_absent and not policy.verify):
        return [StepDoubted(**header, name=name, reason=_DONE if step.effect.known == "happened" else _UNSAFE)]
    if task.journal.count("running") >= MAX_OPEN:
        raise LimitReached(f"At most {MAX_OPEN:,} steps of a task can run at once. Start the rest as they end.")
    if task.journal.size >= MAX_SIZE:
        raise LimitReached(_TOO_LARGE)
    only = step.if_absent or only_reads_back(step.effect, policy, header["at"])
    return [
        StepStarted(**header, attempt_id=attempt_id, name=name, declared=declared, arguments=arguments, if_absent=only)
    ]


def finish(task: Task, stamp: Stamp, name: str, number: int, report: Finish, jitter: float) -> list[Event]:
    """`number` is that of the try."""
    step, header, attempt_id = task.journal.steps.get(name), following(task, stamp), report.attempt_id
    if step is None:
        raise StaleAttempt(f"Task {task.id} has no start of step {name} on record. Stop this attempt.")
    if task.purged or not _counts(step, number, report):
        # A restore may have lost the start of this try. The holder must then stop, or it would run the step again.
        if holds(task, attempt_id) and number <= step.tries:
            return []  # A repeat, or a late report has settled it. The reply says how the step stands.
        is_news = not task.purged and step.status != report.outcome and task.attempt(attempt_id)
        notes = [StepReportRefused(**header, **report._asdict(), name=name, key=step.effect.key)] if is_news else []
        raise StaleAttempt(f"Step {name} of task {task.id} has moved on since this try. It is {step.status}.", notes)
    if report.outcome == "succeeded" and report.result is None and step.policy.verify:
        report = report._replace(result=step.result or report.evidence)
    if task.journal.size + len(report.result or "") + len(report.evidence or "") > MAX_SIZE:
        report = Finish(attempt_id, "failed", error=Failure(kind="permanent", type="bad_result"), message=_TOO_LARGE)
    elif report.error and report.result is None and report.error.type in ("cannot_tell", "no_evidence"):
        report = report._replace(result=step.result)  # That of the run which a read-back has yet to confirm.
    decision = _decide(as_task(task, step), report, header["at"], jitter)
    return [StepFinished(**header, **report._asdict(), **vars(decision), name=name)]


def stop_repeat(task: Task, successor: Task, stamp: Stamp, name: str, report: Finish) -> list[Event]:
    """A late success has come for a step that the task's resubmission is yet to run."""
    step, repeat = task.journal.steps.get(name), successor.journal.steps.get(name)
    if (
        not step
        or not repeat
        or repeat.status != "retrying"
        or successor.status in FINAL
        or repeat.effect.known == "happened"
    ):
        return []
    if step.effect.known != "happened" or repeat.effect.key != step.effect.key:
        return []
    return [StepReportRefused(**following(successor, stamp), **report._asdict(), name=name, key=step.effect.key)]


def lose_open(task: Task, stamp: Stamp, cause: ReapCause | Failure | None, jitter: float) -> list[Event]:
    """The holder is ending. With no `ReapCause`, it has reported, and so has stopped."""
    header, lost = following(task, stamp), list[Event]()
    named = cause.type if isinstance(cause, Failure) and cause.type in CUT_SHORT else "killed"
    error = None if isinstance(cause, str) else Failure(kind="transient", type=named)
    for step in task.journal.that_are("running"):
        if isinstance(cause, str):
            decision = retries.after_loss(as_task(task, step), cause, header["at"], jitter)
        else:
            assert error
            decision = retries.after_failure(as_task(task, step), error, None, header["at"], jitter)
        lost.append(StepLost(**header, name=step.name, error=error, **vars(decision)))
        header["originator_version"] += 1
    return lost


def doubt_of(task: Task) -> Decision | None:
    """Where the task must go, if one of its steps is in doubt."""
    if not (doubted := task.journal.that_are("in_doubt")):
        return None
    return Decision(status="in_doubt", reason=f"{named(doubted)} in doubt. {doubted[0].reason}", free=True)


def named(steps: Sequence[Step]) -> str:
    names = listing([each.name for each in steps[:5]], len(steps))
    return f"Step {names} is" if len(steps) == 1 else f"{count(len(steps), 'step')}, {names}, are"


def holds(task: Task, attempt_id: str) -> bool:
    return task.status == "running" and task.attempts[-1].attempt_id == attempt_id


def _counts(step: Step, number: int, report: Finish) -> bool:
    """A late success settles the step, unless it is over or has been run again. A late failure adds less."""
    if step.is_over or (report.attempt_id, number) not in step.unreported:
        return False
    return report.outcome == "succeeded" or (number == step.tries and step.effect.may_have_happened)


def _decide(step: Task, report: Finish, now: datetime, jitter: float) -> Decision:
    if report.error is None:
        return retries.after_success(step, has_evidence=report.evidence not in (None, NULL))
    if report.error.type == "bad_result" and not step.policy.idempotent:
        # As a failure it would be compensated, or run again by a resubmission.
        return Decision(status="in_doubt", reason="It ran to its end, but its result cannot be stored.")
    return retries.after_failure(step, report.error, report.read_back, now, jitter)


def _policy(task: Task, declared: Declaration | None) -> Policy:
    """A step inherits how to retry and how long a write takes to show, and nothing else."""
    handler, queue = task.effect.declared or Declaration(), task.submitted.queue_defaults or Defaults()
    given = [each.retry.model_dump(exclude_none=True) for each in (queue, handler, task.spec) if each.retry]
    retry = Retry(**{name: value for each in given for name, value in each.items()}) if given else None
    return policy_of(declared or Declaration(), Declaration(retry=retry, verify_delay=task.policy.verify_delay), None)

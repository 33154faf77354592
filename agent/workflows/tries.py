"""One try of a step: its function and its read-back, run as a task's would be."""

import asyncio
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple

from ...client import tracing
from ...domain.json_text import NULL
from ...protocol.tasks import Step
from ...protocol.wire import RawJson
from ...protocol.work import Assignment, Ending
from ..attempt import BaseAttempt, RunnerOf, failure, keeping_result, with_error
from ..handlers.arguments import holds_a_secret
from ..handlers.handler import LEFTOVER_PATIENCE, FunctionReader, Handler, Start, run_tracked
from ..handlers.leftovers import Leftovers
from ..handlers.round_trip import change_in
from ..read_back import Verified
from .calls import Plan
from .sender import timed_out

_UNCONFIRMED = failure("It has run, and its attempt was stopped before the read-back.", "cannot_tell", "transient")


class Reading(NamedTuple):
    """The agent's settings for read-backs."""

    timeout: float
    changed: Callable[[], str | None]


class StillAtWork(Exception):
    """The try has failed, and may not have stopped. It stays open, and is judged when the whole attempt has."""


async def run_try(plan: Plan, step: Step, attempt: BaseAttempt, start: Start, reading: Reading) -> Ending:
    if attempt.interruption:
        return with_error(attempt.interruption, effects="none")
    runs: list[Ending] = []

    async def run(assignment: Assignment, part: BaseAttempt, /) -> Ending:
        runs.append(
            await Handler(plan.function, start, step=step.name, check=partial(_check_result, plan))(assignment, part)
        )
        return runs[0]

    runner: RunnerOf[BaseAttempt] = run
    if plan.verify:
        runner = Verified(run, FunctionReader(plan.verify, start, reading.changed, step.name), reading.timeout)
    with attempt.part() as part, closing(Leftovers.within(Leftovers.current())) as leftovers:
        about = {name: getattr(step, name) for name in ("key", "verify", "may_run", "requests_left")}
        part.assignment = attempt.assignment.model_copy(update=about | {"steps": (step,)})
        loop, timeout = asyncio.get_running_loop(), plan.policy.timeout
        timer = loop.call_later(timeout, part.stop, timed_out(step.name, timeout)) if timeout else None
        span = tracing.stepping(step.name, step.tries)
        ending, left = await run_tracked(runner, part, leftovers, LEFTOVER_PATIENCE, span)
        if timer:
            timer.cancel()
    has_returned = bool(runs) and runs[0].outcome == "succeeded"
    if left:
        raise StillAtWork(f"Step {step.name} has failed, but {left} that it started is still at work.")
    if ending.outcome == "rejected":
        return failure(f"A step cannot reject its task; raise Reject outside it. {ending.note}", "Reject", "permanent")
    if attempt.interruption and ending.error and ending.error.effects != "none":
        if not has_returned:
            raise StillAtWork(f"Step {step.name} was interrupted.")
        return keeping_result(_UNCONFIRMED, runs[0])
    if ending.evidence and not ending.result:
        # The server would take the evidence as it gets it, and so with any secret in it replaced.
        known = step.result_json if has_returned or step.result_json.text != NULL else ending.evidence
        return ending.model_copy(update={"result": known})
    return ending


def _check_result(plan: Plan, value: Any, text: str) -> None:
    if '"**********"' in text and holds_a_secret(value):
        raise ValueError("a secret type is written as stars; fetch it outside the step")
    change = None
    with suppress(ValueError):  # One that does not fit at all is judged when it is read.
        change = change_in(value, plan.function.value_of(RawJson(text)), "result")
    if change:
        raise ValueError(f"after JSON, {change}; check its aliases, validators, unions and excluded fields")

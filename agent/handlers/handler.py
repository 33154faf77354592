"""Python functions as runners and as read-backs."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, closing
from typing import Any

from pydantic import ValidationError

from ...client import tracing
from ...client.inside_attempt import CREDENTIAL, Credential
from ...domain.json_text import NULL
from ...protocol.fields import field_errors
from ...protocol.work import Assignment, Ending
from ..attempt import BaseAttempt, LeftRunning, RunnerOf, failure, with_error
from ..read_back import INTERRUPTED, Absent, CannotTell, Found, Reading, Verified
from .context import Context, Steps
from .errors import BadPayload, Reject, TaskError, describe, is_unwinding, traceback_of, ungrouped
from .function import Bindable, Function, never_finds
from .leftovers import Leftovers

LEFTOVER_PATIENCE = 5.0

_SUCCESS = Ending(outcome="succeeded")
_ABANDONED = failure("Its agent has stopped.", "agent_stopped", "transient")
_EMPTY = (NULL, "false", '""', "[]", "{}", "0")
_NO_RETURN = "Its code returns nothing but None or False, so it can never find the effect. Return the evidence."


Start = Callable[[Callable[[], None]], None]
"""Has another thread run a plain function."""


class HandlerThread(threading.Thread):
    """It cannot block the exit. But the threads that a handler starts must not inherit that: a daemon is taken for a
    library's own, and is not waited for."""

    _has_begun = False

    @property
    def daemon(self) -> bool:  # pyright: ignore[reportIncompatibleVariableOverride]
        return not self._has_begun

    def run(self) -> None:
        self._has_begun = True
        super().run()


def in_new_thread(work: Callable[[], None]) -> None:
    HandlerThread(target=work, name="onward-handler", daemon=True).start()


class Handler:
    def __init__(
        self,
        function: Bindable,
        start: Start,
        flow: Steps | None = None,
        step: str | None = None,
        check: Callable[[Any, str], None] | None = None,
    ) -> None:
        """A workflow's handler has a `flow`. A step has its name, and a `check` of its result and that one's JSON."""
        self.function, self._start, self._flow, self._step, self._check = function, start, flow, step, check

    async def __call__(self, assignment: Assignment, attempt: BaseAttempt, /) -> Ending:
        context, leftovers = Context(attempt, assignment.requests_left, self._flow, self._step), Leftovers.current()
        value, raised = await _call(self.function, attempt, context, self._start, interruptible=self.function.is_async)
        if leftovers:
            await leftovers.calls_done()
        if context.saw_cancellation and attempt.interruption:
            return with_error(attempt.interruption, requests=context.requests or None)
        if raised and isinstance(rejection := ungrouped(raised), Reject):
            return _rejected(rejection, attempt.secrets.in_text(str(rejection)))
        if raised:
            return Ending(outcome="failed", error=describe(raised, context.requests, attempt.secrets.in_text))
        if value is None:
            return _SUCCESS
        try:
            ending = Ending.of(outcome="succeeded", result=value)
            if self._check and ending.result:
                self._check(value, ending.result.text)
            return ending
        except Exception as error:
            what = "step" if self._step else "handler"
            message = f"The {what} ran to its end, but what it returned cannot be stored. {_problem(error)}"
            return failure(message, "bad_result", "permanent")


class FunctionReader:
    """The function returns evidence if it finds the effect, and None or False if that is absent."""

    def __init__(
        self, function: Bindable, start: Start, changed: Callable[[], str | None], step: str | None = None
    ) -> None:
        """`changed` names what a handler has changed in the process, such as the working folder."""
        self.function, self._start, self._changed, self._step = function, start, changed, step

    async def __call__(self, assignment: Assignment, attempt: BaseAttempt, /) -> Reading:
        changed = self._changed()
        # A read-back writes nothing, so it is safe to abandon one that hangs.
        context, of_attempt = Context(attempt, None, step=self._step), Leftovers.current()
        with Leftovers(of_attempt and of_attempt.owner) as own:
            if of_attempt:
                of_attempt.add_read_back(own)
            value, raised = await _call(self.function, attempt, context, self._start, interruptible=True)
        if context.saw_cancellation:
            return INTERRUPTED
        if raised:
            error = describe(raised, 0, attempt.secrets.in_text)
            return CannotTell(error.message, error)
        if value is None or value is False:
            doubt = f"It found nothing, but the {changed} of its process had changed. It must run in a new process."
            is_forgotten = value is None and never_finds(self.function.plain)
            return CannotTell(doubt) if changed else Absent(_NO_RETURN if is_forgotten else None)
        try:
            evidence = Ending.of(outcome="succeeded", evidence=value).evidence
        except Exception as error:
            return CannotTell(f"What it returned cannot be stored. {_problem(error)}")
        if evidence is None or evidence.text in _EMPTY:
            return CannotTell(
                f"It returned {value!r}. Return None if the effect is absent, and evidence if it is found."
            )
        return Found(evidence)


class VerifiedHandler(Verified[BaseAttempt]):
    def __init__(
        self, function: Function, verify: Function, start: Start, changed: Callable[[], str | None], timeout: float
    ) -> None:
        super().__init__(Handler(function, start), FunctionReader(verify, start, changed), timeout)
        self._functions = (function, verify)

    async def __call__(self, assignment: Assignment, attempt: BaseAttempt, /) -> Ending:
        if assignment.verify and assignment.may_run:
            try:  # Check the payload first. Otherwise a bad one would be reported as "cannot tell".
                for function in self._functions:
                    function.parse(assignment.payload_json)
            except BadPayload as error:
                return Ending(outcome="failed", error=describe(error))
        return await super().__call__(assignment, attempt)


async def _call(
    function: Bindable, attempt: BaseAttempt, context: Context, start: Start, *, interruptible: bool
) -> tuple[object, BaseException | None]:
    """Return the function's result and exception. For speed, an async function runs in the current asyncio task."""
    task = asyncio.current_task()
    assert task

    def interrupt() -> None:
        if interruptible:
            context.saw_cancellation = True
            scope.reschedule(0)

    if leftovers := Leftovers.current():
        leftovers.context = context
    credential = CREDENTIAL.set(Credential(attempt.url, attempt.assignment.token))
    try:
        call = function.bind(attempt.assignment.payload_json, context)
        async with asyncio.timeout(None) as scope:
            with attempt.when_stopped(interrupt):
                value, raised = (call(), None) if function.is_async else await _in_thread(call, start)
                if inspect.isawaitable(value):
                    interruptible = True  # A plain function may wrap an async one.
                    if attempt.is_stopping and not scope.expired():
                        interrupt()
                    value = await value
    except BaseException as error:
        if isinstance(error, asyncio.CancelledError) and task.cancelling():
            attempt.stop(_ABANDONED)
            raise
        value, raised = None, error
    finally:
        CREDENTIAL.reset(credential)
    deliberate = isinstance(raised, TaskError | Reject) and not raised.__cause__
    if raised and not deliberate and not is_unwinding(raised):
        attempt.log(traceback_of(raised, attempt.secrets.in_text))
    return value, raised


async def _in_thread(call: Callable[[], object], start: Start) -> tuple[object, BaseException | None]:
    outcome: Future[tuple[object, BaseException | None]] = Future()
    outcome.set_running_or_notify_cancel()
    context = contextvars.copy_context()

    def work() -> None:
        try:
            outcome.set_result((context.run(call), None))
        except BaseException as error:
            outcome.set_result((None, error))

    contextvars.Context().run(start, work)  # The call is tracked, so its thread need not be.
    if leftovers := Leftovers.current():
        leftovers.add_call(outcome)
    return await asyncio.wrap_future(outcome)


async def run_tracked(
    runner: RunnerOf[BaseAttempt],
    attempt: BaseAttempt,
    leftovers: Leftovers,
    patience: float,
    span: AbstractContextManager[tracing.Note] | None = None,
) -> tuple[Ending, str | None]:
    """Also names what the handler has left at work, if a repeat could follow this ending and overlap with it."""
    with span or tracing.processing(attempt.assignment) as note, leftovers, attempt.when_stopped(leftovers.processes):
        note(ending := await runner(attempt.assignment, attempt))
    if ending.outcome == "succeeded":
        return ending, None
    # Libraries keep daemon threads of their own. Those count only if the handler was torn away from its work.
    return ending, await leftovers.wait(patience, daemons=attempt.interruption is not None)


class InProcess:
    """Runs a handler in the agent's own process, where nothing can be ended by force."""

    def __init__(self, runner: RunnerOf[BaseAttempt]) -> None:
        self._runner = runner
        self.reads_back = isinstance(runner, Verified)

    async def __call__(self, assignment: Assignment, attempt: BaseAttempt, /) -> Ending:
        with closing(Leftovers()) as leftovers:
            ending, left = await run_tracked(self._runner, attempt, leftovers, LEFTOVER_PATIENCE)
        if left:
            raise LeftRunning(f"The handler has ended, but {left} that it started has not. The attempt counts as lost.")
        return ending


def _rejected(rejection: Reject, note: str) -> Ending:
    """Report a rejection. An invalid `redo` or `result` is left out, and the note says so."""
    fields: dict[str, object] = {"outcome": "rejected"}
    notes: list[str] = []
    for name, value in (("redo", rejection.redo), ("result", rejection.result)):
        try:
            Ending.of(**fields, **{name: value})
            fields[name] = value
        except Exception as error:
            notes.append(f"Its {name} was left out. {_problem(error)}")
    return Ending.of(**fields, note="\n".join(filter(None, (*notes, note))) or None)


def _problem(error: Exception) -> str:
    return str(field_errors(error)[0]) if isinstance(error, ValidationError) else describe(error).message

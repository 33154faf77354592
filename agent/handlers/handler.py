"""Python functions as runners and as read-backs."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from ...domain.json_text import NULL
from ...protocol.fields import field_errors
from ...protocol.work import Assignment, Ending
from ..attempt import Attempt, failure, with_error
from ..read_back import INTERRUPTED, Absent, CannotTell, Found, Reading, Verified
from .context import Context
from .errors import BadPayload, Reject, TaskError, describe, traceback_of, ungrouped
from .function import Function
from .threads import Threads

_SUCCESS = Ending(outcome="succeeded")
_ABANDONED = failure("Its agent has stopped.", "agent_stopped", "transient")
_EMPTY = (NULL, "false", '""', "[]", "{}", "0")


class Handler:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = Function(function)

    async def __call__(self, assignment: Assignment, attempt: Attempt, /) -> Ending:
        context, threads = Context(attempt, assignment.requests_left), Threads()
        value, raised = await _call(self.function, attempt, context, threads, interruptible=self.function.is_async)
        await threads.join()
        if context.saw_cancellation and attempt.interruption:
            return with_error(attempt.interruption, requests=context.requests or None)
        if raised and isinstance(rejection := ungrouped(raised), Reject):
            return _rejected(rejection)
        if raised:
            return Ending(outcome="failed", error=describe(raised, context.requests))
        if value is None:
            return _SUCCESS
        try:
            return Ending.of(outcome="succeeded", result=value)
        except Exception as error:
            message = f"The handler ran to its end, but what it returned cannot be stored. {_problem(error)}"
            return failure(message, "bad_result", "permanent")


class FunctionReader:
    """The function returns evidence if it finds the effect, and None or False if that is absent."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = Function(function)

    async def __call__(self, assignment: Assignment, attempt: Attempt, /) -> Reading:
        # A read-back writes nothing, so it is safe to abandon one that hangs.
        context = Context(attempt, None)
        value, raised = await _call(self.function, attempt, context, Threads(), interruptible=True)
        if context.saw_cancellation:
            return INTERRUPTED
        if raised:
            error = describe(raised)
            return CannotTell(error.message, error)
        if value is None or value is False:
            return Absent()
        try:
            evidence = Ending.of(outcome="succeeded", evidence=value).evidence
        except Exception as error:
            return CannotTell(f"What it returned cannot be stored. {_problem(error)}")
        if evidence is None or evidence.text in _EMPTY:
            return CannotTell(
                f"It returned {value!r}. Return None if the effect is absent, and evidence if it is found."
            )
        return Found(evidence)


class VerifiedHandler(Verified):
    def __init__(self, handler: Handler, reader: FunctionReader, timeout: float) -> None:
        super().__init__(handler, reader, timeout)
        self._functions = (handler.function, reader.function)

    async def __call__(self, assignment: Assignment, attempt: Attempt, /) -> Ending:
        if assignment.verify and assignment.may_run:
            try:  # Check the payload first. Otherwise a bad one would be reported as "cannot tell".
                for function in self._functions:
                    function.parse(assignment.payload_json)
            except BadPayload as error:
                return Ending(outcome="failed", error=describe(error))
        return await super().__call__(assignment, attempt)


async def _call(
    function: Function, attempt: Attempt, context: Context, threads: Threads, *, interruptible: bool
) -> tuple[object, BaseException | None]:
    """Return the function's result and exception. For speed, an async function runs in the current asyncio task."""
    task = asyncio.current_task()
    assert task

    def interrupt() -> None:
        if interruptible:
            context.saw_cancellation = True
            scope.reschedule(0)

    try:
        call = function.bind(attempt.assignment.payload_json, context)
        async with asyncio.timeout(None) as scope:
            with attempt.when_stopped(interrupt):
                value, raised = (call(), None) if function.is_async else await threads.run(call)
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
    deliberate = isinstance(raised, TaskError | Reject) and not raised.__cause__
    if raised and not deliberate:
        attempt.log(traceback_of(raised))
    return value, raised


def _rejected(rejection: Reject) -> Ending:
    """Report a rejection. An invalid `redo` or `result` is left out, and the note says so."""
    fields: dict[str, object] = {"outcome": "rejected"}
    notes: list[str] = []
    for name, value in (("redo", rejection.redo), ("result", rejection.result)):
        try:
            Ending.of(**fields, **{name: value})
            fields[name] = value
        except Exception as error:
            notes.append(f"Its {name} was left out. {_problem(error)}")
    return Ending.of(**fields, note="\n".join(filter(None, (*notes, str(rejection)))) or None)


def _problem(error: Exception) -> str:
    return str(field_errors(error)[0]) if isinstance(error, ValidationError) else describe(error).message

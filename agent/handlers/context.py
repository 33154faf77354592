"""`Context`: a Python handler's access to its attempt."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Unpack, cast

from ...client.connection import given
from ...client.submissions import SubmitOptions
from ...domain.text import count
from ...protocol.submissions import Retry, Submission
from ..attempt import BaseAttempt
from .errors import RequestsSpent, WorkflowError
from .leftovers import Leftovers

Seconds = float | timedelta


class Child(NamedTuple):
    """What `spawn` returns, and `join` takes."""

    name: str
    id: str


class Steps(Protocol):
    """What carries out a workflow's calls. Where an event loop runs, each returns an awaitable."""

    def step(
        self,
        name: str,
        function: Callable[..., Any],
        args: Sequence[object],
        kwargs: Mapping[str, object],
        verify: Callable[..., Any] | None,
        policy: Mapping[str, Any],
        check_arguments: bool,
    ) -> Any: ...
    def sleep(self, name: str, seconds: float) -> Any: ...
    def wait_for(self, signal: str, timeout: float | None, alert_after: float | None) -> Any: ...
    def spawn(self, name: str, kind: str, payload: object, detached: bool, options: Mapping[str, Any]) -> Any: ...
    def join(self, children: Sequence[Child]) -> Any: ...


class Context:
    """Safe to use from any thread."""

    def __init__(
        self, attempt: BaseAttempt, request_limit: int | None, flow: Steps | None = None, step: str | None = None
    ) -> None:
        assignment = attempt.assignment
        self.id = assignment.id
        self.attempt_id = assignment.attempt_id
        self.token = assignment.token
        """Lets the attempt submit tasks and read its own. A `Client` with no token of its own uses it."""
        self.attempt = assignment.attempt
        """The attempt's number, starting at 1."""
        self.kind = assignment.kind
        self.queue = assignment.queue
        self.group = assignment.group
        self.route = assignment.route
        self.stage = assignment.stage
        self.round = assignment.round
        self.results = {run.name: run for run in assignment.results}
        """The latest run of each stage that has finished, by its name."""
        self.rejection = assignment.rejection
        """The run that sent the task back, with its `note`."""
        self.after = {task.id: task for task in assignment.after}
        """The tasks that it waited for, by their ids."""
        self.scheduled_for = assignment.scheduled_for
        self.requests = 0
        """The number of calls to `count_request` so far."""
        self.saw_cancellation = False
        """True once the handler has been told to stop. Its return value then does not count as a success."""
        self._attempt = attempt
        self._request_limit = request_limit
        self._counting = threading.Lock()
        self.is_replayed = flow is not None
        """True for a workflow's handler, which runs from the top on every attempt."""
        self._key, self._flow, self._step = assignment.key, flow, step
        self._tries = assignment.steps[0].tries if step and assignment.steps else assignment.attempt

    @property
    def key(self) -> str:
        """It stays the same across retries and resubmissions. Give it to outside services as an idempotency key.

        Inside a step, it is that step's own."""
        return self._here._key

    @property
    def tries(self) -> int:
        """Inside a step: the number of this try of it, starting at 1. Outside one, that of the attempt."""
        return self._here._tries

    @property
    def _here(self) -> "Context":
        """A step's function may use its handler's context, and means its own."""
        inner = self._flow and (scope := Leftovers.current()) and scope.context
        return inner if isinstance(inner, Context) and inner.attempt_id == self.attempt_id else self

    def log(self, *values: object) -> None:
        """Add a line to the task's log, as `print` would write it."""
        self._attempt.log(" ".join(map(str, values)) + "\n")

    def mask(self, secret: str) -> None:
        """From now on, hide this value in logs, progress, errors and evidence, and refuse it in a step's result."""
        if not isinstance(cast(object, secret), str):
            raise TypeError(f"mask takes the secret as a str, not as {type(secret).__name__}.")
        self._attempt.mask(secret)

    def progress(self, value: object) -> None:
        """Show any JSON up to 16 KiB as the task's progress."""
        self._attempt.progress(value)

    @property
    def artifact_dir(self) -> Path:
        """A folder whose files are kept with the task, however the attempt ends."""
        return self._attempt.artifact_folder()

    @property
    def cancelled(self) -> bool:
        """Whether the work must end: the task was cancelled or timed out, or the agent is stopping."""
        return self.wait(0)

    def wait(self, seconds: float | None = None) -> bool:
        """`time.sleep` that ends early, with True, once the work must end. Async handlers use `asyncio.sleep`."""
        here = self._here
        if cancelled := here._attempt.halted.wait(seconds):
            here.saw_cancellation = True
        return cancelled

    @property
    def requests_left(self) -> int | None:
        """How much of `retry.max_requests` is left, counted over all attempts. None if there is no limit."""
        here = self._here
        return None if here._request_limit is None else here._request_limit - here.requests

    def count_request(self) -> None:
        """Call before each request to the task's route. Raises `RequestsSpent` if none is left."""
        with (here := self._here)._counting:
            if here.requests_left == 0:
                made = count(here.requests, "request")
                raise RequestsSpent(f"This attempt has made {made}, and retry.max_requests allows no more.")
            here.requests += 1

    def step(
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *args: Any,
        idempotent: bool = False,
        check_arguments: bool = True,
        verify: Callable[..., Any] | None = None,
        verify_delay: Seconds | None = None,
        retry: Retry | Mapping[str, Any] | None = None,
        timeout: Seconds | None = None,
        **kwargs: Any,
    ) -> Any:
        """In a workflow: call `function` once, and on a replay return its stored result. Raises `StepFailed`.

        The result passes through JSON into the function's return type. An async handler awaits this call, and the
        four below."""
        policy = {"idempotent": idempotent or None, "retry": retry}
        policy |= {"verify_delay": _seconds(verify_delay), "timeout": _seconds(timeout)}
        return self._steps("step").step(name, function, args, kwargs, verify, policy, check_arguments)

    def sleep(self, name: str, seconds: Seconds) -> Any:
        """In a workflow: free the slot for so long, counted from the first call."""
        return self._steps("sleep").sleep(name, _seconds(seconds))

    def wait_for(self, name: str, timeout: Seconds | None = None, *, alert_after: Seconds | None = None) -> Any:
        """In a workflow: the data of the next signal of this name. Raises `TimeoutError`."""
        return self._steps("wait_for").wait_for(name, _seconds(timeout), _seconds(alert_after))

    def spawn(
        self,
        name: str,
        kind: str | Submission,
        payload: object = None,
        *,
        detached: bool = False,
        **options: Unpack[SubmitOptions],
    ) -> Any:
        """In a workflow: submit a task once, and return a `Child`. It is cancelled with this one, unless `detached`."""
        if isinstance(kind, Submission):
            fields: Any = given(kind) | options
            kind, payload, options = fields.pop("kind"), fields.pop("payload", payload), fields
        return self._steps("spawn").spawn(name, cast(str, kind), payload, detached, options)

    def join(self, children: Iterable[Child]) -> Any:
        """In a workflow: the children's tasks, in this order, once all have ended. Some may have failed."""
        flow, given = self._steps("join"), list(cast("Iterable[object]", children))
        if wrong := [each for each in given if not isinstance(each, Child)]:
            raise WorkflowError(f"join takes a list of what spawn returns, not of {type(wrong[0]).__name__}.")
        return flow.join(cast("list[Child]", given))

    def _steps(self, call: str) -> Steps:
        if step := self._here._step:
            raise WorkflowError(f"ctx.{call} was called inside step {step}. Call it from the handler itself.")
        if self._flow is None:
            raise WorkflowError(f"ctx.{call} works only in a workflow. Register {self.kind} with @agent.workflow.")
        return self._flow


def _seconds(value: Seconds | None) -> Any:
    return value.total_seconds() if isinstance(value, timedelta) else value

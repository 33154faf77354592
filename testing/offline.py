"""A `Context` for calling a handler as a plain function, with no server."""

import asyncio
import inspect
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from ..agent.attempt import BaseAttempt
from ..agent.handlers.context import Child, Context
from ..agent.handlers.errors import SignalTimeout, StepFailed, Unwind, WorkflowError, describe
from ..agent.handlers.leftovers import Leftovers
from ..agent.secrets import AgentSecrets, Secrets
from ..agent.workflows import calls
from ..agent.workflows.sender import secret_in_child
from ..agent.workflows.unwinding import running_loop
from ..api import replies
from ..client import Task
from ..client.connection import given
from ..domain.dispatch.queues import DEFAULT_SETTINGS
from ..domain.event import Stamp, first
from ..domain.task.aggregate import task_stream
from ..domain.task.effects import step_key
from ..domain.task.events import Submitted
from ..domain.task.outcomes import classify
from ..domain.task.state_machine import evolve
from ..engine.repository import Shown
from ..protocol.tasks import AttemptError, Step
from ..protocol.wire import JSON_NULL, RawJson
from ..protocol.work import Assignment, Ending, Error
from ..protocol.workflows import StepResult


class _Attempt(BaseAttempt):
    def __init__(self, assignment: Assignment, context: "OfflineContext", secrets: Secrets) -> None:
        super().__init__(assignment, "", secrets, has_loop=False)
        self._context = context

    def log(self, text: str) -> None:
        self._context.output += self.secrets.in_text(text)

    def _send_progress(self, progress: RawJson) -> None:
        self._context.last_progress = progress.value

    def artifact_folder(self) -> Path:
        self._context.folder = self._context.folder or tempfile.TemporaryDirectory(prefix="onward-test-")
        return Path(self._context.folder.name)

    async def call(self, call: dict[str, Any]) -> StepResult:
        raise WorkflowError("This context has no server.")

    def _part(self) -> Self:
        return self


class OfflineContext(Context):
    """Each step runs once, with no retry and no read-back, and sleeps take no time.

    `signals` has the data of each signal, by name and in order. `children` has each child's result by its name, or
    an exception for one that fails."""

    def __init__(
        self,
        *,
        id: str = "test",
        kind: str = "test",
        signals: Mapping[str, Sequence[object]] | None = None,
        children: Mapping[str, object] | None = None,
    ) -> None:
        self.output = ""
        """All that was logged."""
        self.last_progress: Any = None
        self.folder: tempfile.TemporaryDirectory[str] | None = None
        self.steps: dict[str, Any] = {}
        """The result of each step that has succeeded."""
        self.sleeps: dict[str, float] = {}
        self.spawned: dict[str, tuple[str, Any]] = {}
        """The kind and payload of each child."""
        about = {"id": id, "key": id, "kind": kind, "route": kind, "queue": "default", "payload": JSON_NULL}
        assignment = Assignment.model_validate({**about, "attempt_id": "test", "attempt": 1})
        secrets = Secrets(AgentSecrets())
        flow = _Flow(self, assignment, secrets, signals or {}, children or {})
        super().__init__(_Attempt(assignment, self, secrets), None, flow)


class _Flow:
    def __init__(
        self,
        context: OfflineContext,
        assignment: Assignment,
        secrets: Secrets,
        signals: Mapping[str, Sequence[object]],
        children: Mapping[str, object],
    ) -> None:
        for name, data in signals.items():
            if not isinstance(data, list | tuple):
                raise TypeError(f'Give a list for each name, with one item a signal, as in {{"{name}": [data]}}.')
        self._context, self._assignment, self._signals, self._children = context, assignment, signals, children
        self._used, self._taken = set[str](), Counter[str]()
        self._secrets = secrets
        self._doubt: Unwind | None = None

    def step(
        self,
        name: str,
        function: Callable[..., Any],
        args: Sequence[object],
        kwargs: Mapping[str, object],
        verify: Callable[..., Any] | None,
        policy: Mapping[str, Any],
        check_arguments: bool,
    ) -> Any:
        plan = calls.step(self._assignment.key, name, function, args, kwargs, verify, policy, check_arguments)
        work = plan.function
        self._use(name)
        assignment = self._assignment.model_copy(update={"key": step_key(self._assignment.key, name)})

        async def run(in_a_loop: bool) -> Any:
            with Leftovers() as scope:
                scope.context = context = Context(_Attempt(assignment, self._context, self._secrets), None, step=name)
                try:
                    value = work.bind(JSON_NULL, context)()
                    if inspect.isawaitable(value):
                        value = await value if in_a_loop else asyncio.run(_awaited(value))
                except Exception as raised:
                    raise self._outcome_of(plan, raised) from raised
            stored = RawJson.of(value)
            if error := self._secrets.in_step(Ending.of(outcome="succeeded", result=stored)).error:
                if plan.policy.idempotent:
                    raise _failed(name, error, "permanent")
                self._doubt = Unwind(f"On a server, step {name} would be in doubt. {error.message}")
                raise self._doubt
            self._context.steps[name] = result = work.value_of(stored)
            return result

        if running_loop():
            return run(True)
        try:
            run(False).send(None)  # With no loop, nothing in it waits.
        except StopIteration as done:
            return done.value

    def _outcome_of(self, plan: calls.Plan, raised: Exception) -> BaseException:
        name, error = plan.start.name, describe(raised)
        kind = classify(error.kind, error.http_status, error.type)[0]
        if kind == "transient" and error.effects != "none" and not plan.policy.idempotent:
            self._doubt = Unwind(f"Step {name} may have had its effect, so on a server it would be in doubt.")
            return self._doubt
        return _failed(name, error, kind)

    def sleep(self, name: str, seconds: float) -> Any:
        self._use(calls.sleep(name, seconds).name)
        self._context.sleeps[name] = seconds
        return _given(lambda: None)

    def wait_for(self, signal: str, timeout: float | None, alert_after: float | None) -> Any:
        calls.wait(signal, signal, timeout, alert_after)

        def take() -> Any:
            if unread := self._signals.get(signal, ())[self._taken[signal] :]:
                self._taken[signal] += 1
                return RawJson.of(unread[0]).value
            if timeout is None:
                raise WorkflowError(f'It would wait for ever. Give the context signals={{"{signal}": [data]}}.')
            raise SignalTimeout(f"The signal {signal} did not come in time.")

        return _given(take)

    def spawn(self, name: str, kind: str, payload: object, detached: bool, options: Mapping[str, Any]) -> Any:
        spawn = calls.spawn(self._assignment.key, name, kind, payload, detached, options)
        self._use(name)
        if problem := secret_in_child(given(spawn), self._secrets):
            raise WorkflowError(problem)
        self._context.spawned[name] = (kind, RawJson.of(payload).value)
        return _given(lambda: Child(name, str(options.get("id") or step_key(self._assignment.key, name))))

    def join(self, children: Sequence[Child]) -> Any:
        return _given(lambda: [self._ended(each) for each in children])

    def _ended(self, child: Child) -> Task:
        if child.name not in self._children:
            raise WorkflowError(f'It would wait for ever. Give the context children={{"{child.name}": result}}.')
        (kind, payload), result = self._context.spawned[child.name], self._children[child.name]
        header = first(task_stream(child.id), Stamp(datetime.now(UTC), "test"))
        task = evolve(None, Submitted(**header, kind=kind, payload=RawJson.of(payload).text))
        ending = {"status": "failed", "message": str(result)}
        if not isinstance(result, BaseException):
            ending = {"status": "succeeded", "message": "Succeeded.", "result": RawJson.of(result)}
        return Task.model_validate(
            replies.task(Shown(task, DEFAULT_SETTINGS)) | ending | {"parent": self._assignment.id}
        )

    def _use(self, name: str) -> None:
        if self._doubt:
            raise self._doubt
        if name in self._used:
            raise WorkflowError.used_twice(name)
        self._used.add(name)


def _failed(name: str, error: Error, kind: str) -> StepFailed:
    stored = AttemptError.model_validate(dict(error) | {"kind": kind, "retry_after": None})
    return StepFailed(Step(name=name, status="failed", error=stored))


async def _awaited(value: Any) -> Any:
    return await value


def _given(make: Callable[[], Any]) -> Any:
    async def later() -> Any:
        return make()

    return later() if running_loop() else make()

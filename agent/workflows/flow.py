"""One attempt of a Python workflow: it replays what is on record, and does and records the rest."""

import asyncio
import inspect
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

from ...client import ResultUnavailable, Task
from ...client.connection import given
from ...domain.workflow.events import StepType
from ...domain.workflow.journal import MAX_OPEN
from ...protocol.tasks import Step
from ...protocol.work import Assignment, Ending
from ...protocol.workflows import StepResult
from ..attempt import BaseAttempt, failure
from ..handlers.context import Child
from ..handlers.errors import SignalTimeout, StepFailed, WorkflowError
from ..handlers.function import Function
from ..handlers.handler import Handler, Start
from . import calls
from .calls import Plan
from .sender import HANDLERS_FAULT, SHORT_BACKOFF, Call
from .tries import Reading, StillAtWork, run_try
from .unwinding import Blocked, Branches, Work

T = TypeVar("T")

_SIGNAL_LOST = (
    "A wait for {0} was cancelled, and would take the signal that a later wait expects. Give wait_for a timeout "
    "instead of cancelling it."
)


class Workflow(NamedTuple):
    """The runner of a workflow's handler."""

    function: Function
    start: Start
    reading: Reading

    async def __call__(self, assignment: Assignment, attempt: BaseAttempt, /) -> Ending:
        if assignment.step_scope is None:
            return failure("The server does not know workflows. Upgrade it.", "not_started", "transient", "none")
        branches = Branches(attempt)
        flow = Flow(attempt, branches, self.reading, self.function.plain)
        with attempt.when_stopped(branches.halt):
            ending = await Handler(self.function, self.start, flow)(assignment, attempt)
            ending = await branches.close() or ending
        mistake = flow.mistake_behind(ending)
        return failure(mistake, "WorkflowError", "permanent") if mistake else ending


class _Returned(NamedTuple):
    """A step that is over."""

    step: Step
    value: Any

    @classmethod
    def of(cls, plan: Plan, step: Step) -> Self:
        """Raises `ValueError` if the result does not fit the function's return type."""
        return cls(step, plan.function.value_of(step.result_json) if step.status == "succeeded" else None)

    def get(self) -> Any:
        if self.step.status == "failed":
            raise StepFailed(self.step)
        return self.value


class Flow:
    def __init__(self, attempt: BaseAttempt, branches: Branches, reading: Reading, handler: object) -> None:
        self._attempt, self._branches, self._reading, self._handler = attempt, branches, reading, handler
        self._scope = str(attempt.assignment.step_scope)
        self._known = {each.name: each for each in attempt.assignment.steps}
        self._used: dict[str, bool] = {}
        """The names of this attempt's calls, and whether each has begun."""
        self._waits = Counter[str]()
        self._signals: dict[str, str] = {}
        """By the name of the wait."""
        self._given_up: set[str] = set()
        """The signals for which a wait was cancelled. On record it still waits, and takes the next one."""
        self._naming = threading.Lock()
        self._room = asyncio.Semaphore(MAX_OPEN)

    def mistake_behind(self, ending: Ending) -> str | None:
        if lost := self._given_up.intersection(map(self._signals.get, ending.waits)):
            return _SIGNAL_LOST.format(min(lost))
        forgotten = [name for name, has_begun in self._used.items() if not has_begun and ending.outcome == "succeeded"]
        return f"The handler did not await {forgotten[0]}. Put await before it." if forgotten else None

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
        self._branches.check()
        plan = calls.step(self._scope, name, function, args, kwargs, verify, policy, check_arguments, self._handler)
        known = None
        if step := self._over(name, "step", plan.start.arguments):
            with suppress(ValueError):
                known = _Returned.of(plan, step)
        return self._call(name, known, partial(self._run_step, plan), _Returned.get, _has_failed)

    def sleep(self, name: str, seconds: float) -> Any:
        self._branches.check()
        call = {"sleep": given(calls.sleep(name, seconds))}
        return self._call(name, self._over(name, "sleep"), lambda _: self._reach(name, call), lambda _: None)

    def wait_for(self, signal: str, timeout: float | None, alert_after: float | None) -> Any:
        self._branches.check()
        with self._naming:
            # Parallel branches may reach their waits in another order on a replay, so each counts its own.
            series = "#".join(filter(None, (str(signal), self._branches.name())))
            self._waits[series] += 1
            name = f"{series}#{self._waits[series]}"
        call, self._signals[name] = {"wait": given(calls.wait(signal, name, timeout, alert_after))}, signal

        def value_of(step: Step) -> Any:
            if signal in self._given_up:
                raise WorkflowError(_SIGNAL_LOST.format(signal))
            if step.status == "failed":
                raise SignalTimeout(f"The signal {signal} did not come in time.")
            return step.result

        async def watched(waiting: Awaitable[Any]) -> Any:
            try:
                return await waiting
            except asyncio.CancelledError:
                self._given_up.update(() if self._branches.is_halted else [signal])
                raise

        data = self._call(name, self._over(name, "signal"), lambda _: self._reach(name, call), value_of, names=False)
        return watched(data) if inspect.isawaitable(data) else data

    def spawn(self, name: str, kind: str, payload: object, detached: bool, options: Mapping[str, Any]) -> Any:
        self._branches.check()
        spawn = calls.spawn(self._scope, name, kind, payload, detached, options)
        known, call = self._over(name, "child", spawn.arguments), {"spawn": given(spawn)}
        return self._call(name, known, lambda _: self._reach(name, call), lambda step: Child(name, str(step.child)))

    def join(self, children: Sequence[Child]) -> Any:
        self._branches.check()
        names = [each.name for each in children]

        def value_of(ended: dict[str, Task]) -> list[Task]:
            if purged := next((each for each in ended.values() if each.purged), None):
                raise ResultUnavailable(f"The result of child {purged.id} was purged.")
            return [ended[name] for name in names]

        return self._branches.call(None if names else {}, lambda _: self._join(tuple(dict.fromkeys(names))), value_of)

    def _over(self, name: str, type: StepType, arguments: str | None = None) -> Step | None:
        """The step, if its record answers the call."""
        step = self._known.get(name)
        is_same = step and step.type == type and (not (arguments and step.arguments) or arguments == step.arguments)
        return step if step and is_same and step.status in ("succeeded", "failed") else None

    def _call(
        self,
        name: str,
        known: T | None,
        work: Work[T],
        value_of: Callable[[T], Any],
        has_failed: Callable[[T], bool] = lambda _: False,
        names: bool = True,
    ) -> Any:
        """With `names`, a parallel branch that has no name yet takes this call's."""
        with self._naming:
            if name in self._used:
                raise WorkflowError.used_twice(name)
            self._used[name] = known is not None
            self._branches.name(name if names else None)

        def begin(start: Start) -> Any:
            self._used[name] = True
            return work(start)

        return self._branches.call(known, begin, value_of, has_failed)

    async def _ask(self, call: Call) -> StepResult | None:
        """None if the attempt must end."""
        result = await self._attempt.call(call)
        if result.ok:
            if result.is_late:
                self._branches.halt(failure("It no longer holds the task.", "stopped"))
            return result
        if result.code in HANDLERS_FAULT and "finish" not in call:
            raise WorkflowError(str(result.detail))
        refused = failure(f"The server refused a call about a step. {result.detail}", "stopped")
        self._branches.halt(self._attempt.interruption or refused)
        return None

    async def _reach(self, name: str, call: Call) -> Step | Blocked:
        result = await self._ask(call)
        return self._outcome(name, result and result.step)

    def _outcome(self, name: str, step: Step | None) -> Step | Blocked:
        if step and step.status == "in_doubt":
            self._branches.halt(Ending.of(outcome="suspended", waits=[name]))
        return step if step and step.status in ("succeeded", "failed") else Blocked(name)

    async def _join(self, names: tuple[str, ...]) -> dict[str, Task] | Blocked:
        ended: dict[str, Task] = {}
        while rest := names[len(ended) :]:
            result = await self._ask({"join": rest})
            if result is None or result.children is None:
                return Blocked(join=names)
            ended.update(zip(rest, result.children, strict=False))
        return ended

    async def _run_step(self, plan: Plan, start: Start) -> _Returned | Blocked:
        name = plan.start.name
        while True:
            async with self._room:
                step = None if self._branches.is_halted else await self._try(plan, start)
            if step is None or step.status != "retrying" or (step.due_in or 0) > SHORT_BACKOFF:
                break
            await self._branches.pause(step.due_in or 0)
        if isinstance(outcome := self._outcome(name, step), Blocked):
            return outcome
        try:
            return _Returned.of(plan, outcome)
        except ValueError as error:
            # As an error it could be caught and compensated, though the step has succeeded.
            self._attempt.log(f"[onward] {error}\n")
            await self._reach(name, {"start": given(plan.start) | {"result_does_not_fit": True}})
            return Blocked(name)

    async def _try(self, plan: Plan, start: Start) -> Step | None:
        result = await self._ask({"start": given(plan.start)})
        if result is None or (step := result.step) is None or step.status != "running":
            return result and result.step
        try:
            ending = await run_try(plan, step, self._attempt, start, self._reading)
        except StillAtWork as open_step:
            return self._branches.halt(self._attempt.interruption or failure(str(open_step), "killed", "transient"))
        report = {"name": step.name, "number": step.tries, **ending.model_dump(exclude_defaults=True)}
        result = await self._ask({"finish": report})
        return result and result.step


def _has_failed(returned: _Returned) -> bool:
    return returned.step.status == "failed"

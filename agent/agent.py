"""`Agent`: registers Python handlers and scripts, and runs them."""

import asyncio
import copy
import gc
import sys
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, Self, TypedDict, TypeVar, Unpack, cast

from pydantic import ValidationError

from ..client import AsyncClient, OnwardError
from ..domain.text import inert, near_miss
from ..protocol.fields import field_errors
from ..protocol.submissions import Declaration, Retry
from .attempt import Runner
from .handlers.handler import FunctionReader, Handler, VerifiedHandler
from .handlers.threads import CountingExecutor
from .read_back import VERIFY_TIMEOUT, Verified
from .scripts.script import Script, ScriptReader
from .terminal import log_to_terminal, logger, run_until_stopped
from .worker import Worker

F = TypeVar("F", bound=Callable[..., Any])


class AgentOptions(TypedDict, total=False):
    """The options of `onward agent`. None stands for the default."""

    name: str | None
    labels: Sequence[str] | None
    queues: Sequence[str] | None
    slots: int | None
    grace: float | None
    verify_timeout: float | None
    url: str | None
    token: str | None


class PolicyOptions(TypedDict, total=False):
    """The policy of one kind of task. None means that the queue's default applies."""

    idempotent: bool | None
    retry: Retry | Mapping[str, Any] | None
    timeout: float | None
    verify_delay: float | None


class Agent:
    """Handlers by kind of task. It connects to nothing until it is run."""

    def __init__(self, **options: Unpack[AgentOptions]) -> None:
        self.options = _given(options)
        self._runners: dict[str, Callable[[float], Runner]] = {}
        """Factories that take the read-back's time limit, which is known only when the agent runs."""
        self._policies: dict[str, Declaration] = {}

    def task(
        self, kind: str, *, verify: Callable[..., Any] | None = None, **policy: Unpack[PolicyOptions]
    ) -> Callable[[F], F]:
        """Make a plain or async function the handler of `kind`. What it returns is the task's result.

        It may take the payload, parsed into the parameter's annotation, and a `Context`. So may `verify`, the
        read-back, which returns evidence if it finds the task's effect and None if that is absent.
        The read-back and the policy apply to every task of this kind, unless the task sets its own.
        """
        if not isinstance(cast(object, kind), str):
            raise TypeError('Name the kind of task, as in @agent.task("report").')
        if verify is not None and not callable(cast(object, verify)):
            raise TypeError("verify takes the function that reads the target back, as in verify=find_post.")
        declared = _declared(kind, policy, verify is not None)

        def register(function: F) -> F:
            handler, reader = Handler(function), verify and FunctionReader(verify)
            self._add(kind, lambda timeout: VerifiedHandler(handler, reader, timeout) if reader else handler, declared)
            return function

        return register

    def script(
        self,
        kind: str,
        command: str,
        *,
        verify: str | None = None,
        encoding: str = "utf-8",
        **policy: Unpack[PolicyOptions],
    ) -> None:
        """Run a shell command for tasks of `kind`, as `onward agent --run` does."""
        script, reader = Script(command, encoding=encoding), verify and ScriptReader(verify, encoding=encoding)
        declared = _declared(kind, policy, bool(reader))
        self._add(kind, lambda timeout: Verified(script, reader, timeout) if reader else script, declared)

    def using(self, **options: Unpack[AgentOptions]) -> Self:
        """A copy with the same handlers, and these options in place of its own."""
        other = copy.copy(self)
        other.options, other._runners = self.options | _given(options), dict(self._runners)
        other._policies = dict(self._policies)
        return other

    def run(self) -> None:
        """Work until Ctrl-C or SIGTERM. Exit with status 2 if the server refuses the agent."""

        async def work() -> None:
            async with self.worker() as worker:
                # Each attempt creates dozens of short-lived objects, so collect garbage less often with more slots.
                gc.set_threshold(max(gc.get_threshold()[0], 100 * (self.options.get("slots") or 1)))
                await run_until_stopped(worker)

        if not logger.hasHandlers():
            log_to_terminal(quiet=not sys.stdout.isatty())
        gc.freeze()  # Keeps imported modules out of later collections.
        try:
            asyncio.run(work())
        except OnwardError as error:
            print(inert(f"error: {error}"), file=sys.stderr)
            raise SystemExit(2) from None

    async def serve(self) -> None:
        """Work in the running event loop. Cancel once to let running tasks finish, and twice to end them."""
        async with self.worker() as worker:
            working = asyncio.create_task(worker.run())
            cancelled: asyncio.CancelledError | None = None
            while not working.done():
                try:
                    await asyncio.wait([working])
                except asyncio.CancelledError as error:
                    cancelled = error
                    worker.escalate()
            working.result()
            if cancelled:
                raise cancelled

    @asynccontextmanager
    async def worker(self) -> AsyncGenerator[Worker]:
        """A worker for these handlers, ready to run. An option that is wrong raises `OnwardError`."""
        options = self.options
        if (timeout := options.get("verify_timeout")) is not None and not timeout > 0:
            raise OnwardError("The time limit of a read-back must be more than 0.")
        async with AsyncClient(options.get("url"), options.get("token")) as client:
            try:
                worker = Worker(
                    client,
                    {kind: make(timeout or VERIFY_TIMEOUT) for kind, make in self._runners.items()},
                    policies=self._policies,
                    name=options.get("name"),
                    labels=options.get("labels") or (),
                    queues=options.get("queues") or (),
                    slots=cast(int, options.get("slots", 1)),
                    grace=options.get("grace"),
                    heartbeat_client=lambda: AsyncClient(options.get("url"), options.get("token")),
                )
            except ValueError as error:
                raise OnwardError(str(error)) from None
            asyncio.get_running_loop().set_default_executor(CountingExecutor())
            yield worker

    def _add(self, kind: str, make: Callable[[float], Runner], declared: Declaration) -> None:
        if kind in self._runners:
            raise ValueError(f"The kind {kind} has two handlers. Keep one.")
        self._runners[kind] = make
        if declared.model_fields_set:
            self._policies[kind] = declared


def _declared(kind: str, policy: PolicyOptions, reads_back: bool) -> Declaration:
    if policy.get("verify_delay") is not None and not reads_back:
        raise ValueError(f"{kind} has a verify_delay, but no read-back. Give it verify too.")
    try:
        return Declaration.of(**policy, verify=reads_back or None)
    except ValidationError as error:
        raise ValueError(f"The policy of {kind} is wrong. {field_errors(error)[0]}") from None


def _given(options: AgentOptions) -> AgentOptions:
    known = AgentOptions.__annotations__
    for name in options.keys() - known.keys():
        meant = near_miss(name, known)
        hint = f"did you mean {meant}?" if meant else f"the options are {', '.join(known)}."
        raise TypeError(f"An agent has no option {name}; {hint}")
    return cast(AgentOptions, {name: value for name, value in options.items() if value is not None})

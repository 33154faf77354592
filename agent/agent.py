"""`Agent`: registers Python handlers and scripts, and runs them."""

import asyncio
import copy
import os
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from typing import Any, NamedTuple, ParamSpec, Protocol, Self, TypedDict, TypeVar, Unpack, cast

from pydantic import ValidationError

from ..client import AsyncClient, OnwardError
from ..client.connection import refusing_invalid
from ..client.inside_attempt import AGENT_PID
from ..client.sockets import SocketClient
from ..domain.text import near_miss
from ..protocol.fields import field_errors
from ..protocol.kinds import KindDescription
from ..protocol.submissions import Retry
from ..protocol.work import HandlerPolicy
from . import publication
from .attempt import BaseAttempt, Runner, RunnerOf
from .handlers.function import Function
from .handlers.handler import Handler, InProcess, Start, VerifiedHandler, in_new_thread
from .handlers.leftovers import watching
from .handlers.process_state import watch_folder
from .handlers.task_function import Destination, Submitter, TaskFunction
from .read_back import VERIFY_TIMEOUT, Verified
from .scripts.script import Script, ScriptReader
from .scripts.transcript import checked_encoding
from .secrets import AgentSecrets, Secrets
from .terminal import run_in_terminal
from .worker import Worker
from .workflows.flow import Workflow
from .workflows.tries import Reading

P = ParamSpec("P")
R = TypeVar("R")

_OPTION_WORDS = {
    "verify_timeout": "The time limit of a read-back",
    "max_worker_tasks": "The number of tasks after which a worker is replaced",
    "max_worker_memory": "The memory after which a worker is replaced",
}


class AgentOptions(TypedDict, total=False):
    """The options of `onward agent`. None stands for the default."""

    name: str | None
    labels: Sequence[str] | None
    queues: Sequence[str] | None
    slots: int | None
    grace: float | None
    verify_timeout: float | None
    secrets: Sequence[str] | None
    max_worker_tasks: int | None
    max_worker_memory: int | None
    url: str | None
    token: str | None


class PolicyOptions(TypedDict, total=False):
    """The policy of one kind of task. None means that the queue's default applies."""

    idempotent: bool | None
    retry: Retry | Mapping[str, Any] | None
    timeout: float | None
    verify_delay: float | None


class Decorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> TaskFunction[P, R]: ...


class Registered(NamedTuple):
    """What runs one kind of task: a function with its read-back, or a script."""

    policy: HandlerPolicy
    function: Function | None = None
    verify: Function | None = None
    script: dict[str, Any] | None = None
    """Its `command`, `verify` and `encoding`."""
    queue: str | None = None
    about: Mapping[str, Any] = {}
    """Its description and schemas, where they are not read from `function`."""


class Agent:
    """Handlers by kind of task. It connects to nothing until it is run."""

    def __init__(self, **options: Unpack[AgentOptions]) -> None:
        self.options = _given(options)
        self.kinds: dict[str, Registered] = {}
        self.destination = Destination(self.options.get("url"), self.options.get("token"))

    def task(
        self,
        kind: str,
        *,
        queue: str | None = None,
        verify: Callable[..., Any] | None = None,
        **policy: Unpack[PolicyOptions],
    ) -> Decorator:
        """Make a plain or async function the handler of `kind`. What it returns is the task's result.

        It may take the payload, parsed into the parameter's annotation, and a `Context`. So may `verify`, the
        read-back, which returns evidence if it finds the task's effect and None if that is absent.
        The read-back and the policy apply to every task of this kind, unless the task sets its own.
        The function gains `submit`, which puts a task in `queue`.
        """
        return self._handler(kind, queue, verify, policy)

    def workflow(
        self,
        kind: str,
        *,
        queue: str | None = None,
        retry: Retry | Mapping[str, Any] | None = None,
        timeout: float | None = None,
    ) -> Decorator:
        """As `task`, for a handler that does all its effects in `ctx.step`. It runs from the top on every attempt.

        `timeout` limits one attempt. `retry` is also the default of its steps.
        """
        return self._handler(kind, queue, None, PolicyOptions(retry=retry, timeout=timeout), workflow=True)

    def _handler(
        self,
        kind: str,
        queue: str | None,
        verify: Callable[..., Any] | None,
        policy: PolicyOptions,
        workflow: bool = False,
    ) -> Decorator:
        if not isinstance(cast(object, kind), str):
            raise TypeError('Name the kind of task, as in @agent.task("report").')
        if verify is not None and not callable(cast(object, verify)):
            raise TypeError("verify takes the function that reads the target back, as in verify=find_post.")
        declared = _declared(kind, policy, verify is not None, workflow)
        served = self.options.get("queues") or ()
        queue = served[0] if queue is None and len(served) == 1 else queue

        def register(function: Callable[..., Any]) -> Any:
            handler, reader = Function(function), verify and Function(verify)
            self._add(kind, Registered(declared, handler, reader, queue=queue))
            readers = [handler, reader] if reader else [handler]
            return Submitter(function, readers, kind, queue, self.destination).attach()

        return register

    def script(
        self,
        kind: str,
        command: str,
        *,
        verify: str | None = None,
        encoding: str = "utf-8",
        workflow: bool | None = None,
        description: str | None = None,
        **policy: Unpack[PolicyOptions],
    ) -> None:
        """Run a shell command for tasks of `kind`, as `onward agent --run` does, or `--workflow`."""
        script = {"command": command, "verify": verify, "encoding": checked_encoding(encoding)}
        self._add(
            kind,
            Registered(
                _declared(kind, policy, bool(verify), bool(workflow)), script=script, about={"description": description}
            ),
        )

    def using(self, **options: Unpack[AgentOptions]) -> Self:
        """A copy with the same handlers, and these options in place of its own."""
        other = copy.copy(self)
        other.options, other.kinds = self.options | _given(options), dict(self.kinds)
        return other

    def run(self) -> None:
        """Work until Ctrl-C or SIGTERM. Exit with status 2 if the server refuses the agent."""

        run_in_terminal(self.worker(), runs_handlers=True)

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
        handlers = self.handlers(self.verify_timeout, in_new_thread, watch_folder())
        runners = {kind: InProcess(each) for kind, each in handlers.items()}
        async with self.worker_for(runners, self.secrets()) as worker:
            with watching(asyncio.get_running_loop()), ExitStack() as undo:
                if runners and AGENT_PID not in os.environ:  # The processes that handlers start inherit it.
                    os.environ[AGENT_PID] = str(os.getpid())
                    undo.callback(os.environ.pop, AGENT_PID, None)
                yield worker

    @asynccontextmanager
    async def worker_for(self, handlers: Mapping[str, Runner], secrets: AgentSecrets) -> AsyncGenerator[Worker]:
        """`handlers` run the kinds that are not scripts."""
        options = self.options
        for name in ("verify_timeout", "max_worker_tasks", "max_worker_memory"):
            if not cast(float, options.get(name, 1)) > 0:
                raise OnwardError(f"{_OPTION_WORDS[name]} must be more than 0.")
        runners = {kind: handlers.get(kind) or self._script(**each.script or {}) for kind, each in self.kinds.items()}
        connect = partial(AsyncClient, options.get("url"), options.get("token"), retry_for=0)  # It has its own retries.
        async with SocketClient(options.get("url"), options.get("token")) as client:
            try:
                worker = Worker(
                    client,
                    runners,
                    policies={kind: each.policy for kind, each in self.kinds.items() if each.policy.model_fields_set},
                    name=options.get("name"),
                    labels=options.get("labels") or (),
                    queues=options.get("queues") or (),
                    slots=cast(int, options.get("slots", 1)),
                    grace=options.get("grace"),
                    heartbeat_client=connect,
                    secrets=secrets,
                    published=[self._description(kind, each, secrets) for kind, each in self.kinds.items()],
                )
            except ValueError as error:
                raise OnwardError(str(error)) from None
            yield worker

    @property
    def verify_timeout(self) -> float:
        return self.options.get("verify_timeout") or VERIFY_TIMEOUT

    def secrets(self) -> AgentSecrets:
        named = self.options.get("secrets") or ()
        for name in [named] if isinstance(named, str) else named:
            if isinstance(named, str) or name not in os.environ:
                # It is not quoted, in case it is the secret itself.
                raise OnwardError("A secret is given by the name of its variable, and one of those names is not set.")
        return AgentSecrets(named, filter(None, [self.options.get("token")]))

    def handlers(
        self, verify_timeout: float, start: Start, changed: Callable[[], str | None]
    ) -> dict[str, RunnerOf[BaseAttempt]]:
        found: dict[str, RunnerOf[BaseAttempt]] = {}
        for kind, (policy, function, verify, *_) in self.kinds.items():
            if function and policy.workflow:
                found[kind] = Workflow(function, start, Reading(verify_timeout, changed))
            elif function and verify:
                found[kind] = VerifiedHandler(function, verify, start, changed, verify_timeout)
            elif function:
                found[kind] = Handler(function, start)
        return found

    def _description(self, kind: str, known: Registered, secrets: AgentSecrets) -> KindDescription:
        served = self.options.get("queues") or ["default"]
        queue = known.queue or ("default" if "default" in served else served[0])
        declared = {"idempotent": known.policy.idempotent, "workflow": known.policy.workflow}
        fields = {**(publication.about(known.function) if known.function else known.about), **declared}
        with refusing_invalid():
            return publication.described({"kind": kind, "queue": queue, **fields}, Secrets(secrets))

    def _script(self, command: str, verify: str | None, encoding: str) -> Runner:
        script = Script(command, encoding=encoding)
        return Verified(script, ScriptReader(verify, encoding=encoding), self.verify_timeout) if verify else script

    def _add(self, kind: str, registered: Registered) -> None:
        if kind in self.kinds:
            raise ValueError(f"The kind {kind} has two handlers. Keep one.")
        self.kinds[kind] = registered


def _declared(kind: str, policy: PolicyOptions, reads_back: bool, workflow: bool) -> HandlerPolicy:
    if workflow and (reads_back or policy.get("idempotent")):
        raise ValueError(f"{kind} is a workflow, so each of its steps says whether it is idempotent or is read back.")
    if policy.get("verify_delay") is not None and not reads_back:
        raise ValueError(f"{kind} has a verify_delay, but no read-back. Give it verify too.")
    try:
        return HandlerPolicy.of(**policy, verify=reads_back or None, workflow=workflow or None)
    except ValidationError as error:
        raise ValueError(f"The policy of {kind} is wrong. {field_errors(error)[0]}") from None


def _given(options: AgentOptions) -> AgentOptions:
    known = AgentOptions.__annotations__
    for name in options.keys() - known.keys():
        meant = near_miss(name, known)
        hint = f"did you mean {meant}?" if meant else f"the options are {', '.join(known)}."
        raise TypeError(f"An agent has no option {name}; {hint}")
    return cast(AgentOptions, {name: value for name, value in options.items() if value is not None})

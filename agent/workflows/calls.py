"""From the arguments of a handler's call to the request that it stands for."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from pydantic import ValidationError

from ...client import tracing
from ...protocol.fields import field_errors
from ...protocol.submissions import Declaration, Submission
from ...protocol.workflows import Sleep, Spawn, StepStart, Wait
from ..handlers.arguments import UsedUp, hash_of
from ..handlers.errors import WorkflowError
from .step_function import StepFunction


class Plan(NamedTuple):
    """A step, as the handler has asked for it."""

    start: StepStart
    policy: Declaration
    function: StepFunction
    verify: StepFunction | None


def step(
    scope: str,
    name: str,
    function: Callable[..., Any],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    verify: Callable[..., Any] | None,
    policy: Mapping[str, Any],
    check_arguments: bool,
    handler: object = None,
) -> Plan:
    with _checked("step", name):
        if not callable(function):
            raise WorkflowError(f'Give step {name} a function, not its result, as in ctx.step("{name}", send, mail).')
        if verify is not None and not callable(verify):
            raise WorkflowError(f"verify takes the function that reads the target of step {name} back.")
        declared = Declaration.of(**policy, verify=verify is not None or None)
        if not (check_arguments or declared.idempotent):
            raise WorkflowError(f"Step {name} is not idempotent, so it cannot have check_arguments=False.")
        arguments = hash_of(scope, name, [function, args, kwargs], handler)
        work = StepFunction(name, function, args, kwargs)
        start = StepStart.of(name=name, policy=declared, arguments=arguments if check_arguments else None)
    return Plan(start, declared, work, verify and work.read_back(verify))


def sleep(name: str, seconds: float) -> Sleep:
    with _checked("sleep", name):
        return Sleep(name=name, seconds=seconds)


def wait(signal: str, name: str, timeout: float | None, alert_after: float | None) -> Wait:
    with _checked("wait_for", signal):
        return Wait.of(name=name, signal=signal, timeout=timeout, alert_after=alert_after)


def spawn(scope: str, name: str, kind: str, payload: object, detached: bool, options: Mapping[str, Any]) -> Spawn:
    with _checked("spawn", name):
        traceparent = options.get("traceparent") or tracing.traceparent()
        task = Submission.of(kind=kind, payload=payload, **{**options, "traceparent": traceparent})
        arguments = hash_of(scope, name, [kind, payload, task.id])
        return Spawn.of(name=name, task=task, detached=detached, arguments=arguments)


@contextmanager
def _checked(call: str, name: object) -> Generator[None]:
    if not isinstance(name, str) or not name:
        raise WorkflowError(f'ctx.{call} takes a name first, as in ctx.{call}("draft", …).')
    try:
        yield
    except ValidationError as error:
        raise WorkflowError(f"An argument of {call} {name} is wrong. {field_errors(error)[0]}") from None
    except UsedUp:
        raise WorkflowError(
            f"An argument of {call} {name} holds an iterator or an open file. A retry would find it used up, and a "
            "replay cannot compare it. Give it a list or a path, or make it inside a step."
        ) from None

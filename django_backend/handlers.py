"""An agent whose handlers are the project's tasks."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable, Generator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from traceback import format_exception
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import close_old_connections, reset_queries
from django.utils.module_loading import import_string

from ..agent import Agent, Context
from ..agent.handlers.function import never_finds
from ..client import Client
from ..protocol import limits
from .backend import Backend
from .discovery import AnyTask, all_tasks
from .framework import TaskContext, TaskError, TaskResultStatus, signals, task_backends
from .results import Arguments, errors_of, result

BACKEND_VARIABLE = "ONWARD_DJANGO_BACKEND"


def backend_named(alias: str) -> Backend:
    if alias in task_backends and isinstance(backend := task_backends[alias], Backend):
        return backend
    raise ImproperlyConfigured(f'Set TASKS[{alias!r}]["BACKEND"] to "onward.django.Backend", or name another backend.')


def agent_for(backend: Backend) -> Agent:
    settings = backend.settings
    agent, tasks = Agent(url=settings.url, queues=sorted(backend.queues)), all_tasks(settings.modules)
    if unknown := settings.policies.keys() - tasks.keys():
        raise ImproperlyConfigured(f"policies names {min(unknown)}, which is no task. Write its whole dotted path.")
    if not 0 < len(tasks) <= limits.MAX_OFFERED:
        raise ImproperlyConfigured(
            f"An agent serves from 1 to {limits.MAX_OFFERED} tasks, and the project has {len(tasks)}. "
            'Put tasks in an app\'s tasks.py, or list their modules in OPTIONS["modules"].'
        )
    for kind, task in tasks.items():
        policy = dict(settings.policies.get(kind, {}))
        if read_back := policy.get("verify"):
            if never_finds(function := import_string(read_back)):  # The wrapper would hide that from the agent.
                raise ImproperlyConfigured(f"The read-back {read_back} never returns evidence. Return what it finds.")
            policy["verify"] = partial(_read_back, function)
        agent.task(kind, queue=task.queue_name, **policy)(_handler(backend, task))
    return agent


def _handler(backend: Backend, task: AnyTask) -> Callable[..., object]:
    def handler(arguments: Arguments | None, context: Context) -> object:
        return _run(backend, task, arguments, context)

    handler.__name__, handler.__doc__ = task.module_path, task.func.__doc__
    return handler


def _run(backend: Backend, task: AnyTask, arguments: Arguments | None, context: Context) -> object:
    arguments, task = arguments or Arguments(), backend.bound(task, context.queue, task.priority)
    workers = [f"{socket.gethostname()}-{os.getpid()}"] * context.attempt
    earlier = _earlier_errors(context) if task.takes_context and context.attempt > 1 else []
    starts = [datetime.now(UTC)]
    as_result = partial(result, task, context.id, arguments, workers=workers, starts=starts, errors=earlier)

    def announce_end(status: TaskResultStatus, **how: Any) -> None:
        # A receiver's failure must not change the task's outcome.
        ended = as_result(status, finished_at=datetime.now(UTC), **how)
        signals.task_finished.send_robust(type(backend), task_result=ended)

    with _fresh_connections():
        signals.task_started.send_robust(type(backend), task_result=(running := as_result(TaskResultStatus.RUNNING)))
        first = [TaskContext(task_result=running)] if task.takes_context else []
        try:
            value = task.call(*first, *arguments.args, **arguments.kwargs)
        except Exception as error:
            path = f"{type(error).__module__}.{type(error).__qualname__}"
            failure = TaskError(exception_class_path=path, traceback="".join(format_exception(error)))
            announce_end(TaskResultStatus.FAILED, errors=[*earlier, failure])
            raise
        announce_end(TaskResultStatus.SUCCESSFUL, value=value)
        return value


def _earlier_errors(context: Context) -> list[TaskError]:
    with Client() as client:
        return errors_of(client.get(context.id), client)


def _read_back(function: Callable[..., object], arguments: Arguments | None) -> object:
    arguments = arguments or Arguments()
    with _fresh_connections():
        return function(*arguments.args, **arguments.kwargs)


@contextmanager
def _fresh_connections() -> Generator[None]:
    """What Django does around each request."""
    reset_queries()
    close_old_connections()
    try:
        yield
    finally:
        close_old_connections()

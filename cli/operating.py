"""`onward cancel` and `resolve`."""

from typing import Annotated, Literal

import typer

from ..client import Client, Task
from .common import AsJson, Reason, TaskId, Token, Url, say
from .output import print_json

ExpectedVersion = Annotated[int | None, typer.Option(help="Refuse if the task has changed since this version.")]


def cancel(
    id: TaskId,
    reason: Reason = None,
    expected_version: ExpectedVersion = None,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """End an unfinished task. A running script is stopped."""
    with Client(url, token) as client:
        _report(client.cancel(id, reason, expected_version=expected_version), as_json)


def resolve(
    id: TaskId,
    outcome: Annotated[Literal["succeeded", "failed", "retry"], typer.Option(help="What you found, or retry.")],
    reason: Reason = None,
    expected_version: ExpectedVersion = None,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Settle a task that is in doubt, once you have checked whether its work took effect."""
    with Client(url, token) as client:
        _report(client.resolve(id, outcome, reason, expected_version=expected_version), as_json)


def _report(task: Task, as_json: bool) -> None:
    if as_json:
        print_json(task)
    else:
        say(f"{task.id} is {task.status}.")

"""`onward signal` and `onward step`."""

from typing import Annotated

import typer

from ..common import TaskId
from ..option_groups import ServerOptions
from .fields import json_option


def signal(
    server: ServerOptions,
    id: TaskId,
    name: Annotated[str, typer.Argument(help="The signal's name.")],
    data: Annotated[str | None, typer.Option(metavar="JSON", help="What the wait returns. - reads the input.")] = None,
    key: Annotated[str | None, typer.Option(help="A signal with a repeated key is kept only once.")] = None,
) -> None:
    """Send a signal to a workflow. It is kept until the workflow waits for it."""
    kept = server.client.signal(id, name, json_option("--data", data), key=key)
    server.report(kept, f"Task {kept.id} has received the signal {kept.name}.")


def step(
    name: Annotated[str, typer.Argument(help="The step's name. Use each only once in a script.")],
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The program and its arguments.")],
    idempotent: Annotated[bool, typer.Option("--idempotent", help="Running it twice is harmless.")] = False,
    no_check_arguments: Annotated[
        bool, typer.Option("--no-check-arguments", help="With --idempotent: a replay may give it another command.")
    ] = False,
) -> None:
    """In a workflow's script: run a command once. A replay prints its stored output."""
    from ...agent.workflows.script_steps import ScriptStep

    raise typer.Exit(ScriptStep(name, command, idempotent, not no_check_arguments).run())

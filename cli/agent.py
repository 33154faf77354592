"""`onward agent`."""

import logging
from contextlib import suppress
from typing import Annotated

import typer

from .common import BadUse, Duration, Token, Url, say, warn


def agent(
    run: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND=COMMAND", help="Run COMMAND in the shell for tasks of KIND. Repeatable."),
    ] = None,
    name: Annotated[str | None, typer.Option(help="The agent's name.", show_default="HOSTNAME-PID")] = None,
    label: Annotated[list[str] | None, typer.Option(help="A label that this agent has. Repeatable.")] = None,
    queue: Annotated[list[str] | None, typer.Option(help="A queue to serve. Repeatable.", show_default="all")] = None,
    slots: Annotated[int, typer.Option(help="How many tasks to run at once.")] = 1,
    encoding: Annotated[str, typer.Option(help="The encoding of the scripts' output.")] = "utf-8",
    grace: Annotated[
        float | None,
        typer.Option(
            parser=Duration,
            metavar="DURATION",
            help="How long running scripts may go on after Ctrl-C or SIGTERM.",
            show_default="until they end",
        ),
    ] = None,
    url: Url = None,
    token: Token = None,
) -> None:
    """Claim tasks and run a command for each."""
    commands = _commands(run or [])

    import asyncio

    from ..agent import Script, Worker, run_until_stopped
    from ..client import AsyncClient

    async def work() -> None:
        async with AsyncClient(url, token) as client:
            try:
                runners = {kind: Script(command, encoding=encoding) for kind, command in commands.items()}
                worker = Worker(
                    client,
                    runners,
                    name=name,
                    labels=label or (),
                    queues=queue or (),
                    slots=slots,
                    grace=grace,
                )
            except ValueError as error:
                raise BadUse(str(error)) from None
            await run_until_stopped(worker)

    journal = logging.getLogger("onward.agent")
    journal.setLevel(logging.INFO)
    journal.addHandler(_Journal())
    asyncio.run(work())


def _commands(pairs: list[str]) -> dict[str, str]:
    example = '--run "report=python report.py"'
    if not pairs:
        raise BadUse(f"Say what to run, as in {example}.")
    commands: dict[str, str] = {}
    for pair in pairs:
        kind, _, command = pair.partition("=")
        kind = kind.strip()
        if not kind or not command.strip():
            raise BadUse(f"--run takes KIND=COMMAND, as in {example}; got {pair!r}.")
        if kind in commands:
            raise BadUse(f"--run gives two commands for {kind}. Keep one.")
        commands[kind] = command
    return commands


class _Journal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # A closed pipe or a full disk is no reason to end running scripts.
            (warn if record.levelno >= logging.WARNING else say)(record.getMessage())

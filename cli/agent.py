"""`onward agent`."""

from typing import Annotated

import typer

from .common import BadUse, Duration, Token, Url


def agent(
    handlers: Annotated[
        str | None, typer.Argument(metavar="[MODULE:OBJECT]", help="A Python Agent, such as jobs:agent.")
    ] = None,
    run: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND=COMMAND", help="Run COMMAND in the shell for tasks of KIND. Repeatable."),
    ] = None,
    verify: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND=COMMAND", help="The read-back for KIND: exit 0 if found, 1 if absent. Repeatable."),
    ] = None,
    verify_timeout: Annotated[
        float | None,
        typer.Option(parser=Duration, metavar="DURATION", help="How long a read-back may take.", show_default="60s"),
    ] = None,
    name: Annotated[str | None, typer.Option(help="The agent's name.", show_default="HOSTNAME-PID")] = None,
    label: Annotated[list[str] | None, typer.Option(help="A label that this agent has. Repeatable.")] = None,
    queue: Annotated[list[str] | None, typer.Option(help="A queue to serve. Repeatable.", show_default="all")] = None,
    slots: Annotated[int | None, typer.Option(help="How many tasks to run at once.", show_default="1")] = None,
    encoding: Annotated[str, typer.Option(help="The encoding of the scripts' output.")] = "utf-8",
    grace: Annotated[
        float | None,
        typer.Option(
            parser=Duration,
            metavar="DURATION",
            help="How long running tasks may go on after Ctrl-C or SIGTERM.",
            show_default="until they end",
        ),
    ] = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print only warnings.")] = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Claim tasks, and run a command or a Python handler for each."""
    commands, read_backs = _commands("--run", run or []), _commands("--verify", verify or [])
    if not commands and handlers is None:
        raise BadUse('Say what to run, as in --run "report=python report.py", or jobs:agent for Python handlers.')
    for kind in read_backs.keys() - commands.keys():
        raise BadUse(f"--verify names {kind}, which no --run does. Add one; a Python handler takes verify= instead.")

    from ..agent import Agent
    from ..agent.journal import print_journal
    from ..agent.loading import load_agent

    chosen = (Agent() if handlers is None else load_agent(handlers)).using(
        name=name,
        labels=label or None,
        queues=queue or None,
        slots=slots,
        grace=grace,
        verify_timeout=verify_timeout,
        url=url,
        token=token,
    )
    try:
        for kind, command in commands.items():
            chosen.script(kind, command, verify=read_backs.get(kind), encoding=encoding)
    except ValueError as error:
        raise BadUse(str(error)) from None
    print_journal(quiet=quiet)
    chosen.run()


def _commands(option: str, pairs: list[str]) -> dict[str, str]:
    commands: dict[str, str] = {}
    for pair in pairs:
        kind, _, command = pair.partition("=")
        kind = kind.strip()
        if not kind or not command.strip():
            raise BadUse(f'{option} takes KIND=COMMAND, as in {option} "report=python report.py"; got {pair!r}.')
        if kind in commands:
            raise BadUse(f"{option} gives two commands for {kind}. Keep one.")
        commands[kind] = command
    return commands

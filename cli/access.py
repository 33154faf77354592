"""`onward token` and `onward open`."""

import sys
from datetime import datetime
from typing import Annotated

import typer

from ..domain.access import Role
from ..protocol.tokens import Token
from .common import say, time_option, warn
from .option_groups import Commands, ServerOptions
from .output import print_table, when

app = Commands(help="Make, list and revoke tokens.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="It is the actor of the events that the token causes.")]


@app.command()
def create(
    server: ServerOptions,
    name: Name,
    role: Annotated[Role, typer.Option()],
    agent: Annotated[str | None, typer.Option(help="Bind an agent's token to this agent name.")] = None,
    queue: Annotated[list[str] | None, typer.Option(help="Limit it to this queue. Repeatable.")] = None,
    kind: Annotated[list[str] | None, typer.Option(help="Limit it to this kind. Repeatable.")] = None,
    group: Annotated[str | None, typer.Option(help="Limit it to this group, which its tasks then get.")] = None,
    id_prefix: Annotated[
        str | None, typer.Option(help="Limit it to the ids that begin so. With --group, the default is GROUP:")
    ] = None,
    expires: Annotated[datetime | None, time_option("When it stops working: a time, or a delay such as 30d.")] = None,
) -> None:
    """Make a token, and print it this once."""
    made = server.client.create_token(
        name,
        role,
        agent=agent,
        queues=queue or None,
        kinds=kind or None,
        group=group,
        id_prefix=id_prefix,
        expires_at=expires,
    )
    server.exit_if_json(made)
    warn("Give this to its user as ONWARD_TOKEN. It cannot be shown again.")
    if made.id_prefix and not id_prefix:
        warn(f"The ids of its tasks begin with {made.id_prefix}")
    say(made.token)


@app.command("list")
def list_tokens(server: ServerOptions) -> None:
    """List tokens, without their secrets."""
    found = server.client.tokens()
    server.exit_if_json(found)
    print_table(
        ["NAME", "ROLE", "AGENT", "SCOPE", "CREATED", "BY", "EXPIRES", "REVOKED"],
        (
            (
                t.name,
                t.role,
                t.agent,
                _scope(t),
                when(t.created_at),
                t.created_by,
                when(t.expires_at),
                when(t.revoked_at),
            )
            for t in found.items
        ),
        empty="No tokens but the admin's. Make one with `onward token create NAME --role ROLE`.",
    )


@app.command()
def revoke(server: ServerOptions, name: Name) -> None:
    """Revoke a token for good."""
    revoked = server.client.revoke_token(name)
    server.report(revoked, f"{name} is revoked.")


def _scope(token: Token) -> str:
    limits = {
        "queues": ", ".join(token.queues),
        "kinds": ", ".join(token.kinds),
        "group": token.group,
        "ids": token.id_prefix and f"{token.id_prefix}…",
    }
    return "; ".join(f"{name} {value}" for name, value in limits.items() if value)


def open_console(
    server: ServerOptions,
    browser: Annotated[bool, typer.Option(help="On a terminal, also open it in a browser.")] = True,
) -> None:
    """Print a link that signs you in to the web console."""
    link = server.client.connection.url + server.client.sign_in_link().path
    server.exit_if_json({"url": link})
    say(link)
    warn("It works once, within ten minutes.")
    if browser and sys.stdout.isatty():
        typer.launch(link)

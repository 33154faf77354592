"""`onward token` and `onward open`."""

import sys
from typing import Annotated

import typer

from ..client import Client
from ..domain.access import Role
from .common import AsJson, Token, Url, say, warn
from .output import print_json, print_table, when

app = typer.Typer(help="Make, list and revoke tokens.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="It is the actor of the events that the token causes.")]


@app.command()
def create(
    name: Name,
    role: Annotated[Role, typer.Option()],
    agent: Annotated[str | None, typer.Option(help="Bind an agent's token to this agent name.")] = None,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Make a token, and print it this once."""
    with Client(url, token) as client:
        made = client.create_token(name, role, agent=agent)
    if as_json:
        return print_json(made)
    warn("Give this to its user as ONWARD_TOKEN. It cannot be shown again.")
    return say(made.token)


@app.command("list")
def list_tokens(as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """List tokens, without their secrets."""
    with Client(url, token) as client:
        found = client.tokens()
    if as_json:
        return print_json(found)
    return print_table(
        ["NAME", "ROLE", "AGENT", "CREATED", "BY", "REVOKED"],
        ((t.name, t.role, t.agent, when(t.created_at), t.created_by, when(t.revoked_at)) for t in found.items),
        empty="No tokens but the admin's. Make one with `onward token create NAME --role ROLE`.",
    )


@app.command()
def revoke(name: Name, as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """Revoke a token for good."""
    with Client(url, token) as client:
        revoked = client.revoke_token(name)
    return print_json(revoked) if as_json else say(f"{name} is revoked.")


def open_console(
    browser: Annotated[bool, typer.Option(help="On a terminal, also open it in a browser.")] = True,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Print a link that signs you in to the web console."""
    with Client(url, token) as client:
        link = client.connection.url + client.sign_in_link().path
    if as_json:
        return print_json({"url": link})
    say(link)
    warn("It works once, within ten minutes.")
    if browser and sys.stdout.isatty():
        typer.launch(link)
    return None

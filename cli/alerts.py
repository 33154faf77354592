"""`onward alerts`."""

from typing import Annotated

import typer

from ..client import Client
from .common import AsJson, Reason, Token, Url, say
from .output import age, print_json, when
from .tasks.diagnosis import print_finding

app = typer.Typer(invoke_without_command=True)


@app.callback()
def alerts(
    context: typer.Context,
    closed: Annotated[bool, typer.Option("--closed", help="Also the latest to close.")] = False,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """List the open alerts, worst first."""
    if context.invoked_subcommand:
        return None
    with Client(url, token) as client:
        found = client.alerts(closed=closed)
    if as_json:
        return print_json(found)
    say(f"{sum(not each.closed_at for each in found.items) or 'No'} open.")
    for alert in found.items:
        state = f"closed {when(alert.closed_at)}" if alert.closed_at else f"open for {age(alert.opened_at)}"
        seen = f", acknowledged by {alert.acknowledged_by}" if alert.acknowledged_by else ""
        print_finding(alert, f"{alert.id}  {alert.type}  ({state}{seen})")
    return None


@app.command()
def ack(
    id: Annotated[str, typer.Argument(help="The alert's id.")],
    reason: Reason = None,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Say that someone is on it. It stays open until its cause is gone."""
    with Client(url, token) as client:
        alert = client.acknowledge(id, reason)
    return print_json(alert) if as_json else say(f"{alert.id} is acknowledged by {alert.acknowledged_by}.")

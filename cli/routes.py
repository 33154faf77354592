"""`onward routes`."""

from typing import Annotated

import typer

from ..client import Client
from ..protocol.routes import Route
from .common import AsJson, Duration, Reason, Token, Url, say
from .output import print_json, print_table, when

app = typer.Typer(invoke_without_command=True)

Name = Annotated[str, typer.Argument(help="The route. A task's is its kind, unless it names another.")]
_ANSWERS = {True: "yes", False: "no", None: "unknown"}


@app.callback()
def routes(context: typer.Context, as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """Show the health of the outside services that tasks depend on."""
    if context.invoked_subcommand:
        return None
    with Client(url, token) as client:
        found = client.routes()
    if as_json:
        return print_json(found)
    rows = ((each.name, each.verdict, _breaker(each), each.message) for each in found.items)
    return print_table(["ROUTE", "VERDICT", "BREAKER", "MESSAGE"], rows, empty="No route was used in the last day.")


@app.command()
def show(name: Name, as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """Show a route's verdict, and the five signs behind it."""
    with Client(url, token) as client:
        _print(client.route(name), as_json)


@app.command()
def breaker(
    name: Name,
    on: Annotated[bool, typer.Option("--on/--off", help="Hold its tasks during an outage.")],
    probe_interval: Annotated[
        float | None, typer.Option(parser=Duration, metavar="DURATION", help="The time between probe tasks.")
    ] = None,
    reason: Reason = None,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Switch a route's breaker on or off."""
    with Client(url, token) as client:
        _print(client.set_breaker(name, on, probe_interval=probe_interval, reason=reason), as_json)


@app.command()
def probe(
    name: Name,
    ok: Annotated[bool, typer.Option("--ok/--failed", help="How your own check of the service went.")],
    http_status: Annotated[int | None, typer.Option(help="The status that it failed with.")] = None,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Report a probe, from a monitor."""
    error = None if ok else {"message": "The probe failed.", "http_status": http_status}
    with Client(url, token) as client:
        _print(client.report_probe(name, ok, error), as_json)


def _breaker(route: Route) -> str:
    return f"holding since {when(route.held_since)}" if route.held_since else "on" if route.breaker else "off"


def _print(route: Route, as_json: bool) -> None:
    if as_json:
        return print_json(route)
    say(f"{route.name}: {route.verdict}. Its breaker is {_breaker(route)}.\n{route.message}\n")
    rows = ((name, _ANSWERS[sign.value], sign.message) for name, sign in route.signs.items())
    return print_table(["SIGN", "HOLDS", "FACTS"], rows)

import shlex
from typing import Annotated, Any

import typer

from ..domain.alerts.webhooks import Format
from ..domain.text import count
from ..protocol.webhooks import Webhook
from .common import say, warn
from .option_groups import Commands, ServerOptions
from .output import Cell, print_table, when

app = Commands(
    help="Send alerts to a service or a chat bot, or tell an application of tasks that end.", no_args_is_help=True
)

Name = Annotated[str, typer.Argument(help="The webhook's name.")]


def _of_tasks(flag: str, which: str) -> Any:
    return typer.Option(flag, help=f"As --tasks, but only those {which}. Repeatable.")


@app.command("set")
def set_webhook(
    server: ServerOptions,
    name: Name,
    target: Annotated[str, typer.Argument(envvar="ONWARD_WEBHOOK_URL", help="The receiver's URL.")],
    format: Annotated[Format, typer.Option(help="The kind of receiver.")] = "standard",
    secret: Annotated[str | None, typer.Option(envvar="ONWARD_WEBHOOK_SECRET", help="For signing.")] = None,
    types: Annotated[list[str] | None, typer.Option("--type", help="Send only this alert type. Repeatable.")] = None,
    tasks: Annotated[bool, typer.Option("--tasks", help="Send tasks that end, and no alerts.")] = False,
    queues: Annotated[list[str] | None, _of_tasks("--queue", "in this queue")] = None,
    kinds: Annotated[list[str] | None, _of_tasks("--kind", "of this kind")] = None,
    statuses: Annotated[list[str] | None, _of_tasks("--status", "that end with this status")] = None,
) -> None:
    """Make or replace a webhook. A standard one with no secret is given one, printed this once."""
    wanted = {"queues": queues or [], "kinds": kinds or [], "statuses": statuses or []}
    chosen = wanted if tasks or any(wanted.values()) else None
    saved = server.client.set_webhook(name, target, format=format, secret=secret, types=types, tasks=chosen)
    server.exit_if_json(saved)
    done = f"{name} sends {'tasks that end' if chosen else 'alerts'} to its URL on {saved.origin}."
    done += f" Try it with `onward webhook test {shlex.quote(name)}`."
    if saved.secret:
        warn(f"{done}\nGive this signing secret to the receiver. It cannot be shown again.")
    say(saved.secret or done)


@app.command("list")
def list_webhooks(server: ServerOptions) -> None:
    """List webhooks and how their deliveries go, without their URLs' paths or their secrets."""
    found = server.client.webhooks()
    server.exit_if_json(found)
    print_table(
        ["NAME", "STATE", "FORMAT", "TO", "TYPES", "PENDING", "DROPPED", "LAST SUCCESS", "LAST ERROR"],
        map(_row, found.items),
        empty="No webhooks. Make one with `onward webhook set NAME URL`.",
    )


@app.command()
def remove(server: ServerOptions, name: Name) -> None:
    """Remove a webhook, and the messages that it has not taken."""
    removed = server.client.remove_webhook(name)
    server.report(removed, f"{name} is removed, with {count(removed.pending, 'message')} unsent.")


@app.command()
def test(server: ServerOptions, name: Name) -> None:
    """Send a test message now. Exit 1 if the receiver does not take it."""
    trial = server.client.test_webhook(name)
    server.report(trial, trial.error or f"{name} took the test message.")
    raise typer.Exit(0 if trial.ok else 1)


def _row(of: Webhook) -> tuple[Cell, ...]:
    error = of.last_error and f"{when(of.last_error_at)} {of.last_error}"
    types = ", ".join(of.types) or "all"
    if of.tasks:
        types = "; ".join(["tasks", *(f"{name} {', '.join(values)}" for name, values in of.tasks if values)])
    state = "disabled" if of.disabled else "enabled"
    return of.name, state, of.format, of.origin, types, of.pending, of.dropped, when(of.last_success_at), error

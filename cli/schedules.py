"""`onward schedule`."""

from datetime import datetime
from typing import Annotated, Any

import typer

from ..client import Client
from ..domain.schedules.due_ticks import MAX_COUNTED
from ..domain.schedules.schedule import Missed, Overlap
from ..domain.text import count
from ..protocol import wire
from ..protocol.schedules import Schedule, ScheduleSummary, Tick
from .common import AsJson, Reason, Token, Url, parse_time, say
from .option_groups import with_groups
from .output import clipped, print_fields, print_json, print_table, when
from .tasks.fields import Fields, json_option, option
from .tasks.wait import wait_for

app = typer.Typer(invoke_without_command=True)

_CRON_HELP = 'Minute, hour, day, month and weekday, in quotes: "30 2 * * mon-fri".'

Name = Annotated[str, typer.Argument(help="The schedule.")]
Zone = Annotated[str, typer.Option("--timezone", help="The zone of the cron line, such as Asia/Shanghai.")]

_CAUSES = {"missed": "no server was up", "overlap": "the last task had not ended", "changed": "the schedule changed"}


@app.callback()
def schedule(context: typer.Context, as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """Submit tasks at the times of a cron line."""
    if not context.invoked_subcommand:
        list_schedules(as_json, url, token)


@app.command("set")
@with_groups
def set_schedule(
    *,
    name: Name,
    kind: Annotated[str, typer.Argument(help="Which handler runs its tasks.")],
    cron: Annotated[str, typer.Option(help=_CRON_HELP)],
    timezone: Zone = "UTC",
    missed: Annotated[Missed, typer.Option(help="Which ticks to run after an outage.")] = "latest",
    overlap: Annotated[Overlap, typer.Option(help="What a tick does while the last task has not ended.")] = "skip",
    paused: Annotated[bool, typer.Option("--paused", help="Save it, and fire nothing until it is resumed.")] = False,
    fields: Fields,
    stages: Annotated[str | None, option(metavar="JSON", help="As for submit.")] = None,
    reason: Reason = None,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Make a schedule, or replace the whole of one. A paused one stays paused."""
    task: dict[str, Any] = {**fields.given(), "kind": kind, "stages": json_option("--stages", stages, parsed=True)}
    with Client(url, token) as client:
        saved = client.set_schedule(
            name, cron, task, timezone=timezone, missed=missed, overlap=overlap, paused=paused or None, reason=reason
        )
    _print(saved, as_json)


@app.command("list")
def list_schedules(as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """List the schedules."""
    with Client(url, token) as client:
        found = client.schedules()
    if as_json:
        return print_json(found)
    return print_table(
        ["SCHEDULE", "CRON", "ZONE", "KIND", "NEXT", "LAST TICK", "LAST TASK"],
        (
            (s.name, s.cron, s.timezone, s.kind, _next(s), s.last_tick and s.last_tick.outcome, _last_task(s))
            for s in found.items
        ),
        empty='There are no schedules. Make one: onward schedule set NAME KIND --cron "0 9 * * *"',
    )


@app.command()
def show(name: Name, as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """Show a schedule, its next times and its latest ticks."""
    with Client(url, token) as client:
        _print(client.schedule(name), as_json)


@app.command()
def pause(name: Name, reason: Reason = None, as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """Stop its ticks. The tasks that it has made go on."""
    with Client(url, token) as client:
        changed = client.pause_schedule(name, reason)
    return print_json(changed) if as_json else say(f"Schedule {name} is paused.")


@app.command()
def resume(name: Name, reason: Reason = None, as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """Go on from now. The ticks of the pause are not made up for."""
    with Client(url, token) as client:
        changed = client.resume_schedule(name, reason)
    return print_json(changed) if as_json else say(f"Schedule {name} next fires on {_next(changed)}.")


@app.command()
def run(
    name: Name,
    tick: Annotated[
        datetime | None, typer.Option(parser=parse_time, metavar="TIME", help="One of its past times. Default: now.")
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Follow the task, as submit --wait does.")] = False,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Make its task at once, in spite of a pause or an overlap, and print the id. No tick gets a second task."""
    with Client(url, token) as client:
        made = client.run_schedule(name, tick)
        if wait:
            return wait_for(client, made, as_json)
    return print_json(made) if as_json else say(made.id)


@app.command()
def remove(name: Name, reason: Reason = None, as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """Remove a schedule. Its tasks and its history stay."""
    with Client(url, token) as client:
        removed = client.remove_schedule(name, reason)
    return print_json(removed) if as_json else say(f"Schedule {name} is removed.")


@app.command()
def preview(
    cron: Annotated[str, typer.Argument(help=_CRON_HELP)],
    timezone: Zone = "UTC",
    after: Annotated[datetime | None, typer.Option(parser=parse_time, metavar="TIME", help="Default: now.")] = None,
    count: Annotated[int, typer.Option(help="How many times to show.")] = 10,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Show the next times of a cron line, and save nothing."""
    with Client(url, token) as client:
        found = client.preview_schedule(cron, timezone, after=after, count=count)
    return print_json(found) if as_json else say("\n".join(map(_in_its_zone, found.next)))


def _in_its_zone(tick: datetime) -> str:
    return f"{tick:%a} {tick.isoformat(sep=' ')}"


def _next(found: ScheduleSummary) -> str:
    return _in_its_zone(found.next[0]) if found.next else "paused" if found.paused else "never"


def _last_task(found: ScheduleSummary) -> str | None:
    return found.last_task and f"{found.last_task.id} ({found.last_task.status})"


def _detail(tick: Tick) -> str | None:
    if tick.cause is None:
        return tick.problem or f"{tick.task_id}{f', by {tick.actor}' if tick.by_hand else ''}"
    ticks = count(tick.count, "tick") if tick.count else f"over {MAX_COUNTED:,} ticks"
    return _CAUSES[tick.cause] + ("" if tick.count == 1 else f"; {ticks}, from {when(tick.first)}")


def _print(found: Schedule, as_json: bool) -> None:
    if as_json:
        return print_json(found)
    print_fields(
        [
            ("schedule", found.name),
            ("cron", f"{found.cron} ({found.timezone})"),
            ("task", clipped(wire.encode(found.task).decode())),
            ("missed", found.missed),
            ("overlap", found.overlap),
            ("paused", (found.pause_reason or "yes") if found.paused else None),
            ("next", "\n".join(map(_in_its_zone, found.next))),
            ("last task", _last_task(found)),
        ]
    )
    if found.ticks:
        say()
        print_table(["TICK", "OUTCOME", ""], ((when(each.tick), each.outcome, _detail(each)) for each in found.ticks))
    return None

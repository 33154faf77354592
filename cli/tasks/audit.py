from datetime import datetime
from typing import Annotated

import typer

from ...protocol.tasks import Event
from ..common import time_option, warn
from ..option_groups import ServerOptions, with_groups
from ..output import print_json, print_table, progress_bar, when
from .show import event_details

Moment = Annotated[datetime | None, time_option("A time, or so long ago: 2h.", past=True)]


@with_groups
def audit(
    server: ServerOptions,
    actor: Annotated[str | None, typer.Option(help="The name of the token that caused it.")] = None,
    type: Annotated[list[str] | None, typer.Option(help="Such as Cancelled. Repeatable.")] = None,
    task: Annotated[str | None, typer.Option(help="A task's id.")] = None,
    since: Moment = None,
    until: Moment = None,
    limit: Annotated[int, typer.Option(min=1, max=100_000)] = 50,
    cursor: Annotated[str | None, typer.Option(help="Go on from an earlier search.")] = None,
) -> None:
    """Search the log, newest first."""
    events: list[Event] = []
    with progress_bar("found", limit) as advance:
        while True:
            size = min(limit - len(events), 1000)
            page = server.client.audit(
                actor=actor, type=type, task=task, since=since, until=until, limit=size, cursor=cursor
            )
            events, cursor = events + page.items, page.next_cursor
            advance(len(events))
            if cursor is None or len(events) == limit:
                break
    if server.as_json:
        return print_json({"items": events, "next_cursor": cursor})
    rows = ((e.position, when(e.at), e.stream, e.type, e.actor, event_details(e)) for e in events)
    print_table(["POSITION", "AT", "STREAM", "EVENT", "ACTOR", "DETAILS"], rows, empty="No events match.")
    return warn(f"There may be more: add --cursor {cursor}") if cursor else None

"""`onward list`, `show`, `history` and `logs`."""

from datetime import datetime
from functools import partial
from typing import Annotated, Any

import typer

from ..client import Client, Task
from ..domain.text import span
from ..protocol import wire
from ..protocol.tasks import Event, LogChunk
from .common import AsJson, TaskId, Token, Url, parse_time, say, warn
from .output import age, clipped, print_fields, print_json, print_table, status, when
from .waiting import LogPrinter

Statuses = Annotated[list[str] | None, typer.Option("--status", help="Repeatable.", rich_help_panel="Filter")]
Queue = Annotated[str | None, typer.Option("--queue", rich_help_panel="Filter")]
Kind = Annotated[str | None, typer.Option("--kind", rich_help_panel="Filter")]
Agent = Annotated[str | None, typer.Option("--agent", help="Its latest attempt's.", rich_help_panel="Filter")]
Tag = Annotated[str | None, typer.Option("--tag", rich_help_panel="Filter")]
NeverClaimed = Annotated[bool, typer.Option("--never-claimed", rich_help_panel="Filter")]


def list_tasks(
    statuses: Statuses = None,
    queue: Queue = None,
    kind: Kind = None,
    agent: Agent = None,
    tag: Tag = None,
    never_claimed: NeverClaimed = False,
    limit: Annotated[int, typer.Option(min=1, max=1000)] = 50,
    cursor: Annotated[str | None, typer.Option(help="Go on from an earlier page.")] = None,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """List tasks, newest first."""
    with Client(url, token) as client:
        page = client.list_tasks(
            status=statuses,
            queue=queue,
            kind=kind,
            agent=agent,
            tag=tag,
            never_claimed=never_claimed or None,
            limit=limit,
            cursor=cursor,
        )
    if as_json:
        return print_json(page)
    print_table(
        ["ID", "STATUS", "KIND", "QUEUE", "AGE", "MESSAGE"],
        ((t.id, status(t.status), t.kind, t.queue, age(t.created_at), clipped(t.message)) for t in page.items),
        empty="No tasks match.",
    )
    if page.next_cursor:
        warn(f"There are more: add --cursor {page.next_cursor}")
    return None


def show(
    id: TaskId,
    at: Annotated[
        datetime | None,
        typer.Option(
            parser=partial(parse_time, direction=-1), metavar="TIME", help="As it stood then, or so long ago."
        ),
    ] = None,
    version: Annotated[int | None, typer.Option(help="As it stood at this version.")] = None,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Show a task, now or as it once stood."""
    with Client(url, token) as client:
        task = client.get(id, at=at, version=version)
    (print_json if as_json else print_task)(task)


def print_task(task: Task) -> None:
    def exact(raw: wire.RawJson) -> str | None:
        return None if raw.text == "null" else clipped(raw.text, 2000)

    print_fields(
        [
            ("id", task.id),
            ("status", status(task.status)),
            ("message", task.message),
            ("kind", task.kind),
            ("queue", task.queue),
            ("labels", ", ".join(task.labels)),
            ("assignee", task.assignee),
            ("tags", ", ".join(task.tags)),
            ("priority", task.priority or None),
            ("not before", when(task.not_before)),
            ("timeout", task.timeout and span(task.timeout)),
            ("idempotent", "yes" if task.idempotent else "no"),
            ("submitted", f"{when(task.created_at)} by {task.submitted_by} ({task.trigger})"),
            ("started", when(task.started_at)),
            ("finished", when(task.finished_at)),
            ("version", task.version),
            ("payload", exact(task.payload_json)),
            ("progress", exact(task.progress_json)),
            ("result", exact(task.result_json)),
            ("evidence", exact(task.evidence_json)),
        ]
    )
    if task.attempts:
        say()
        print_table(
            ["ATTEMPT", "AGENT", "STARTED", "ENDED", "OUTCOME", "ERROR"],
            (
                (
                    a.number,
                    a.agent,
                    when(a.started_at),
                    when(a.ended_at),
                    a.outcome,
                    a.error and a.error.message,
                )
                for a in task.attempts
            ),
        )


def history(id: TaskId, as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """Show all that has happened to a task: what, when, who and why."""
    with Client(url, token) as client:
        page = client.history(id, limit=1000)
        events = page.items
        while page.next_cursor:
            page = client.history(id, limit=1000, cursor=page.next_cursor)
            events += page.items
    if as_json:
        return print_json({"items": events, "next_cursor": None})
    rows = ((each.version, when(each.at), each.type, each.actor, event_details(each)) for each in events)
    return print_table(["VERSION", "AT", "EVENT", "ACTOR", "DETAILS"], rows)


def event_details(event: Event) -> str:
    def spelled(value: Any) -> str:
        return clipped(value if isinstance(value, str) else wire.encode(value).decode())

    dull = ("attempt_id", "retry")
    shown = {name: spelled(value) for name, value in event.data.items() if value and name not in dull}
    return " ".join(f"{name}={value}" for name, value in shown.items() if value != "null")


def logs(
    id: TaskId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the task is settled.")] = False,
    attempt: Annotated[int | None, typer.Option(help="Only this attempt's.")] = None,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Print a task's output."""
    printer = _Collector() if as_json else LogPrinter()
    with Client(url, token) as client:
        printer.catch_up(client, id, attempt, follow)
    if isinstance(printer, _Collector):
        print_json({"items": printer.chunks})
    printer.end_line()


class _Collector(LogPrinter):
    def __init__(self) -> None:
        super().__init__()
        self.chunks: list[LogChunk] = []

    def print(self, chunk: LogChunk) -> None:
        self.chunks.append(chunk)

"""`onward submit`."""

import json
import sys
from datetime import datetime
from typing import Annotated, Any

import typer

from ..client import Client
from ..protocol.wire import RawJson
from .common import AsJson, BadUse, Duration, Token, Url, parse_time, say
from .output import print_json
from .waiting import wait_for


def submit(
    kind: Annotated[str, typer.Argument(help="Which handler runs it.")],
    payload: Annotated[str | None, typer.Option("--payload", "-p", help="JSON, or - to read it from stdin.")] = None,
    id: Annotated[str | None, typer.Option("--id", help="Your key for it. Makes submitting safe to repeat.")] = None,
    queue: Annotated[str | None, typer.Option(help="The group that limits apply to.")] = None,
    label: Annotated[list[str] | None, typer.Option(help="The agent must have it. Repeatable.")] = None,
    assignee: Annotated[str | None, typer.Option(help="The one agent that may claim it.")] = None,
    tag: Annotated[list[str] | None, typer.Option(help="For finding it. Repeatable.")] = None,
    priority: Annotated[int | None, typer.Option(help="Higher goes first.")] = None,
    not_before: Annotated[
        datetime | None,
        typer.Option(parser=parse_time, metavar="TIME", help="A time, or a delay such as 10m."),
    ] = None,
    timeout: Annotated[float | None, typer.Option(parser=Duration, help="The longest one attempt may run.")] = None,
    idempotent: Annotated[bool | None, typer.Option(help="Running it twice is harmless.")] = None,
    retry: Annotated[str | None, typer.Option(help="The retry policy, as JSON.")] = None,
    max_attempts: Annotated[int | None, typer.Option(help="Short for retry.max_attempts.")] = None,
    trigger: Annotated[str, typer.Option(help="Where it came from.")] = "cli",
    wait: Annotated[bool, typer.Option("--wait", help="Show its output; exit 1 unless it succeeds.")] = False,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Submit a task, and print its id."""
    policy = json_object("--retry", retry)
    if max_attempts is not None:
        policy = {**(policy or {}), "max_attempts": max_attempts}
    with Client(url, token) as client:
        task = client.submit(
            kind,
            json_option("--payload", payload),
            id=id,
            queue=queue,
            labels=label,
            assignee=assignee,
            tags=tag,
            priority=priority,
            not_before=not_before,
            timeout=timeout,
            idempotent=idempotent,
            retry=policy,
            trigger=trigger,
        )
        if wait:
            wait_for(client, task, as_json)
        elif as_json:
            print_json(task)
        else:
            say(task.id)


def json_option(option: str, text: str | None) -> RawJson | None:
    if text is None:
        return None
    try:
        return RawJson.parse(_standard_input() if text == "-" else text)
    except ValueError as error:
        raise BadUse(f"""{option} is not valid JSON: {error}. Write it like '{{"name": "value"}}'.""") from None


def json_object(option: str, text: str | None) -> dict[str, Any] | None:
    raw = json_option(option, text)
    if raw and not raw.text.startswith("{"):
        raise BadUse(f"{option} must be a JSON object.")
    return raw and raw.value


def _standard_input() -> str:
    data = sys.stdin.buffer.read()
    return data.decode(json.detect_encoding(data))

"""`onward submit`."""

from typing import Annotated

import typer

from ..client import Client
from .common import AsJson, Token, Url, say
from .fields import Fields
from .groups import with_groups
from .output import print_json
from .waiting import wait_for


@with_groups
def submit(
    *,
    kind: Annotated[str, typer.Argument(help="Which handler runs it.")],
    id: Annotated[str | None, typer.Option("--id", help="Your key for it. Makes submitting safe to repeat.")] = None,
    fields: Fields,
    trigger: Annotated[str, typer.Option(help="Where it came from.")] = "cli",
    wait: Annotated[bool, typer.Option("--wait", help="Show its output; exit 1 unless it succeeds.")] = False,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Submit a task, and print its id."""
    with Client(url, token) as client:
        task = client.submit(kind, id=id, trigger=trigger, **fields.given())
        if wait:
            wait_for(client, task, as_json)
        elif as_json:
            print_json(task)
        else:
            say(task.id)

"""`onward submit`."""

from typing import Annotated, Any

import typer

from ...client import Client
from ..common import AsJson, BadUse, Token, Url, say
from ..option_groups import with_groups
from ..output import print_json
from ..tables.sources import SourceOptions
from .fields import Fields, json_option, option
from .submit_file import submit_file
from .submit_rows import read_submissions
from .wait import wait_for


@with_groups
def submit(
    *,
    kind: Annotated[str | None, typer.Argument(help="Which handler runs it.")] = None,
    file: Annotated[str | None, typer.Option(help="Submit a file of tasks. Other options fill its gaps.")] = None,
    id: Annotated[str | None, typer.Option("--id", help="Your key for it. Makes submitting safe to repeat.")] = None,
    fields: Fields,
    reading: SourceOptions,
    stages: Annotated[str | None, option(metavar="JSON", help='Such as [{"name": "dev"}, {"name": "test"}].')] = None,
    trigger: Annotated[str, typer.Option(help="Where it came from.")] = "cli",
    wait: Annotated[bool, typer.Option("--wait", help="Show its output; exit 1 unless it succeeds.")] = False,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Submit a task, and print its id."""
    given: dict[str, Any] = {**fields.given(), "trigger": trigger}
    given |= {} if stages is None else {"stages": json_option("--stages", stages, parsed=True)}
    with Client(url, token) as client:
        if file and id is None:
            shared = given | ({} if kind is None else {"kind": kind})
            return submit_file(client, read_submissions(file, reading, shared), wait, as_json)
        if file or kind is None:
            raise BadUse("Give a kind, as in `onward submit report`, or else --file without --id.")
        task = client.submit(kind, id=id, **given)
        if wait:
            return wait_for(client, task, as_json)
    return print_json(task) if as_json else say(task.id)

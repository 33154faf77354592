"""`onward purge`."""

import sys
from datetime import datetime
from typing import Annotated

import typer

from ...domain.text import count, listing, storable
from ...store.opening import DEFAULT_DATABASE
from ..common import AsJson, BadUse, DatabaseUrl, Reason, say, warn
from ..output import print_json, progress_bar
from ..tasks.filters import past_time
from .access import local_actor, opened


def purge(
    id: Annotated[str | None, typer.Argument(metavar="[ID]", help="One finished task.")] = None,
    before: Annotated[
        datetime | None,
        typer.Option(parser=past_time, metavar="TIME", help="All that finished before a time, or so long ago: 90d."),
    ] = None,
    reason: Reason = None,
    yes: Annotated[bool, typer.Option("--yes", "--apply", "-y", help="Erase without asking.")] = False,
    database: DatabaseUrl = DEFAULT_DATABASE,
    as_json: AsJson = False,
) -> None:
    """Erase finished tasks' payloads, results, output and artifacts, for good. Their ids and times stay."""
    from ...engine.commands.purge import purge_all

    if (id is None) == (before is None):
        raise BadUse("Give either a task's id or --before.")
    with opened(database) as store:

        def run(preview: bool):
            with progress_bar("checking" if preview else "erasing", None) as advance:
                return purge_all(
                    store, id or before or "", reason and storable(reason), local_actor(), preview, advance
                )

        found = run(preview=not yes)
        if not yes and not as_json and found.tasks:
            say(f"This will erase the content of {count(found.tasks, 'task')}: {listing(found.some, found.tasks)}.")
            if yes := sys.stdin.isatty() and typer.confirm("Go on?"):
                found = run(preview=False)
    if as_json:
        print_json({"applied": yes, "count": found.tasks, "ids": found.some, "refused": found.refusals})
    else:
        for refusal in found.refusals[:10]:
            warn(refusal)
        done = (
            f"Erased the content of {count(found.tasks, 'task')}."
            if yes
            else "Nothing was changed. Add --yes to go on."
        )
        done += " A resubmission has its own copy of the payload, and is purged by its own id." if id else ""
        say(done if found.tasks else "There is nothing to erase.")
    raise typer.Exit(1 if found.refusals else 0)

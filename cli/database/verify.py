"""`onward verify`, `rebuild` and `migrate`."""

from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...domain.text import count
from ...store.database import DEFAULT_DATABASE, open_database
from ..common import AsJson, BadUse, DatabaseUrl, say, warn
from ..output import Cell, print_json, print_table, progress_bar
from .access import location, log_length, opened

if TYPE_CHECKING:
    from ...projections.verify import Profile, Report
    from ...store.archive.proof import Checkpoint

_SHOWN = 20
_OF_A_PROOF = ("files", "events", "discarded", "problems")


def verify(
    archive: Annotated[
        list[str] | None, typer.Option(metavar="LOCATION", help="Check the archive's files too. Repeatable.")
    ] = None,
    checkpoint: Annotated[
        str | None, typer.Option(metavar="POSITION:DIGEST", help="What `onward checkpoint` printed earlier.")
    ] = None,
    database: DatabaseUrl = DEFAULT_DATABASE,
    as_json: AsJson = False,
) -> None:
    """Check the log, its guards, and each view against a replay. It changes nothing, and exits 1 on a finding."""
    from ...store.archive.proof import Checkpoint

    try:
        point = None if checkpoint is None else Checkpoint.parse(checkpoint)
    except ValueError:
        raise BadUse("--checkpoint must be POSITION:DIGEST, as `onward checkpoint` printed it.") from None
    report = _checked(database, as_json, [str(location(each)) for each in archive or ()], point)
    if not as_json:
        fixes = ["Put the damaged events back from a backup."] if report.damage_count else []
        fixes += ["Run `onward rebuild`."] if report.missing_guards or not report.views_are_sound else []
        fixes += ["The history is not proven."] if report.archive and report.archive.problems else []
        agreeing = f" It agrees with the checkpoint at position {point.position}." if point else ""
        say("\n" + (" ".join(fixes) or f"The log is whole, and the views agree with it.{agreeing}"))
    raise typer.Exit(0 if report.ok else 1)


def rebuild(
    database: DatabaseUrl = DEFAULT_DATABASE,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would change.")] = False,
    as_json: AsJson = False,
) -> None:
    """Make the views anew from the log. Servers can keep working, and no task runs again."""
    from ...engine.maintenance import rebuild as maintenance_rebuild

    if dry_run:
        report = _checked(database, as_json)
        rows = count(report.mismatch_counts.total(), "row")
        outcome = (
            "nothing" if report.views_are_sound else f"{rows}, and {count(len(report.shape_faults), 'table fault')}"
        )
        return None if as_json else say(f"\nA rebuild would change {outcome}. Nothing was changed.")
    with opened(database) as store:
        events = log_length(store)
        with progress_bar("replaying", events) as advance:
            done = maintenance_rebuild.rebuild(store, advance)
    if as_json:
        set_aside = [each._asdict() for each in done.damage]
        print_json(
            {"events": events, "set_aside": set_aside, "guards": done.restored_guards, "left_behind": done.left_behind}
        )
    else:
        say(f"The views are rebuilt from {count(events, 'event')}.")
        for guard in done.restored_guards:
            say(f"The log's guard {guard} was put back.")
        for damage in done.damage[:_SHOWN]:
            warn(f"Set aside, since the log is damaged at {damage}.")
    raise typer.Exit(1 if done.damage else 0)


def migrate(database: DatabaseUrl = DEFAULT_DATABASE, as_json: AsJson = False) -> None:
    """Move a database to this release's format. It is rolled back if anything stored would change."""
    from ...engine import setup

    with closing(open_database(database)) as store, progress_bar("reconciling", None) as advance:
        before, after = setup.migrate(store, advance)
    if as_json:
        return print_json({"before": before, "after": after})
    return say(f"{store.name} {'already has' if before == after else 'now has'} format {after}.")


def _checked(url: str, as_json: bool, archives: Sequence[str] = (), point: "Checkpoint | None" = None) -> "Report":
    from ...projections import verify as projection_verify

    with opened(url) as store, progress_bar("checking", 2 * log_length(store)) as advance, store.read() as db:
        report = projection_verify.verify(db, advance, archives, point)
    if as_json:
        print_json(_document(report))
    else:
        _print(report)
    return report


def _print(report: "Report") -> None:
    say(f"Log: {count(report.events, 'event')}, with the head {report.head or '(none)'}.")
    for damage in report.damage[:_SHOWN]:
        say(f"  damaged at {damage}")
    if report.damage_count > _SHOWN:
        say(f"  and in {report.damage_count - _SHOWN:,} more places")
    if proof := report.archive:
        discarded = f" {count(proof.discarded, 'event')} went with no archive." if proof.discarded else ""
        say(f"Archive: {count(proof.events, 'event')} proven, in {count(proof.files, 'file')}.{discarded}")
        for problem in proof.problems[:_SHOWN]:
            say(f"  {problem}")
        if len(proof.problems) > _SHOWN:
            say(f"  and {len(proof.problems) - _SHOWN:,} more, which --json lists")
    elif report.archived:
        say(f"  {report.archived:,} of them are archived. --archive checks those too.")
    for guard in report.missing_guards:
        say(f"  its guard {guard} is gone or changed")
    for fault in report.shape_faults:
        say(f"View {fault}")
    say()
    rows = [row for name, sides in report.profiles.items() for row in _side_by_side(name, *sides)]
    print_table(["", "REPLAY", "VIEW", ""], [(*row, "" if row[1] == row[2] else "differs") for row in rows])
    if report.mismatches:
        kinds = ", ".join(f"{number:,} {problem}" for problem, number in report.mismatch_counts.items())
        say(f"\nRows that differ ({kinds}):")
        for mismatch in report.mismatches[:_SHOWN]:
            say(f"  {mismatch}")


def _side_by_side(name: str, replay: "Profile", view: "Profile") -> list[tuple[str, Cell, Cell]]:
    """Table rows for one view. Row counts and statuses are always listed; other figures only if they differ."""

    def rate(side: "Profile", column: str) -> str:
        return f"{side.non_null[column] / (side.rows or 1):.1%} ({side.non_null[column]:,})"

    rows: list[tuple[str, Cell, Cell]] = [(f"{name}: rows", replay.rows, view.rows)]
    for column in {**replay.non_null, **view.non_null}:
        if replay.rows - replay.non_null[column] != view.rows - view.non_null[column]:
            rows.append((f"  {column}: not null", rate(replay, column), rate(view, column)))
    for column, counts in replay.values.items():
        for value, number in counts.most_common():
            if column == "status" or number != view.values[column][value]:
                rows.append((f"  {column} = {'null' if value is None else value}", number, view.values[column][value]))
    return rows


def _document(report: "Report") -> dict[str, Any]:
    def plain(value: object) -> object:
        return value if isinstance(value, str | int | None) else str(value)

    def side(profile: "Profile") -> dict[str, Any]:
        values = {
            column: [{"value": v, "count": n} for v, n in counts.items()] for column, counts in profile.values.items()
        }
        return {"rows": profile.rows, "non_null": dict(profile.non_null), "values": values}

    differences = [
        {
            "table": each.table,
            "key": list(map(plain, each.key)),
            "problem": each.problem,
            "fields": {
                name: {"replay": plain(right), "view": plain(found)} for name, (right, found) in each.fields.items()
            },
        }
        for each in report.mismatches
    ]
    return {
        "ok": report.ok,
        "events": report.events,
        "head": report.head,
        "damage": [each._asdict() for each in report.damage],
        "archived": report.archived,
        "archive": report.archive and {name: getattr(report.archive, name) for name in _OF_A_PROOF},
        "damage_count": report.damage_count,
        "missing_guards": report.missing_guards,
        "table_faults": report.shape_faults,
        "views": {
            name: {"replay": side(replay), "view": side(view)} for name, (replay, view) in report.profiles.items()
        },
        "differences": differences,
        "difference_counts": dict(report.mismatch_counts),
    }

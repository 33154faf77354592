"""Makes one task of the rows that share an id: the furthest progress and the earliest creation time win."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from ..domain.task.events import FINAL
from .records import Record

_NEVER = datetime.max.replace(tzinfo=UTC)
_RANKS = {None: 0, "pending": 0, "retrying": 1, "running": 2, "in_doubt": 3}


def progress_of(record: Record) -> tuple[bool, int, int, bool]:
    return record.state in FINAL, record.stages_done, _RANKS.get(record.state, 4), record.ran


def best_first(group: Sequence[Record]) -> list[Record]:
    """In an order that does not depend on the source's."""
    oldest_first = sorted(group, key=lambda each: (each.created_at or _NEVER, each.cells))
    return sorted(oldest_first, key=progress_of, reverse=True)


def endings(group: Sequence[Record]) -> list[str]:
    return sorted({each.state for each in group if each.state and each.state in FINAL})


def merged(group: Sequence[Record]) -> Record:
    """The furthest row, with what it lacks taken from the others."""
    if len(group) == 1:
        return group[0]
    ordered = best_first(group)
    best = ordered[0]
    return replace(
        best,
        fields={name: value for each in reversed(ordered) for name, value in each.fields.items()},
        cells=[
            next((text for text in column if text != "null"), "null")
            for column in zip(*(each.cells for each in ordered), strict=True)
        ],
        stage_times=[_earliest(times) for times in zip(*(each.stage_times for each in group), strict=True)],
        created_at=_earliest(each.created_at for each in group),
        started_at=_earliest(each.started_at for each in group),
        unusable=any(each.unusable for each in group),
    )


def doubt(group: Sequence[Record], task: Record) -> str | None:
    """Why nobody can tell whether the work was done, if that is so."""
    if task.state in FINAL:
        found = endings(group)
        return f"its rows contradict each other: {', '.join(found)}" if len(found) > 1 else None
    if any(each.state in ("running", "in_doubt") for each in group):
        return "it was running"
    if any(each.state == "pending" and each.finished_at for each in group):
        return "it is pending, yet has a finish time"
    if task.stage_times and task.stage_times[-1]:
        return "it is pending, yet its last stage has finished"
    return None


def _earliest(times: Iterable[datetime | None]) -> datetime | None:
    return min(filter(None, times), default=None)

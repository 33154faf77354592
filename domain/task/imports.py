"""Tasks that come from another system. Their times are kept as that system had them, and no event is invented."""

from collections.abc import Mapping
from typing import Any

from ..errors import AlreadyClaimed, TaskExists
from ..event import Event, Stamp, first, following
from ..json_text import NULL, same_value
from .aggregate import Task, task_stream
from .effects import may_run
from .events import FINAL, Amended, Imported, Reimported
from .policy import Defaults
from .submission import check_new_id, decided


def import_task(
    existing: Task | None, task_id: str, record: Mapping[str, Any], defaults: Defaults, stamp: Stamp
) -> list[Event]:
    """`record` holds fields of `Imported`. A repeat only moves a task forward, and fills what is empty."""
    fields = decided({**record, "kind": record.get("kind") or ""}, defaults)
    unfinished = record["status"] not in FINAL
    damaged = {**record.get("damaged", {}), **({} if record.get("kind") else {"kind": None})} if unfinished else {}
    found = Imported.model_validate({**first(task_stream(task_id), stamp), **fields, "damaged": damaged})
    if existing is None:
        check_new_id(task_id)
        return [found]
    if not isinstance(existing.submitted, Imported):
        raise TaskExists(f"Task {task_id} was submitted here, not imported, and is unchanged.", fields=[])
    same_rows = existing.purged or same_value(existing.source_rows or NULL, found.source_rows or NULL)
    if not same_rows and _is_namesake(existing.submitted, found):
        raise TaskExists(
            f"Task {task_id} came from {existing.submitted.source}, with another creation time or kind, and is "
            "unchanged. If this is a later copy of that source, import it under that name.",
            fields=[],
        )
    given = {name for name in existing.damaged if record.get(name)}
    events = [] if existing.purged else _backfill(existing, found, given, stamp)
    if same_rows:
        return events
    if existing.attempts:
        raise AlreadyClaimed(
            f"The source's rows have changed, but an agent here has claimed task {task_id}. It is unchanged."
        )
    header = following(existing, stamp)
    header["originator_version"] += len(events)
    return [
        *events,
        Reimported(**header, source=found.source, source_rows=found.source_rows, **_advance(existing, found)),
    ]


def _is_namesake(first_import: Imported, found: Imported) -> bool:
    """Two tables may each have a task 1. One's outcome must never end the other."""
    kinds = {first_import.kind, found.kind} - {""}
    return first_import.source != found.source and (first_import.created_at != found.created_at or len(kinds) > 1)


def _backfill(task: Task, found: Imported, given: set[str], stamp: Stamp) -> list[Event]:
    values = found.model_dump(mode="json", include=given - set(found.damaged))
    if not values or task.status in FINAL:
        return []
    previous = task.spec.model_dump(mode="json", include=set(values))
    reason = "Filled in by a repeated import."
    return [Amended(**following(task, stamp), changes=values, previous=previous, mends=tuple(values), reason=reason)]


def _advance(task: Task, found: Imported) -> dict[str, Any]:
    """How far the other system has taken the task since. What a person has decided here stands."""
    if task.status in FINAL or task.status == "retrying":
        return {"status": task.status}
    names, done = task.plan.stage_names, {run.name for run in task.runs if run.outcome}
    earlier = tuple(each for each in found.earlier if each.name in names and each.name not in done)
    further = found.stage in names and names.index(found.stage or "") > names.index(task.stage or "")
    would_repeat = found.status == "pending" and not further and may_run(task.effect, task.policy) != "run"
    status = task.status if would_repeat else found.status
    return {
        "status": status,
        "started_at": None if task.started_at else found.started_at,
        "finished_at": found.finished_at,
        "stage": found.stage if further else None,
        "earlier": earlier if further or status in FINAL else (),
        "result": found.result,
        "message": found.message,
    }

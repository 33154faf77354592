"""How damage to the log or the views is put into words."""

from collections.abc import Mapping, Sequence

from ..task.aggregate import TASK_PREFIX
from ..text import count
from ..why.fixes import Reason, command
from .alert import Finding

REPAIR_MEMORY = 3600
"""Seconds for which a repair keeps its alert open."""

Faults = Mapping[str, str]
"""A few of them: what is wrong, by stream or table."""


def log_damaged(total: int, some: Faults) -> Finding:
    first = next(iter(some.values()))
    message = f"The log is damaged in {count(total, 'place')}, such as {first}. Damaged histories are set aside."
    return Finding(
        type="log_damaged", cause="", count=total, message=message, fix=command("verify"), tasks=_tasks(some)
    )


def repaired(total: int, some: Faults) -> Finding:
    message = (
        f"{count(total, 'record')} differed from the log, and the views were mended: {next(iter(some.values()))}. "
        "Find out what wrote to them."
    )
    return Finding(
        type="projection_repaired",
        cause="",
        count=total,
        message=message,
        fix=command("verify"),
        reason="damaged_record",
        tasks=_tasks(some),
    )


def not_yet_repaired(total: int, some: Faults) -> Finding:
    return Finding(
        type="task_damaged",
        cause="views",
        count=total,
        message=f"The views differ from the log in {count(total, 'record')}: {next(iter(some.values()))}.",
        fix=command("rebuild"),
        reason="damaged_record",
        tasks=_tasks(some),
    )


def damaged_row(problems: Sequence[str], fields: Mapping[str, object]) -> Reason:
    message = f"Its record in the views is damaged: {'; '.join(problems)}. The log is whole, and the scrubber mends it."
    return Reason("damaged_record", message, True, command("rebuild"), {"fields": dict(fields)})


def broken_views() -> Reason:
    message = "The views cannot be used, so claims are paused while they are rebuilt from the log."
    return Reason("damaged_record", message, True, command("rebuild"), {"fields": {}})


def damaged_history(words: str, position: int) -> Reason:
    return Reason("damaged_record", words, False, command("verify"), {"position": position})


def _tasks(some: Faults) -> tuple[str, ...]:
    return tuple(subject.removeprefix(TASK_PREFIX) for subject in some if subject.startswith(TASK_PREFIX))

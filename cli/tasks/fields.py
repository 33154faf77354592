"""The options that set a task's fields, shared by submit, amend and resubmit."""

import json
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

import typer

from ...domain.dispatch.windows import DAYS
from ...domain.task.spec import AfterMode
from ...protocol.fields import unknown_field
from ...protocol.windows import day_name
from ...protocol.wire import RawJson
from ..common import BadUse, Duration, parse_time


def option(*names: str, help: str, **more: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Fields", show_default=False, **more)


def duration(help: str) -> Any:
    return option(help=help, parser=Duration, metavar="DURATION")


Clear = Annotated[list[str] | None, option(metavar="FIELD", help="Restore a field's default. Repeatable.")]


@dataclass(frozen=True)
class Policy:
    """The fields for which a queue can set defaults."""

    timeout: Annotated[float | None, duration("The longest that one attempt may run.")] = None
    alert_after: Annotated[float | None, duration("Alert once a task is due and unclaimed for so long.")] = None
    expire_after: Annotated[float | None, duration("Give a task up once it is due and unclaimed for so long.")] = None
    idempotent: Annotated[bool | None, option(help="Running it twice is harmless.")] = None
    retry: Annotated[str | None, option(metavar="JSON", help="The retry policy.")] = None
    max_attempts: Annotated[int | None, option(help="Short for retry.max_attempts.")] = None

    def given(self) -> dict[str, Any]:
        fields = {**vars(self), "retry": json_option("--retry", self.retry, parsed=True)}
        if (attempts := fields.pop("max_attempts")) is not None:
            fields["retry"] = {
                **(fields["retry"] if isinstance(fields["retry"], dict) else {}),
                "max_attempts": attempts,
            }
        return {name: value for name, value in fields.items() if value is not None}


@dataclass(frozen=True)
class Fields(Policy):
    payload: Annotated[str | None, option("--payload", "-p", metavar="JSON", help="Or - to read stdin.")] = None
    queue: Annotated[str | None, option(help="The group that limits apply to.")] = None
    labels: Annotated[list[str] | None, option("--label", help="The agent must have it. Repeatable.")] = None
    assignee: Annotated[str | None, option(help="The one agent that may claim it.")] = None
    tags: Annotated[list[str] | None, option("--tag", help="For finding it. Repeatable.")] = None
    priority: Annotated[int | None, option(help="Higher goes first.")] = None
    not_before: Annotated[
        datetime | None, option(parser=parse_time, metavar="TIME", help="A time, or a delay such as 10m.")
    ] = None
    verify: Annotated[bool | None, option(help="Read its target back around each run.")] = None
    verify_delay: Annotated[float | None, duration("How long its target may take to show a write.")] = None
    route: Annotated[str | None, option(help="The outside service that it depends on. Default: its kind.")] = None
    after: Annotated[list[str] | None, option(metavar="ID", help="A task that must come first. Repeatable.")] = None
    after_mode: Annotated[AfterMode | None, option(help="Whether those must succeed, or merely end.")] = None
    max_rounds: Annotated[int | None, option(help="Rounds of rework before a person must decide.")] = None
    window: Annotated[str | None, option(help='When it may be claimed: "mon-fri 22:00-06:00 Europe/Berlin".')] = None

    def given(self) -> dict[str, Any]:
        fields = super().given()
        if self.payload is not None:
            fields["payload"] = json_option("--payload", self.payload)
        if self.window is not None:
            fields["window"] = _window(self.window)
        return fields


def cleared(names: Iterable[str] | None, known: Iterable[str]) -> dict[str, None]:
    fields = [name.strip().replace("-", "_") for name in names or ()]
    for field in set(fields) - set(known):
        raise BadUse(f"--clear {field}: {unknown_field(field, known).message()}")
    return dict.fromkeys(fields)


def json_option(name: str, text: str | None, *, parsed: bool = False) -> Any:
    if text is None:
        return None
    try:
        raw = RawJson.parse(_standard_input() if text == "-" else text)
        return raw.value if parsed else raw
    except ValueError as error:
        example = '[{"name": "dev"}]' if name == "--stages" else '{"name": "value"}'
        raise BadUse(
            f"""{name} is not valid JSON: {error}. Write it like '{example}', or pipe a file to {name} -."""
        ) from None


def _standard_input() -> str:
    data = sys.stdin.buffer.read()
    return data.decode(json.detect_encoding(data))


def _window(text: str) -> Any:
    if text.lstrip().startswith("{"):
        return json_option("--window", text, parsed=True)
    found = re.fullmatch(r"(?:([^\d]+?)\s+)??(?:([\d:]+)\s*-\s*([\d:]+)\s+)?([A-Za-z]\S*)", text.strip())
    if not found or not (found[1] or found[2]):
        raise BadUse('Write --window as "[DAYS] [START-END] ZONE", such as "mon-fri 22:00-06:00 Europe/Berlin".')
    window = {"days": found[1] and _days(found[1]), "start": found[2], "end": found[3], "timezone": found[4]}
    return {name: value for name, value in window.items() if value}


def _days(text: str) -> list[str]:
    days: list[str] = []
    for part in text.split(","):
        try:
            ends = [DAYS.index(day_name(each)) for each in part.split("-", 1)]
        except ValueError:
            raise BadUse(f"--window: {part.strip()!r} is not a day or a range of days, such as mon-fri.") from None
        days += (DAYS[(ends[0] + step) % 7] for step in range((ends[-1] - ends[0]) % 7 + 1))
    return days

"""Finds values in unmapped columns that would change what an unfinished task does, or when it runs."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import cast

from .sources.source import TRUTHS, SourceError, column_form
from .times import CLOCK_SKEW, WIDEST_OFFSET, TimeReader
from .vocabulary import STATUSES, status_form

LOOKS_LIKE = {"payload": "arguments", "not_before": "a due time", "started_at": "a sign of a run", "": "a condition"}
_ARGUMENTS = re.compile(r"args|argv|argument|param|payload|input|^(task|job)?(data|body|options|config|env)$|参数")
_NO_ARGUMENTS = re.compile(r"error|exception|result|output|progress|meta|log|trace|headers|stamps")
_OBJECT = re.compile(r'\{\s*"(?!\$(binary|uuid)")')
_START = re.compile(r"start|beg[aiu]n|claim|lock|pick|dequeue|lease|processed|executed|^(last)?sent|deliver|开始|领取")
_TIME = re.compile(r"time|date|epoch|until|after|before|when|due|sched|run|exec|visib|(at|ts|eta|on)(ms)?$|时间")
_ID_OR_AMOUNT = re.compile(
    r"^id[\W_]|(?-i:[a-z]I[Dd]$)|((?<!val)(?<!pa)ids?|(?<!date_)(key|num|number)|(?<!na)no|nr|ref|code|hash|seq|version"
    r"|phone|mobile|user|customer|order|amount|balance|price|total|cents|size|bytes|count|号|码|金额)$",
    re.I,
)
_DELAY = re.compile(r"delay|countdown|延迟")
_CONDITION = re.compile(r"depend|prereq|blockedby|timezone|^tz$|deleted|disabled|paused|cancell?ed|依赖")
_NUMBER = re.compile(r"\d+(\.\d+(E\+?\d\d?)?|E\+\d\d?)?", re.I)
_FAR_OFF = re.compile(r"20[0-3]\d{7}|9999\d{4,}|2534023\d{5,}")  # Two readings, or a way to write "never".
_NOTHING = re.compile(r"[\s\[\](){}\"0.]*|null|None|false|f|no", re.I)
_SOME_TIME = re.compile(r"(?=.*\d[:.]\d\d(?!\d)).{0,30}\b(2\d{3})\b.{0,40}|/Date\(.*|\d\d?:\d\d(?::\d\d)?(?: ?[AP]M)?")
_DATE = re.compile(  # A year beside a day, with the month as a word of any language. Then at most a clock.
    r"(?![\da-f]+$)(?:(?:\D{2,16} )?(?:\d\d?(?=\D*[^\W\d]{3})\D{3,20}|[^\W\d]{3,12}\.? \d\d?,? )((?:19|20|99)\d\d)"
    r"|((?:19|20|99)\d\d)(?:\W{1,2}[^\W\d]{3,12}\W{1,2}|[^ -~] ?\d\d?[^ -~] ?)\d\d?"
    r"|\d\d(?:-\d?\d?[^\W\d]{1,5}[. ]*-|[A-Z]{3})(\d\d))(?:\D{1,8}\d\d?[:.h]\d\d.{0,30}|\W{0,2}\D?\.?)"
)
_PROSE = re.compile(r"title|subject|note|comment|descr|summary|name$|address|file|path|url")
_DUE = re.compile(
    r"(next)?((run|start|send|exec(ute)?|fire|deliver|publish|process|retry|wake|go|due|visible|available|defer|hold"
    r"|snooze|wait)(at|after|until|date)|(send|start|due)(on|time)|sched(uled?)?(at|for|on|date|time|start)|notbefore"
    r"|due|eta|when|(?<=next)(run|attempt|try|fire)(at|time)?)(local|utc)?\d?|(计划|预定|定时).*时间"
)


def may_be_time(number: Decimal, column: str) -> bool:
    """Ids and amounts can look like times, so the name decides. If it says nothing, a long number may be a time."""
    name = column_form(column)
    return not _ID_OR_AMOUNT.search(column) and bool(number >= 10**7 or _TIME.search(name) or _START.search(name))


def values_inside(text: str, name: str) -> Iterator[tuple[str, str]]:
    """Each plain value at any depth of a JSON text, with its key. The items of a list have the key of the list."""
    left: list[tuple[str, object]] = [(name, _parsed(text))]
    while left:
        key, value = left.pop()
        if isinstance(value, dict):
            members = cast("dict[str, object]", value).items()
            left += [(key if each.startswith("$") else each, inner) for each, inner in members]  # As in {"$date": …}.
        elif isinstance(value, list):
            left += [(key, inner) for inner in cast("list[object]", value)]
        elif isinstance(value, str) and (inner := _parsed(value)) is not None:
            left.append((key, inner))
        elif isinstance(value, str):
            yield key, value


def _parsed(text: str) -> object:
    """None unless it is JSON that holds other values. Numbers stay text."""
    with suppress(ValueError, RecursionError):
        return json.loads(text, parse_int=str, parse_float=str) if text.lstrip().startswith(("{", "[", '"')) else None
    return None


def fields_for(text: str, column: TimeReader, now: datetime) -> list[str]:
    """The fields in `LOOKS_LIKE` that this value of an unmapped column may belong in. A condition has none."""
    name, at, year, is_future = column_form(column.column), None, None, text.lower() == "infinity"
    if TRUTHS.get(text.lower()) is False and re.fullmatch(r"(is)?(enabled|active)\d?", name):
        return [""]
    if _NOTHING.fullmatch(text):
        return []
    try:
        if not _NUMBER.fullmatch(text):
            at = column.read(text)
        elif may_be_time(number := Decimal(text), column.column):
            is_future = bool(_FAR_OFF.fullmatch(f"{number:.0f}"))
            at = column.read(number)
    except SourceError:  # It has two readings, which share a year only if that is written in full.
        year = int(found[1]) if (found := re.match(r"[\d/. -]{4,8}\b(\d{4})", text)) else now.year
    except ValueError:  # It may still be a time, in a form that is not read.
        is_other = _PROSE.search(name) or _ID_OR_AMOUNT.search(column.column)
        found = _SOME_TIME.fullmatch(text) or (not is_other and _DATE.fullmatch(text[:80]))
        if found or (_DUE.fullmatch(name) and text.lower() not in ("-", "n/a", "now")):
            year = int(f"20{found[found.lastindex]}"[-4:]) if found and found.lastindex else now.year
    if at:
        is_future = at - now > CLOCK_SKEW if at.tzinfo else at.replace(tzinfo=UTC) + WIDEST_OFFSET > now
    is_span = _NUMBER.fullmatch(text) and not re.search("until|at$", name)
    other_state = re.search(r"stat(e|us)\d?$", name) and STATUSES.get(status_form(text), "pending") != "pending"
    fitting = {
        "payload": _ARGUMENTS.search(name) or (_OBJECT.match(text) and not (at or _NO_ARGUMENTS.search(name))),
        "not_before": is_future or (year or 0) >= now.year or (_DELAY.search(name) and (not at or is_span)),
        "started_at": (at or year) and _START.search(name) and not re.search("after|sched", name),
        "": _CONDITION.search(name) or other_state,
    }
    return [field for field, fits in fitting.items() if fits]

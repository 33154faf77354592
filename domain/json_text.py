"""Users' JSON is kept as text, since parsing it would round numbers and lose `1e400`."""

import json
import re
from decimal import Decimal, InvalidOperation
from itertools import accumulate

NULL = "null"
OPAQUE_FIELDS = ("payload", "result", "evidence", "progress")
"""The fields, of events and of the API alike, that hold users' JSON."""

_ALL_BUT_BRACKETS = re.compile(r'"(?:[^"\\]++|\\.)*+"|[^"\[\]{}]++')


def deeper_than(text: str, levels: int) -> bool:
    if text.count("[") + text.count("{") <= levels:
        return False
    steps = (1 if bracket in "[{" else -1 for bracket in _ALL_BUT_BRACKETS.sub("", text))
    return any(depth > levels for depth in accumulate(steps))


def same_value(left: str, right: str) -> bool:
    """Whether two texts differ at most in spacing, key order, escapes and the spelling of numbers."""
    return left == right or _exact(left) == _exact(right)


def _exact(text: str) -> object:
    return json.loads(text, parse_int=_number, parse_float=_number)


def _number(digits: str) -> tuple[Decimal | str]:
    # In a tuple, or 1 would equal true.
    try:
        return (Decimal(digits),)
    except InvalidOperation:
        return (digits,)

"""Many rows as one array to a column, so that one prepared statement inserts any number of them."""

import re
from collections.abc import Sequence
from functools import lru_cache

import msgspec

_CONTROL = re.compile(rb"\\(?:u00..|[bfnrt])")
_encode = msgspec.json.Encoder().encode


def literal(values: Sequence[object]) -> bytes:
    """PostgreSQL's text for an array. Bytes are in base64."""
    # It is JSON's, which is quick to make, but for its braces and for control characters, which stand for themselves.
    items = _encode(values)[1:-1]
    if _CONTROL.search(items):
        items = _CONTROL.sub(_unescaped, items.replace(b"\\\\", b"\xff")).replace(b"\xff", b"\\\\")
    return b"{%b}" % items


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return msgspec.json.decode(b'"%b"' % escape[0]).encode()


def holds_bytes(values: Sequence[object]) -> bool:
    return type(next(filter(None, values), None)) is bytes


@lru_cache(maxsize=512)
def insertion(table: str, columns: tuple[str, ...], in_base64: tuple[bool, ...]) -> str:
    sources = [
        # The coalesce gives the parameter its column's type.
        "decode(unnest(?::text[]), 'base64')" if binary else f"unnest(coalesce(?, ARRAY[(NULL::{table}).{column}]))"
        for column, binary in zip(columns, in_base64, strict=True)
    ]
    return f"INSERT INTO {table} ({', '.join(columns)}) SELECT {', '.join(sources)}"

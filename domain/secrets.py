"""Which variables hold secrets, and how their values are hidden in text."""

import json
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from urllib.parse import quote, quote_plus, unquote

from .json_text import STRING_PATTERN

MASK = "[hidden]"

_WORDS = "SECRETS?|TOKEN|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|APIKEY"
_SECRET_NAME = re.compile(
    rf"(?:{_WORDS})(?:_|\d*$)|(?:^|_)(?:KEY|PASS|PAT|AUTH|COOKIE)(?:_?\d+)?$|._PWD$|(?:API|PRIVATE|ACCESS)_KEY"
)
_ABOUT_A_SECRET = re.compile(r"_(?:FILE|PATH|DIR|NAME|TYPE|LIMIT|TTL|URL|URI|ENDPOINT)$")
_ONWARD_SECRETS = ("ONWARD_DATABASE", "ONWARD_RELAY", "ONWARD_WEBHOOK_URL")
_PASSWORD_IN_URL = re.compile(r"://[^/:@\s]*:([^/\s]+|(?!\d+/)[^@\s]+)@")
_JSON_VALUE = re.compile(rf"{STRING_PATTERN}|[-\d][-+.\deE]*+")
_SHORTEST = 4
_SHORTEST_LINE = 8
_SETTINGS = frozenset({"true", "false", "none", "null", "auto"})


def names_a_secret(name: str) -> bool:
    name = name.upper()
    return name != "ONWARD_TASK_KEY" and bool(_SECRET_NAME.search(name)) and not _ABOUT_A_SECRET.search(name)


@lru_cache(maxsize=4096)
def is_onwards_secret(name: str) -> bool:
    """No script or handler inherits such a variable."""
    return name.upper() in _ONWARD_SECRETS or (name.upper().startswith("ONWARD_") and names_a_secret(name))


def secrets_in(environment: Mapping[str, str], named: Collection[str] = ()) -> Iterator[str]:
    """The values of the variables that are `named`, or whose names mark them, and the passwords in any URL."""
    for name, value in environment.items():
        found = [value] if names_a_secret(name) or name == "ONWARD_WEBHOOK_URL" else []
        found += (each for password in _PASSWORD_IN_URL.findall(value) for each in (password, unquote(password)))
        # A guess must not hide every 1 or true.
        yield from (each for each in found if len(each.strip()) >= _SHORTEST and each.lower() not in _SETTINGS)
        if name in named:
            yield value


def spellings(secret: str) -> set[str]:
    """As programs print it: plain, escaped for JSON, Python, a shell or a URL, or a line at a time."""
    secret = secret.strip()
    lines = (each for each in map(str.strip, secret.splitlines()) if len(each) >= _SHORTEST_LINE)
    data = secret.encode(errors="backslashreplace")
    in_url = (quote_plus(data), *(quote(data, safe) for safe in ("", "/", "!'()*")))  # The last is JavaScript's.
    in_shell = shlex.quote(f" {secret}")[2:-1]
    once = {secret, *_in_strings(secret), json.dumps(secret)[1:-1].replace("/", "\\/"), repr(data)[2:-1], in_shell}
    return {*lines, *in_url, *once, *(twice for each in once for twice in _in_strings(each))} - {""}


def _in_strings(text: str) -> tuple[str, ...]:
    # How Python writes a quote depends on the rest of the string.
    python = (repr(text)[1:-1], repr('"' + text)[2:-1])
    return (*python, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1])


def masked_json(text: str, hidden: Collection[str]) -> str:
    """It keeps its shape. A number with a secret in it becomes a string."""
    if "\\" not in text and not any(each in text for each in hidden):
        return text

    def hide(found: re.Match[str]) -> str:
        value = json.loads(found[0]) if found[0].startswith('"') else found[0]
        return json.dumps(masked(value, hidden)) if any(each in value for each in hidden) else found[0]

    text = _JSON_VALUE.sub(hide, text)
    # What is left is a secret that is itself JSON, or that spans several values.
    return json.dumps(masked(text, hidden)) if any(each in text for each in hidden) else text


def masked(text: str, hidden: Iterable[str]) -> str:
    return MaskedStream().feed(text, hidden, final=True)


class MaskedStream:
    """Text that comes in pieces. It holds back an end that may be the beginning of a secret."""

    __slots__ = ("_covered", "_held")

    def __init__(self) -> None:
        self._held = ""
        self._covered = 0
        """So much of what is held belongs to a secret whose mask is already out."""

    def feed(self, piece: str, hidden: Iterable[str], *, final: bool = False) -> str:
        text, spans = self._held + piece, list[tuple[int, int]]()
        cut = len(text)
        for secret in hidden:
            spans += ((start, start + len(secret)) for start in _places(text, secret, 0))
            for start in () if final else _places(text, secret[0], max(len(text) - len(secret) + 1, 0)):
                if secret.startswith(text[start:]):
                    cut = min(cut, start)
        out, done = list[str](), self._covered
        for start, end in sorted(each for each in spans if each[0] < cut):
            if start >= done:
                out += (text[done:start], MASK)
            done = max(done, end)
        self._held, self._covered = text[cut:], max(done - cut, 0)
        return "".join((*out, text[done:cut]))


def _places(text: str, part: str, start: int) -> Iterator[int]:
    while (start := text.find(part, start)) >= 0:
        yield start
        start += 1

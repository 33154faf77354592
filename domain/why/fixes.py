"""A reason for waiting, and the commands that cure one."""

import shlex
from typing import Any, NamedTuple, cast

from ..dispatch.lanes import Lane
from .codes import Code


class Reason(NamedTuple):
    code: Code
    message: str
    waiting_helps: bool
    fix: str | None
    evidence: dict[str, Any]
    cause: str = ""
    """With the code, it tells apart troubles that need different cures."""


def command(verb: str, subject: str | None = None, /, **options: object) -> str:
    """An `onward` command that is safe to paste into a shell, whatever the names in it hold."""
    words: list[str] = []
    for name, given in options.items():
        for value in cast(tuple[object, ...], given) if isinstance(given, tuple) else (given,):
            flag = "--" + name.replace("_", "-")
            words += [] if value is None else [flag] if value is True else [flag, str(value)]
    if subject is not None:
        words = [*words, "--", subject] if subject.startswith("-") else [subject, *words]
    return f"onward {verb} {' '.join(map(_quoted, words))}".rstrip()


def agent_command(lane: Lane) -> str:
    """Starts an agent that serves the lane. COMMAND is for the user to fill in."""
    script = f"{lane.kind}=COMMAND"
    return command("agent", run=script, verify=script if lane.verify else None, label=lane.labels, name=lane.assignee)


def _quoted(word: str) -> str:
    # shlex would quote every word that is not ASCII, and cmd.exe keeps single quotes.
    return word if word.replace("-", "").replace("_", "").isalnum() else shlex.quote(word)

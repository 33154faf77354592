"""Shows a failure early in a read-back's pipeline. In `curl -s … | grep`, the exit status is only that of `grep`.

`pipefail` would not do, since it gives the last status that is not 0. Only bash keeps them all."""

import re
import shlex
import shutil
import sys
from pathlib import Path

_PIPE = re.compile(r"(?<!\|)\|(?!\|)")
_FOR_ANOTHER_SHELL = re.compile(r"""\b(?:(?:ba|da|k|z)?sh\s+-\w*c|ssh\s[^'"|]*)\s*(['"])(.*?)\1""", re.DOTALL)
_NOTES = "pipelines"
# DEBUG comes before each command, and EXIT after the last. A subshell needs an EXIT trap of its own.
_WATCH = (
    "_onward_note() { "
    f'while [ $# -gt 1 ]; do [ "$1" = 0 ] || echo "$1" >> "$_onward_folder/{_NOTES}"; shift; done; '
    """[ "${_onward_shell-}" = "$BASH_SUBSHELL" ] || trap '_onward_note "${PIPESTATUS[@]}"' EXIT; """
    "_onward_shell=$BASH_SUBSHELL; }; "
    """_onward_folder=${ONWARD_CONTEXT_FILE%/*}; set -T; trap '_onward_note "${PIPESTATUS[@]}"' DEBUG; """
)
READER_LEFT = frozenset({141, 23})
"""How a program, and how curl, ends when `grep -q` or `head` has read enough."""


def has_pipeline(command: str) -> bool:
    return bool(_PIPE.search(command))


def is_nested(command: str) -> bool:
    """Whether it gives a pipeline to another shell, which is not watched."""
    return any(has_pipeline(found[2]) for found in _FOR_ANOTHER_SHELL.finditer(command))


def watched(command: str) -> str | None:
    """A command that does the same, and leaves notes for `failures_in`. None if there is no bash to do that."""
    bash = None if sys.platform == "win32" else shutil.which("bash")
    return bash and "exec " + shlex.join([bash, "--posix", "-c", _WATCH + command, "sh"])


def failures_in(folder: Path) -> set[int]:
    """The statuses of the commands that failed, and were not the last of their pipelines."""
    notes = folder / _NOTES
    return set(map(int, notes.read_text().split())) if notes.exists() else set()

"""The read-back that is a shell command."""

import re
from contextlib import ExitStack, suppress

from ...domain.json_text import NULL, deeper_than
from ...protocol import limits
from ...protocol.wire import RawJson
from ...protocol.work import Assignment
from ..attempt import Attempt
from ..read_back import CUT_SHORT, Absent, CannotTell, Found, Reading
from .process import Listener
from .script import ARTIFACTS, ShellCommand, describe_status
from .transcript import Transcript

MAX_EVIDENCE = 64 * limits.KIB
"""Characters."""

# Many runtimes exit 1 when they crash, which would pass for "absent" and permit a second run.
_SIGNS_OF_A_CRASH = (
    r'Traceback \(most recent call last\)|^  File ".{1,500}", line \d|: No module named ',  # Python
    r"^[ \t]{1,8}at .{1,500}:\d|^Node\.js v\d|^Exception in thread |^Error: Could not find or load",  # Node, Java
    r"\.rb:\d{1,9}:in ",  # Ruby
    r"^panic: ",  # `go run`
    r"\+ FullyQualifiedErrorId|is not recognized as an internal",  # PowerShell, cmd.exe
    r"curl: \((?!22\).{0,80}\b4(?:04|10)\b)\d{1,3}\)",  # `curl | grep`, for any failure but "not found"
)
_CRASH = re.compile("|".join(_SIGNS_OF_A_CRASH), re.MULTILINE)


class ScriptReader(ShellCommand):
    """Exit 0 is found, with standard output as the evidence. Exit 1 is absent, unless it crashed."""

    async def __call__(self, assignment: Assignment, attempt: Attempt, /) -> Reading:
        output, errors = _Answer(self._encoding, attempt), _Answer(self._encoding, attempt)
        with ExitStack() as files:
            try:
                started = await self._start(assignment, Listener(output.feed, errors.feed), files)
            except OSError as error:
                return CannotTell(f"The agent could not start its command: {error}")
            status = await started.follow(attempt)
            attempt.artifacts.adopt(started.folder / ARTIFACTS, files, "read-back/")
        for stream in (output, errors):
            stream.feed(b"", final=True)
        if status is None:
            return CUT_SHORT
        if status == 0:
            return Found(_evidence(output.start))
        if status == 1 and not (output.shows_crash or errors.shows_crash):
            return Absent()
        problem = "exited with status 1, but seems to have crashed" if status == 1 else describe_status(status)
        return CannotTell(errors.after(output.after(f"Its command {problem}.")))


class _Answer(Transcript):
    start = ""
    shows_crash = False

    def _note(self, text: str) -> None:
        self.start += text[: MAX_EVIDENCE + 1 - len(self.start)]
        self.shows_crash = self.shows_crash or bool(_CRASH.search(self._tail + text))
        super()._note(text)


def _evidence(output: str) -> RawJson:
    if len(output) > MAX_EVIDENCE:
        return RawJson.of(output[:MAX_EVIDENCE] + " [cut]")
    text = output.removeprefix("\ufeff").strip()
    with suppress(ValueError):
        value = RawJson.parse(text)
        if text != NULL and not deeper_than(text, limits.MAX_JSON_DEPTH):
            return value
    return RawJson.of(text or "The read-back exited with status 0, and printed nothing.")

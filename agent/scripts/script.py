"""Shell commands as runners and as read-backs."""

import json
import re
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from ...client import tracing
from ...domain.json_text import NULL, deeper_than
from ...protocol import limits, wire
from ...protocol.wire import RawJson
from ...protocol.work import Assignment, Ending
from ..attempt import Attempt, failure, keeping_result
from ..link import wait_at_most
from ..processes.launch import Launch, Listener, NeverBegan
from ..processes.tree import ProcessTree, describe_status, was_killed
from ..read_back import INTERRUPTED, Absent, CannotTell, Found, Reading
from ..scratch import scratch_folder
from ..secrets import inherited_environment
from ..workflows import script_steps
from ..workflows.script_steps import TRY_LATER
from . import pipelines
from .files import ProgressFile, overridden
from .startable import check_startable, unsafe_for_cmd
from .transcript import Transcript, checked_encoding

PROGRESS_INTERVAL = 0.25
LAST_OUTPUT = 1.0
"""Seconds to wait for the end of the output, in case a process outside the tree holds the pipe."""

_CONTEXT, _RESULT, _PROGRESS = "context.json", "result.json", "progress.json"
ARTIFACTS = "artifacts"
MAX_EVIDENCE = 64 * limits.KIB
"""In characters."""

# Many runtimes exit 1 when they crash. That must not be read as "absent", which would allow a second run.
_SIGNS_OF_A_CRASH = (
    r'Traceback \(most recent call last\)|^  File ".{1,500}", line \d|: No module named ',  # Python
    r"^[ \t]{1,8}at .{1,500}:\d|^Node\.js v\d|^Exception in thread |^Error: Could not find or load",  # Node, Java
    r"\.rb:\d{1,9}:in ",  # Ruby
    r"^panic: ",  # `go run`
    r"\+ FullyQualifiedErrorId|is not recognized as an internal",  # PowerShell, cmd.exe
    r"curl: \((?!22\).{0,80}\b4(?:04|10)\b)\d{1,3}\)",  # `curl | grep`, for any failure but "not found"
)
_CRASH = re.compile("|".join(_SIGNS_OF_A_CRASH), re.MULTILINE)
_NOT_FOUND = re.compile(r"curl: \(22\).{0,80}\b4(?:04|10)\b.*|cat: .{1,4096}: No such file or directory")
_COMPLAINED = (
    "Its command exited with status 1 and wrote to standard error, so it may have failed. "
    "To say that the effect is absent, exit with 1 and write nothing there."
)
_PIPELINE_UNSEEN = (
    "Its command has a pipeline that runs in another shell, or with no bash. So the agent cannot see whether each "
    "part of it has worked. Put it in a script that checks each status."
)


class Started(NamedTuple):
    tree: ProcessTree
    listener: Listener
    folder: Path

    async def follow(self, attempt: Attempt) -> int | None:
        """Wait for every process, even if cancelled. Return the exit status, or None if the script was stopped.

        It may raise `NeverBegan`."""
        tree, listener, progress = self.tree, self.listener, ProgressFile(self.folder / _PROGRESS, attempt)
        try:
            with attempt.when_stopped(tree.end):
                while not await wait_at_most(PROGRESS_INTERVAL, listener.exited):
                    progress.check()
        finally:
            tree.end()
            await listener.exited.wait()
            try:
                status = tree.collect()
            finally:
                await wait_at_most(LAST_OUTPUT, listener.drained)
                tree.close()
        progress.check()
        if progress.problem:
            attempt.log(f"\n[onward] The progress file was not sent: {progress.problem}\n")
        return status


class ShellCommand:
    """Runs `command` in the system's shell. `kill_after` is the time from SIGTERM to SIGKILL."""

    def __init__(self, command: str, *, encoding: str = "utf-8", kill_after: float = 5) -> None:
        self._command = command
        self._encoding = checked_encoding(encoding)
        self._kill_after = kill_after

    async def _start(self, attempt: Attempt, listener: Listener, files: ExitStack) -> Started:
        assignment = attempt.assignment
        folder = Path(files.enter_context(scratch_folder("attempt")))
        context = wire.encode(
            assignment.model_dump(by_alias=True, exclude={"payload_json", "step_scope", "steps"})
        ).decode()
        (folder / _CONTEXT).write_bytes(self._readable(context).encode())
        (folder / ARTIFACTS).mkdir()
        if assignment.step_scope:
            script_steps.prepare(folder / script_steps.FOLDER, attempt.secrets.names)
        # A file, unlike a pipe, cannot fill up while the script is not reading.
        stdin = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        stdin.write(self._readable(assignment.payload_json.text).encode())
        stdin.seek(0)
        environment = inherited_environment() | {
            "ONWARD_URL": attempt.url,
            "ONWARD_TOKEN": assignment.token,
            "ONWARD_TASK_ID": assignment.id,
            "ONWARD_TASK_KEY": assignment.key,
            "ONWARD_ATTEMPT_ID": assignment.attempt_id,
            "ONWARD_CONTEXT_FILE": str(folder / _CONTEXT),
            "ONWARD_RESULT_FILE": str(folder / _RESULT),
            "ONWARD_PROGRESS_FILE": str(folder / _PROGRESS),
            "ONWARD_ARTIFACT_DIR": str(folder / ARTIFACTS),
            "PYTHONUNBUFFERED": "1",
            "PYTHONIOENCODING": f"{self._encoding}:backslashreplace",
        }
        environment.pop(tracing.VARIABLE, None)  # That is the agent's own trace.
        environment |= {tracing.VARIABLE: assignment.traceparent} if assignment.traceparent else {}
        launch = Launch(self._command, environment, stdin, folder, self._kill_after)
        return Started(await ProcessTree.start(launch, listener), listener, folder)

    def _readable(self, payload: str) -> str:
        # A script that writes GBK also reads GBK, and would misread UTF-8. JSON escapes are the same in both.
        if self._encoding == "utf-8":
            return payload
        return re.sub(r"[^\x00-\x7f]+", lambda found: json.dumps(found[0])[1:-1], payload)


class Script(ShellCommand):
    async def __call__(self, assignment: Assignment, attempt: Attempt, /) -> Ending:
        if problem := _unsafe_ids(assignment):
            return failure(problem, "unsafe_id", "permanent", "none")
        transcript = Transcript(self._encoding, attempt)
        with ExitStack() as files:
            try:
                await check_startable(self._command)
                started = await self._start(attempt, Listener(transcript.feed), files)
            except OSError as error:
                return _not_started(error)
            try:
                status = await started.follow(attempt)
            except NeverBegan as error:
                return _not_started(error)
            transcript.feed(b"", final=True)
            attempt.artifacts.adopt(started.folder / ARTIFACTS, files)
            if status is None:
                assert attempt.interruption
                return _interrupted(attempt.interruption, started.folder / _RESULT)
            if halt := assignment.step_scope and script_steps.halt_in(started.folder / script_steps.FOLDER):
                return halt
            return _ending(status, started.folder / _RESULT, transcript)


def _unsafe_ids(assignment: Assignment) -> str | None:
    return unsafe_for_cmd(assignment.id, assignment.key) if sys.platform == "win32" else None


def _not_started(error: OSError) -> Ending:
    return failure(f"The agent could not start the script: {error}", "not_started", "transient", "none")


def _interrupted(ending: Ending, result_file: Path) -> Ending:
    """Keep only the result from a stopped script's result file, because its outcome cannot be trusted."""
    with suppress(ValueError):
        return keeping_result(ending, overridden(ending, result_file))
    return ending


def _ending(status: int, result_file: Path, transcript: Transcript) -> Ending:
    exited = f"The script {describe_status(status)}"
    if was_killed(status):
        return _interrupted(failure(transcript.after(f"{exited}."), "killed", "transient"), result_file)
    if status == 0:
        by_exit = Ending(outcome="succeeded")
    elif status == TRY_LATER:
        message = transcript.after(f"{exited}: nothing was written, try later.")
        by_exit = failure(message, "exit_status", "transient", "none")
    else:
        by_exit = failure(transcript.after(f"{exited}."), "exit_status")
    try:
        return overridden(by_exit, result_file)
    except ValueError as problem:
        message = transcript.after(f"{exited}, but its ONWARD_RESULT_FILE cannot be used: {problem}")
        return failure(message, "bad_result_file", "permanent")


class ScriptReader(ShellCommand):
    """Exit 0 means found, and standard output is the evidence. Exit 1 means absent, unless the output shows a crash."""

    def __init__(self, command: str, *, encoding: str = "utf-8", kill_after: float = 5) -> None:
        is_piped = pipelines.has_pipeline(command)
        watched = pipelines.watched(command) if is_piped else command
        super().__init__(watched or command, encoding=encoding, kill_after=kill_after)
        self._doubt = None if watched and not pipelines.is_nested(command) else _PIPELINE_UNSEEN

    async def __call__(self, assignment: Assignment, attempt: Attempt, /) -> Reading:
        if problem := _unsafe_ids(assignment):
            return CannotTell(problem)
        reading = await self._read(attempt)
        if isinstance(reading, Absent) and sys.platform == "win32":
            return await self._read(attempt)  # There a process that another program has ended shows status 1 too.
        return reading

    async def _read(self, attempt: Attempt) -> Reading:
        output, errors = _Answer(self._encoding, attempt), _Answer(self._encoding, attempt)
        with ExitStack() as files:
            try:
                started = await self._start(attempt, Listener(output.feed, errors.feed), files)
                status = await started.follow(attempt)
                failures = pipelines.failures_in(started.folder)
            except OSError as error:
                return CannotTell(f"The agent could not start its command: {error}")
            attempt.artifacts.adopt(started.folder / ARTIFACTS, files, "read-back/")
        for stream in (output, errors):
            stream.feed(b"", final=True)
        if status is None:
            return INTERRUPTED
        if status == 0:
            if failures := failures - pipelines.READER_LEFT:  # `curl -s … | jq .` exits 0 when curl fails.
                return CannotTell(errors.after(_pipeline_failed(failures)))
            return Found(_evidence(output.start))
        if status == 1 and not (output.shows_crash or errors.shows_crash):
            if failures and not _NOT_FOUND.search(errors.start):
                return Absent(errors.after(_pipeline_failed(failures)))
            complains = _NOT_FOUND.sub("", errors.start).strip()
            return Absent(errors.after(_COMPLAINED) if complains else self._doubt)
        problem = "exited with status 1, but seems to have crashed" if status == 1 else describe_status(status)
        return CannotTell(errors.after(output.after(f"Its command {problem}.")))


def _pipeline_failed(statuses: set[int]) -> str:
    failed = f"A command before the end of its pipeline {describe_status(min(statuses))}."
    return f"{failed} If that means absent, as with grep, let that command come last."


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

"""`onward step`: the steps of a script. Its calls leave notes in a folder, for each other and for the agent."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from hashlib import blake2b
from itertools import count
from pathlib import Path
from typing import Any, cast

import psutil

from ...client import Client, OnwardError, Refused, Unavailable
from ...client.connection import given, refusing_invalid
from ...protocol import limits, wire
from ...protocol.submissions import Declaration
from ...protocol.tasks import Step
from ...protocol.wire import RawJson
from ...protocol.work import Ending
from ...protocol.workflows import StepStart
from ..attempt import failure
from ..handlers.arguments import hash_of
from ..link import backoff
from ..processes.tree import describe_status, was_killed
from ..scripts.files import overridden
from ..secrets import AgentSecrets, Secrets
from .sender import HANDLERS_FAULT, SHORT_BACKOFF, Call

FOLDER = "steps"
TRY_LATER = 75
"""A command exits with it if it wrote nothing. `onward step` does if the attempt is over."""

_HALTS, _OPEN, _USED = "halts", "open", "used"
_SECRET_NAMES = "secret-names.json"
"""A step reports straight to the server, so it must hide secrets itself. Their values are in its environment."""
_IN_A_STEP = "ONWARD_STEP"
_OF_ONE_ATTEMPT = ("ONWARD_TOKEN", "ONWARD_ATTEMPT_ID")


def prepare(folder: Path, secret_names: Sequence[str]) -> None:
    for each in (_HALTS, _OPEN, _USED):
        (folder / each).mkdir(parents=True)
    (folder / _SECRET_NAMES).write_text(json.dumps(secret_names))


def halt_in(folder: Path) -> Ending | None:
    """How the attempt must end, whatever the script has done since one of its steps said so."""
    halts = [Ending.model_validate_json(each.read_bytes()) for each in sorted(folder.glob(f"{_HALTS}/*.json"))]
    if any(halts) and all(each.outcome == "suspended" for each in halts):
        return Ending.of(outcome="suspended", waits=[name for each in halts for name in each.waits])
    return next((each for each in halts if each.error), None)


class ScriptStep:
    def __init__(self, name: str, command: Sequence[str], idempotent: bool, check_arguments: bool) -> None:
        if not (check_arguments or idempotent):
            raise OnwardError("--no-check-arguments works only with --idempotent.")
        if _IN_A_STEP in os.environ:
            raise OnwardError(f"Step {name} is inside step {os.environ[_IN_A_STEP]}. Call it from the script itself.")
        scratch = Path(os.environ.get("ONWARD_CONTEXT_FILE", "")).parent
        self._folder, self._command, self._name = scratch / FOLDER, command, name
        if "ONWARD_CONTEXT_FILE" not in os.environ or not self._folder.is_dir():
            raise OnwardError(
                "`onward step` works only in a workflow. Run the script with `onward agent --workflow KIND=COMMAND`."
            )
        words = [word.replace(str(scratch), "") for word in command]
        for variable in _OF_ONE_ATTEMPT:
            words = [word.replace(os.environ[variable], "") for word in words]
        # A resubmission has another id, but the same key.
        key, task_id = os.environ["ONWARD_TASK_KEY"], os.environ["ONWARD_TASK_ID"]
        words = [key if each == task_id else each for each in words]
        arguments = hash_of(key, name, words) if check_arguments else None
        with refusing_invalid():
            self._start = StepStart.of(name=name, policy=Declaration(idempotent=idempotent), arguments=arguments)
        self._idempotent = idempotent
        self._secrets = Secrets(AgentSecrets(json.loads((self._folder / _SECRET_NAMES).read_text())))
        self._note = blake2b(name.encode(), digest_size=16).hexdigest()

    def run(self) -> int:
        """Prints the command's output, and returns its exit status: both as they are on record."""
        if halt_in(self._folder) or self._lost_a_step():
            return TRY_LATER
        try:
            (self._folder / _USED / self._note).touch(exist_ok=False)
        except FileExistsError:
            problem = f"The name {self._name} is used twice in one attempt. Give each step its own."
            return self._halt(failure(problem, "WorkflowError", "permanent"))
        (open_note := self._folder / _OPEN / str(os.getpid())).touch()
        with Client(retry_for=0) as client:
            outcome = self._settled(client)
        status = self._halt(outcome) if isinstance(outcome, Ending) else _replay(outcome)
        open_note.unlink()
        return status

    def _settled(self, client: Client) -> Step | Ending:
        while True:
            step = self._ask(client, {"start": given(self._start)})
            if isinstance(step, Step) and step.status == "running":
                report = self._work(str(step.key)).model_dump(exclude_defaults=True)
                step = self._ask(client, {"finish": {"name": self._name, "number": step.tries, **report}})
            if isinstance(step, Ending) or step.status in ("succeeded", "failed"):
                return step
            if step.status != "retrying" or (step.due_in or 0) > SHORT_BACKOFF:
                return Ending.of(outcome="suspended", waits=[self._name])
            time.sleep(step.due_in or 0)

    def _ask(self, client: Client, call: Call) -> Step | Ending:
        ids = {"id": os.environ["ONWARD_TASK_ID"], "attempt_id": os.environ["ONWARD_ATTEMPT_ID"]}
        for failures in count():
            try:
                [result] = client.call_steps([ids | call]).results
                if result.step and not result.is_late:
                    return result.step
                if result.code in HANDLERS_FAULT:
                    return failure(str(result.detail), "WorkflowError", "permanent")
                if result.status < 500:
                    return failure(result.detail or "It no longer holds the task.", "stopped")
            except Refused as refusal:
                return failure(str(refusal), "stopped")
            except Unavailable as error:
                if not failures:
                    print(f"[onward] {error} Trying again until it answers.", file=sys.stderr)
            time.sleep(backoff(failures))
        raise AssertionError

    def _work(self, key: str) -> Ending:
        with tempfile.TemporaryFile() as output, tempfile.TemporaryDirectory(dir=self._folder) as own:
            result_file = Path(own, "result.json")
            variables = {_IN_A_STEP: self._name, "ONWARD_TASK_KEY": key, "ONWARD_RESULT_FILE": str(result_file)}
            try:
                status = subprocess.run(self._command, stdout=output, env=os.environ | variables).returncode
            except OSError as error:
                problem = f"Its command could not be started: {error.strerror}."
                return _with_status(failure(problem, "exit_status", "permanent", "none"), 127)
            ending = _ending(status, result_file)
            output.seek(0)
            if ending.error or ending.result:
                # It is not the result, so it goes to the log, where secrets are hidden.
                shutil.copyfileobj(output, sys.stderr.buffer)
                return _with_status(self._secrets.in_ending(ending), status) if ending.error else self._checked(ending)
            text = output.read(limits.MAX_JSON_BYTES + 1).decode(errors="surrogateescape")
        with suppress(ValueError):
            return self._checked(Ending.of(outcome="succeeded", result=text))
        return failure("Its command's output is over 1 MiB as JSON. Write it to a file.", "bad_result", "permanent")

    def _checked(self, success: Ending) -> Ending:
        ending = self._secrets.in_step(success)
        # An idempotent step fails instead of being in doubt, and the result of a failure is its exit status.
        return _with_status(ending, 1) if ending.error and self._idempotent else ending

    def _lost_a_step(self) -> bool:
        """Another `onward step` was killed, and the script would take that for its command's failure."""
        notes = list((self._folder / _OPEN).iterdir())
        if lost := any(not psutil.pid_exists(int(each.name)) and each.exists() for each in notes):
            self._halt(failure("An `onward step` was killed before it could report.", "killed", "transient"))
        return lost

    def _halt(self, ending: Ending) -> int:
        draft = self._folder / _HALTS / f"{os.getpid()}.draft"
        draft.write_bytes(wire.encode(ending.model_dump(exclude_defaults=True)))
        draft.replace(draft.with_suffix(".json"))
        why = ending.error.message if ending.error else f"Step {self._name} must wait."
        print(f"[onward] {why} This attempt does no more steps.", file=sys.stderr)
        return TRY_LATER


def _ending(status: int, result_file: Path) -> Ending:
    message = f"Its command {describe_status(status)}."
    if was_killed(status):
        return failure(message, "killed", "transient")
    by_exit = (
        failure(message, "exit_status", "transient", "none") if status == TRY_LATER else failure(message, "exit_status")
    )
    try:
        ending = overridden(by_exit if status else Ending(outcome="succeeded"), result_file)
        if ending.outcome not in ("succeeded", "failed"):
            raise ValueError("a step's outcome is succeeded or failed")
    except ValueError as problem:
        return failure(f"{message} Its ONWARD_RESULT_FILE cannot be used: {problem}", "bad_result", "permanent")
    return ending


def _with_status(ending: Ending, status: int) -> Ending:
    return ending.model_copy(update={"result": RawJson.of({"status": status if 0 < status < 256 else 1})})


def _replay(step: Step) -> int:
    result = step.result
    if step.status == "failed":
        print(f"[onward] Step {step.name} has failed. {(step.error and step.error.message) or ''}", file=sys.stderr)
        return cast("dict[str, Any]", result).get("status", 1) if isinstance(result, dict) else 1
    text = result if isinstance(result, str) else "" if result is None else step.result_json.text
    sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
    sys.stdout.flush()
    return 0

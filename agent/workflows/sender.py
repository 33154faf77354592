"""Sends the calls of an agent's workflows. Only one request runs at a time, so they collect into batches."""

import asyncio
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...client import Refused
from ...client.submissions import in_batches
from ...domain.text import span
from ...protocol import wire
from ...protocol.wire import RawJson
from ...protocol.work import Ending
from ...protocol.workflows import StepResult
from ..attempt import Attempt, failure
from ..link import LONGEST_PAUSE, Link
from ..secrets import Secrets

Call = dict[str, Any]
"""A `StepCall` without its ids."""

HANDLERS_FAULT = ("invalid", "too_large", "limit_reached", "task_exists", "archived", "forbidden")
"""The refusals that another attempt would meet too."""
SHORT_BACKOFF = 5.0
"""Seconds that a step waits for its next try in its slot. A longer wait suspends the task."""
OVERSTAYED = failure(
    "The handler went on after a call raised Unwind. Catch Exception, not BaseException.", "WorkflowError", "permanent"
)
_OF_THE_TRY = ("name", "number")
"""The fields of a finish that are not its `Ending`."""
_OVERTIME = 2.0
"""Seconds that a step gets to stop by itself after its timeout."""


class _Waiting(NamedTuple):
    call: RawJson
    answer: asyncio.Future[StepResult]


def timed_out(name: str, timeout: float) -> Ending:
    return failure(f"Step {name} was ended after its timeout of {span(timeout)}.", "attempt_timeout", "transient")


def secret_in_child(spawn: Mapping[str, Any], secrets: Secrets) -> str | None:
    """Why the child must not be submitted, if its payload holds a secret."""
    payload = RawJson.of(spawn["task"].get("payload"))
    if secrets.in_json(payload) == payload:
        return None
    return f"The payload of child {spawn['name']} holds one of the agent's secrets. Let the child fetch it."


class StepSender:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._waiting: deque[_Waiting] = deque()
        self._due = asyncio.Event()
        self._timers: dict[str, dict[str, asyncio.TimerHandle]] = {}
        """By attempt, then by step."""

    async def send(self, attempt: Attempt, call: Call) -> StepResult:
        """It tries until the server answers."""
        attempt_id = attempt.assignment.attempt_id
        if call.get("overstayed"):  # A worker process asks to be ended.
            attempt.stop(OVERSTAYED)
            return StepResult(id=attempt.assignment.id, status=200)
        if finish := call.get("finish"):
            if timer := self._timers.get(attempt_id, {}).pop(finish["name"], None):
                timer.cancel()
            ending = attempt.secrets.in_step(Ending.of(**{k: v for k, v in finish.items() if k not in _OF_THE_TRY}))
            call = {"finish": {name: finish[name] for name in _OF_THE_TRY} | ending.model_dump(exclude_defaults=True)}
        if (spawn := call.get("spawn")) and (problem := secret_in_child(spawn, attempt.secrets)):
            return StepResult(id=attempt.assignment.id, status=422, code="invalid", detail=problem)
        encoded = RawJson(wire.encode({"id": attempt.assignment.id, "attempt_id": attempt_id, **call}).decode())
        self._enqueue(waiting := _Waiting(encoded, asyncio.get_running_loop().create_future()))
        result = await waiting.answer
        timeout = call.get("start", {}).get("policy", {}).get("timeout")
        if timeout and result.step and result.step.status == "running":
            # Only the agent can end a step that does not stop when asked, and only with its whole attempt.
            ending = timed_out(result.step.name, timeout)
            timer = asyncio.get_running_loop().call_later(timeout + _OVERTIME, attempt.stop, ending)
            self._timers.setdefault(attempt_id, {})[result.step.name] = timer
        return result

    def forget(self, attempt_id: str) -> None:
        for timer in self._timers.pop(attempt_id, {}).values():
            timer.cancel()

    async def run(self) -> None:
        while True:
            await self._due.wait()
            self._due.clear()
            while calls := next(in_batches(each.call for each in self._waiting), None):
                await self._send_batch([self._waiting.popleft() for _ in calls])

    def _enqueue(self, waiting: _Waiting) -> None:
        self._waiting.append(waiting)
        self._due.set()

    async def _send_batch(self, batch: Sequence[_Waiting]) -> None:
        try:
            reply = await self._link.retry(lambda: self._link.client.call_steps([each.call for each in batch]))
            results = reply.results
        except Refused as refusal:
            if refusal.status in (413, 422) and len(batch) > 1:  # One call must not fail the others.
                for each in batch:
                    await self._send_batch([each])
                return
            results = [StepResult(id=None, status=refusal.status, detail=str(refusal))] * len(batch)
        for waiting, result in zip(batch, results, strict=True):
            if result.status >= 500:
                asyncio.get_running_loop().call_later(LONGEST_PAUSE, self._enqueue_if_wanted, waiting)
            elif not waiting.answer.done():
                waiting.answer.set_result(result)

    def _enqueue_if_wanted(self, waiting: _Waiting) -> None:
        if not waiting.answer.done():
            self._enqueue(waiting)

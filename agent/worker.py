"""`Worker`: manages each attempt from its claim to its finish. A `Runner` does the work itself."""

import asyncio
import logging
import os
import socket
import sys
import time
import uuid
from collections.abc import Callable, Mapping, Sequence

from ..client import AsyncClient, OnwardError, Unavailable
from ..client.connection import refusing_invalid
from ..client.work_calls import OfferOptions
from ..domain.json_text import deeper_than
from ..domain.text import count, span
from ..protocol import limits
from ..protocol.kinds import KindDescription
from ..protocol.problems import ItemResult
from ..protocol.work import Assignment, Claim, Ending, HandlerPolicy, TaskFinish, TaskStart
from .attempt import Attempt, LeftRunning, Runner, SendCall, failure
from .handlers.errors import redacted
from .heartbeat import HeartbeatSender
from .link import Link, wait_at_most
from .poller import INVALID, Poller
from .publication import keep_published
from .scratch import remove_abandoned
from .secrets import AgentSecrets, Secrets
from .workflows.sender import StepSender

MAX_SLOTS = 10 * limits.MAX_BATCH
"""The most attempts that one heartbeat can list."""

_AGENT_LEFT = failure("It was ended because its agent was told to stop.", "agent_stopped", "transient")
_NEVER_RAN = failure("Its agent was told to stop before running it.", "agent_stopped", "transient", "none")

_BLANK_FINISH = TaskFinish(id="-", attempt_id="-", outcome="succeeded")
"""Finishes are copied from this without validation. If the server refuses one, `_reduced_finish` replaces it."""

_UPLOAD_OVERTIME = 2.0
_SHORT_EVIDENCE = 1000
_EVIDENCE_DROPPED = "The read-back found it, but the server refused the report that held the evidence."

log = logging.getLogger(__name__)


class Worker:
    """`grace` limits the wait for running tasks after `stop`. `parting` limits the wait for the server after `abort`.

    With `heartbeat_client`, heartbeats are sent from their own thread, so a runner may block the event loop."""

    def __init__(
        self,
        client: AsyncClient,
        runners: Mapping[str, Runner],
        *,
        policies: Mapping[str, HandlerPolicy] | None = None,
        name: str | None = None,
        labels: Sequence[str] = (),
        queues: Sequence[str] = (),
        slots: int = 1,
        grace: float | None = None,
        parting: float = 10,
        heartbeat_client: Callable[[], AsyncClient] | None = None,
        secrets: AgentSecrets | None = None,
        published: Sequence[KindDescription] = (),
    ) -> None:
        if not runners:
            raise ValueError("an agent needs at least one kind of task to run")
        if not 1 <= slots <= MAX_SLOTS:
            raise ValueError(f"slots must be from 1 to {MAX_SLOTS:,}, not {slots}")
        self.name = f"{socket.gethostname()}-{os.getpid()}" if name is None else name
        verifies = [kind for kind, runner in runners.items() if getattr(runner, "reads_back", False)]
        offer = OfferOptions(labels=labels, queues=queues, kinds=list(runners), verifies=verifies, slots=slots)
        offer["process"] = uuid.uuid4().hex
        with refusing_invalid():
            Claim.of(agent=self.name, **offer)
        self.slots = slots
        self._offer = offer
        self._runners, self._published = runners, published
        self._secrets = secrets or AgentSecrets()
        self._heartbeat_client = heartbeat_client
        self._grace = grace
        self._parting = parting
        self._held: dict[str, Attempt] = {}
        self._stopping = asyncio.Event()
        self._aborting = asyncio.Event()
        self._uploads: set[asyncio.Task[None]] = set()
        self._uploads_over = asyncio.Event()
        self._tasks = asyncio.TaskGroup()
        self._link = Link(client)
        self._steps = StepSender(self._link)
        self.send_call: SendCall = self._steps.send
        """Every call of a Python workflow passes through it. `onward.testing` wraps it."""
        self._heartbeats = HeartbeatSender(self.name, offer, self._held)
        self._poller = Poller(
            self._link,
            self.name,
            offer,
            policies or None,
            on_lease=self._heartbeats.note_lease,
            on_claimed=self._hold,
            on_start=self._start_answered,
            on_finish=self._finish_answered,
        )

    async def run(self) -> None:
        """Work until stopped. Raises `Refused` if the agent is refused, and `Unavailable` if reports stay unsent."""
        log.info("Agent %s runs %s for %s.", self.name, ", ".join(self._runners), self.url)
        if sys.platform == "win32":
            await asyncio.to_thread(remove_abandoned)
        try:
            async with self._tasks:
                polling = self._tasks.create_task(self._poller.poll())
                connect = self._heartbeat_client
                beat = self._heartbeats.beat_on_thread(connect) if connect else self._heartbeats.beat(self._link)
                beating = self._tasks.create_task(beat)
                leaving = self._tasks.create_task(self._shut_down_on_stop(polling))
                stepping = self._tasks.create_task(self._steps.run())
                quiet = Link(self._link.client, silent=True)
                publishing = self._tasks.create_task(keep_published(quiet, self.name, self._published))
                await self._poller.exchange()
                await asyncio.gather(*self._uploads)
                for job in (polling, beating, leaving, stepping, publishing):
                    job.cancel()
        except ExceptionGroup as errors:
            first = _first_of(errors)
            if isinstance(first, OnwardError):
                raise first from None
            raise

    @property
    def url(self) -> str:
        return self._link.client.connection.url

    @property
    def stopping(self) -> bool:
        return self._stopping.is_set()

    def stop(self) -> None:
        """Stop claiming. Tasks that are already claimed still run and are reported."""
        self._poller.stop_claiming()
        self._offer["slots"] = 0  # This tells the server that it is draining.
        self._heartbeats.beat_now()
        self._stopping.set()

    def abort(self) -> None:
        """Stop, and end the running work too."""
        self.stop()
        self._aborting.set()

    def escalate(self) -> None:
        """Stop the first time, and abort the second."""
        if self.stopping:
            self.abort()
        else:
            self.stop()

    async def _shut_down_on_stop(self, polling: asyncio.Task[None]) -> None:
        await self._stopping.wait()
        polling.cancel()
        if self._held:
            log.info("Waiting for %s. Press Ctrl-C again to stop now.", count(len(self._held), "attempt"))
        await wait_at_most(self._grace, self._aborting)
        self.abort()
        for attempt in self._held.values():
            attempt.stop(_AGENT_LEFT)
        await asyncio.sleep(self._parting * 0.7)
        self._uploads_over.set()  # Keep the remaining time for reporting outcomes.
        await asyncio.sleep(self._parting * 0.3)
        ids = [attempt.assignment.id for attempt in self._held.values()]
        raise Unavailable(
            f"Stopped with {count(len(ids), 'attempt')} not reported to the server, which reaps them "
            f"when their leases end. Check these tasks: {', '.join(ids) or 'none'}."
        )

    def _hold(self, assignment: Assignment) -> None:
        secrets = Secrets(self._secrets, assignment.token)
        attempt = self._held[assignment.attempt_id] = Attempt(
            assignment, self._link, self._tasks, secrets, self.send_call
        )
        if assignment.started:
            self._tasks.create_task(self._work(attempt))

    def _release(self, attempt_id: str) -> None:
        self._steps.forget(attempt_id)
        if self._held.pop(attempt_id).interruption:
            self._heartbeats.beat_now()  # The server counts a stopped attempt's slot until it is no longer listed.
        self._poller.release()

    def _start_answered(self, start: TaskStart, answer: ItemResult) -> None:
        if answer.ok:
            self._tasks.create_task(self._work(self._held[start.attempt_id]))
        else:
            log.info("Task %s was not run. %s", start.id, answer.detail)
            self._release(start.attempt_id)

    async def _work(self, attempt: Attempt) -> None:
        began = time.monotonic()
        ending = _NEVER_RAN if self._aborting.is_set() else attempt.interruption or await self._run(attempt)
        if attempt.has_artifacts:
            await self._upload(attempt, began)
        # The server refuses output after the finish, so send it first.
        await attempt.flush()
        if ending is None:
            self._release(attempt.assignment.attempt_id)
            self._poller.wake()
            return
        ending = attempt.secrets.in_ending(ending)
        fields = {name: getattr(ending, name) for name in ending.model_fields_set}
        fields.update(id=attempt.assignment.id, attempt_id=attempt.assignment.attempt_id)
        self._poller.send(_BLANK_FINISH.model_copy(update=fields))

    async def _upload(self, attempt: Attempt, began: float) -> None:
        # The server reaps an attempt soon after its timeout, so then the report goes first and the upload goes on.
        timeout = None if attempt.interruption else attempt.assignment.timeout
        left = timeout and began + timeout + min(self._poller.lease / 2, _UPLOAD_OVERTIME) - time.monotonic()
        self._uploads.add(upload := self._tasks.create_task(self._upload_until_stopped(attempt)))
        upload.add_done_callback(self._uploads.discard)
        await asyncio.wait([upload], timeout=left)
        if not upload.done():
            attempt.log("[onward] Its timeout has passed, so it is reported now. Its artifacts are still being sent.\n")
            attempt.artifacts.is_late = True

    async def _upload_until_stopped(self, attempt: Attempt) -> None:
        racing = [asyncio.create_task(attempt.artifacts.upload()), asyncio.create_task(self._uploads_over.wait())]
        try:
            await asyncio.wait(racing, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for each in racing:
                each.cancel()
            await asyncio.wait(racing)
            await attempt.artifacts.discard()

    async def _run(self, attempt: Attempt) -> Ending | None:
        """None if the attempt must not be reported."""
        assignment, timer = attempt.assignment, None
        log.info("Task %s (%s) started, attempt %d.", assignment.id, assignment.kind, assignment.attempt)
        if assignment.timeout:
            timer = asyncio.get_running_loop().call_later(assignment.timeout, _time_out, attempt)
        try:
            return await self._runners[assignment.kind](assignment, attempt)
        except LeftRunning as left:
            log.warning("Task %s: %s", assignment.id, left)
            return attempt.log(f"\n[onward] {left}\n")
        except Exception as error:
            return failure(redacted(attempt.secrets.in_text(str(error) or repr(error))), type(error).__name__)
        finally:
            if timer:
                timer.cancel()

    def _finish_answered(self, finish: TaskFinish, answer: ItemResult) -> None:
        if answer.status in INVALID and (lesser := _reduced_finish(finish, answer)):
            self._tasks.create_task(self._finish_again(*lesser))
            return
        if answer.code == "stale_attempt" and self._held[finish.attempt_id].is_stopping:
            log.info("Task %s was stopped. %s", finish.id, answer.detail)
        elif not answer.ok:
            log.warning("Task %s: its report (%s) was refused. %s", finish.id, finish.outcome, answer.detail)
        elif finish.outcome == "rejected":
            log.info("Task %s was rejected%s.", finish.id, f", and goes back to {finish.redo}" if finish.redo else "")
        elif finish.outcome == "suspended":
            log.info("Task %s waits, and its slot is free.", finish.id)
        elif finish.error:
            log.info("Task %s: the attempt failed. %s", finish.id, finish.error.message.partition("\n")[0])
        else:
            log.info("Task %s succeeded.", finish.id)
        self._release(finish.attempt_id)

    async def _finish_again(self, bare: TaskFinish, note: str) -> None:
        log.warning("Task %s: %s", bare.id, note)
        attempt = self._held[bare.attempt_id]
        attempt.log(f"\n[onward] {note}\n")
        await attempt.flush()
        self._poller.send(bare)


def _first_of(error: Exception) -> Exception:
    inner: Sequence[Exception] = getattr(error, "exceptions", ())
    return _first_of(inner[0]) if inner else error


def _time_out(attempt: Attempt) -> None:
    limit = span(attempt.assignment.timeout or 0)
    attempt.stop(failure(f"It was ended after its timeout of {limit}.", "attempt_timeout", "transient"))


def _reduced_finish(finish: TaskFinish, refusal: ItemResult) -> tuple[TaskFinish, str] | None:
    """A smaller report to replace one that was refused as invalid, and a message that explains the change."""
    if finish.redo and (refusal.detail or "").startswith("redo:"):
        # Keep it a rejection. A failure could be retried, or be turned into a success by a read-back.
        problem = f"The server refused its redo of {finish.redo}, so it is rejected without one ({refusal.detail})."
        reason = finish.note or (finish.error and finish.error.message)
        note = "\n".join(filter(None, (problem, reason)))
        return TaskFinish.of(**dict(finish) | {"redo": None, "note": note}), problem
    if (bare := _outcome_only(finish)) == finish:
        return None
    return bare, f"The server refused this attempt's report, so only its outcome is recorded. {refusal.detail}"


def _outcome_only(finish: TaskFinish) -> TaskFinish:
    """The smallest report from which the server can still decide about a retry."""
    error = finish.error and finish.error.model_dump() | {"message": finish.error.message[: limits.MAX_NAME]}
    text = finish.evidence.text if finish.evidence else ""
    fits = len(text) <= _SHORT_EVIDENCE and not deeper_than(text, limits.MAX_JSON_DEPTH)
    return TaskFinish.of(
        id=finish.id,
        attempt_id=finish.attempt_id,
        outcome=finish.outcome,
        error=error,
        evidence=finish.evidence if fits else _EVIDENCE_DROPPED,
        read_back=finish.read_back,
        redo=finish.redo,
        waits=finish.waits or None,
        joins=finish.joins or None,
        note=finish.note and finish.note[: limits.MAX_NAME],
    )

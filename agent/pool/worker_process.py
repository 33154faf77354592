"""A worker process. It imports the user's module, and runs the handlers that the agent asks for.

Its standard input and output carry the agent's messages. It moves them out of the handlers' reach at once."""

import asyncio
import faulthandler
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Self

import psutil

from ...client import OnwardError
from ...domain.secrets import is_onwards_secret
from ...domain.text import storable
from ...protocol import wire
from ...protocol.wire import RawJson
from ...protocol.work import Assignment, Ending
from ...protocol.workflows import StepResult
from ..agent import Agent
from ..attempt import BaseAttempt, failure
from ..handlers.errors import redacted
from ..handlers.handler import HandlerThread, in_new_thread, run_tracked
from ..handlers.leftovers import Leftovers, is_at_work, watching
from ..handlers.process_state import ProcessState
from ..loader import load_agent
from ..secrets import AgentSecrets, Secrets
from . import messages
from .capture import capture_logging, capture_streams, flush_streams
from .description import describe
from .messages import (
    Answer,
    Ask,
    Begin,
    Done,
    Load,
    Mask,
    Masked,
    NotLoaded,
    Printed,
    Progressed,
    Run,
    Stop,
    ToAgent,
    ToWorker,
)

if sys.platform == "win32":
    from ..processes.windows_job import own_job

LINGER = 0.5
"""Seconds that what a handler leaves behind gets to end by itself."""
_PIECE = 64 * 1024
_OF_AN_ATTEMPT = ("ONWARD_TOKEN", "ONWARD_TASK_ID", "ONWARD_TASK_KEY", "ONWARD_ATTEMPT_ID")
_SUCCESS = Ending(outcome="succeeded")


class _Channel:
    def __init__(self) -> None:
        self._source, self._sink = os.dup(0), os.dup(1)
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        self._log = os.dup(2)
        self.is_open = True
        self.answers: dict[int, asyncio.Future[bytes]] = {}
        self._numbers = count()
        self._sending, self._masking, self.masked = threading.RLock(), threading.Lock(), threading.Semaphore(0)
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._close)

    def _close(self) -> None:
        """A handler's forked child must not speak for the worker."""
        if self.is_open:
            self.is_open = False
            os.close(self._source)
            os.close(self._sink)

    def received(self) -> Iterator[ToWorker]:
        reader = messages.from_agent()
        while data := os.read(self._source, _PIECE):
            yield from reader.feed(data)

    def send(self, message: ToAgent) -> None:
        if self.is_open:
            with self._sending:
                _write(self._sink, messages.encode(message))

    async def ask(self, attempt_id: str, call: bytes) -> bytes:
        answer = self.answers[number := next(self._numbers)] = asyncio.get_running_loop().create_future()
        self.send(Ask(attempt_id, number, call))
        return await answer

    def write_output(self, data: bytes) -> None:
        _write(self._log, data)

    def mask(self, message: Mask) -> None:
        """Output takes another pipe, and could get there first. So this waits for the agent's answer."""
        if not self.is_open:
            raise RuntimeError("Call mask in the handler's own process, before it forks.")
        with self._masking:
            self.send(message)
            self.masked.acquire()


def _write(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


class _Attempt(BaseAttempt):
    def __init__(self, assignment: Assignment, channel: _Channel, begin: Begin, secrets: Secrets) -> None:
        super().__init__(assignment, begin.url, secrets)
        self._channel, self._begin = channel, begin
        self.is_over = False

    @property
    def folder(self) -> Path:
        return Path(self._begin.folder, self.assignment.attempt_id)

    def log(self, text: str) -> None:
        # One pipe keeps all lines in the order written. But what comes through it later is another attempt's.
        if not ((self._begin.shared or self.is_over) and self._channel.is_open):
            self._channel.write_output(storable(text).encode())
            return
        for start in range(0, len(text), _PIECE):
            self._channel.send(Printed(self.assignment.attempt_id, storable(text[start : start + _PIECE])))

    def mask(self, secret: str) -> None:
        super().mask(secret)
        self._channel.mask(Mask(self.assignment.attempt_id, secret.encode(errors="surrogatepass")))

    def artifact_folder(self) -> Path:
        self.folder.mkdir(exist_ok=True)
        return self.folder

    async def call(self, call: dict[str, Any]) -> StepResult:
        answer = await self._channel.ask(self.assignment.attempt_id, wire.encode(call))
        return StepResult.model_validate(wire.decode(answer.decode()))

    def _send_progress(self, progress: RawJson) -> None:
        self._channel.send(Progressed(self.assignment.attempt_id, progress.text))

    def _part(self) -> Self:
        return type(self)(self.assignment, self._channel, self._begin, self.secrets)


class _Worker:
    def __init__(self, agent: Agent, channel: _Channel, begin: Begin, secrets: AgentSecrets) -> None:
        self._channel, self._begin, self._secrets = channel, begin, secrets
        self._calls = SimpleQueue[Callable[[], None] | None]()
        start = in_new_thread if begin.shared else self._calls.put
        self._runners = agent.handlers(begin.verify_timeout, start, lambda: self._state.changed())
        self._attempts: dict[str, _Attempt] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._there_from_the_start = _whole_tree()

    def run(self, received: Iterator[ToWorker]) -> None:
        """Handlers get the main thread, as in any program: signals and SQLite connections work only there."""
        if self._begin.shared:
            asyncio.run(self._serve(received))
            return
        HandlerThread(target=self._serve_beside_calls, args=(received,), name="onward-loop", daemon=True).start()
        while call := self._calls.get():
            call()
            if not self._channel.is_open:
                os._exit(0)  # A forked child has returned from the handler.

    def _serve_beside_calls(self, received: Iterator[ToWorker]) -> None:
        try:
            asyncio.run(self._serve(received))
        finally:
            self._calls.put(None)

    async def _serve(self, received: Iterator[ToWorker]) -> None:
        loop, closed = asyncio.get_running_loop(), asyncio.Event()

        def listen() -> None:
            try:
                for message in received:
                    if isinstance(message, Masked):
                        self._channel.masked.release()
                    elif isinstance(message, Stop) and (attempt := self._attempts.get(message.attempt_id)):
                        attempt.stop(_ending(message.ending))  # From here, in case the loop is blocked.
                    else:
                        loop.call_soon_threadsafe(self._receive, message)
            finally:
                with suppress(RuntimeError):
                    loop.call_soon_threadsafe(closed.set)

        # Not before, since the loop sets a signal handler.
        self._state = ProcessState(renewed=() if self._begin.shared else _OF_AN_ATTEMPT)
        with watching(loop):
            threading.Thread(target=listen, name="onward-channel", daemon=True).start()
            await closed.wait()

    def _receive(self, message: ToWorker) -> None:
        if isinstance(message, Run):
            assignment = Assignment.model_validate(wire.decode(message.assignment.decode()))
            attempt = _Attempt(assignment, self._channel, self._begin, Secrets(self._secrets, assignment.token))
            self._attempts[assignment.attempt_id] = attempt
            self._tasks.add(task := asyncio.create_task(self._run(attempt)))
            task.add_done_callback(self._tasks.discard)
        elif isinstance(message, Answer) and not (answer := self._channel.answers.pop(message.number)).done():
            answer.set_result(message.result)
        elif isinstance(message, Stop) and (attempt := self._attempts.get(message.attempt_id)):
            attempt.stop(_ending(message.ending))

    async def _run(self, attempt: _Attempt) -> None:
        assignment, alone = attempt.assignment, not self._begin.shared
        if alone:
            values = (assignment.token or "none", assignment.id, assignment.key, assignment.attempt_id)
            os.environ.update(zip(_OF_AN_ATTEMPT, values, strict=True))
        with closing(Leftovers(attempt)) as leftovers:
            try:
                ending, left = await run_tracked(self._runners[assignment.kind], attempt, leftovers, LINGER)
            except BaseException as error:  # Such as a handler that cancels every task of the loop.
                ending, left = failure(redacted(repr(error)), "killed", "transient"), "an unknown part"
            succeeded, has_processes = ending.outcome == "succeeded", False
            if leftovers.has_spawned or (alone and not succeeded):
                has_processes = bool(leftovers.processes() or self._strays())
            done = Done(
                assignment.attempt_id,
                b"" if ending == _SUCCESS else wire.encode(ending.model_dump(exclude_none=True)),
                attempt.folder.exists(),
                bool(left) or (has_processes and (alone or not succeeded)) or (alone and attempt.is_stopping),
                has_processes
                or any(each.running(daemons=False) for each in leftovers.read_backs)
                or self._is_too_large()
                or bool(self._state.changed(max_age=0.1 if len(self._attempts) > 1 else 0)),
            )
        flush_streams()
        attempt.is_over = True
        del self._attempts[assignment.attempt_id]
        self._channel.send(done)

    def _strays(self) -> list[psutil.Process]:
        """Processes that no attempt is known to own. In a shared worker, its own children have owners."""
        owned = set(psutil.Process().children(recursive=True)) if self._begin.shared else set[psutil.Process]()
        return list(filter(is_at_work, _whole_tree() - self._there_from_the_start - owned))

    def _is_too_large(self) -> bool:
        return bool(self._begin.max_memory) and psutil.Process().memory_info().rss > (self._begin.max_memory or 0)


def _whole_tree() -> set[psutil.Process]:
    """On Linux the supervisor adopts each process that has lost its parent. On Windows it stays in the job."""
    if sys.platform == "win32":
        return own_job().processes()
    root = psutil.Process().parent() if sys.platform == "linux" else None
    return set((root or psutil.Process()).children(recursive=True))


def _ending(data: bytes) -> Ending:
    return Ending.model_validate(wire.decode(data.decode()))


def _to_its_task(data: bytes) -> bool:
    current = Leftovers.current()
    if current and isinstance(attempt := current.owner, _Attempt):
        attempt.log(data.decode(errors="backslashreplace"))
        return True
    return False


def main() -> None:
    channel = _Channel()
    if sys.platform == "win32":
        own_job()  # Before the module can start a process.
    capture_streams(_to_its_task)
    faulthandler.enable(2)  # A crash then shows its place in the task's log.
    received, before = channel.received(), dict(os.environ)
    if not isinstance(load := next(received, None), Load):
        return
    try:
        agent = load_agent(load.reference)
        channel.send(describe(agent, before))
    except OnwardError as error:
        channel.send(NotLoaded(storable(str(error))))
        return
    if isinstance(begin := next(received, None), Begin):
        secrets = AgentSecrets(begin.secret_names)
        # The module may have needed them to make its `Agent`. No handler does.
        for name in filter(is_onwards_secret, list(os.environ)):
            del os.environ[name]
        os.environ["ONWARD_URL"] = begin.url
        capture_logging()
        _Worker(agent, channel, begin, secrets).run(received)


if __name__ == "__main__":
    main()

"""The two clients. They share every call, and differ only in how they wait."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, BinaryIO, Protocol, Self, TypeVar, Unpack, overload

from ..protocol.problems import ItemResult
from ..protocol.tasks import Artifact, Task
from . import tracing, transactions
from .admin_calls import AdminCalls
from .connection import Call, Connection, FixedCall, R, Stream
from .diagnosis_calls import DiagnosisCalls
from .errors import Refused, Unavailable
from .handles import AsyncHandle, Handle, Stored, Wait
from .operator_calls import OperatorCalls
from .pools import AsyncConnections, Connections
from .relay_calls import RelayCalls
from .retries import RETRY_FOR, Retries, RetryRule
from .schedule_calls import ScheduleCalls
from .submissions import Submissions, SubmitOptions, batches, submit_call, submitting
from .task_calls import TaskCalls, TaskFilter
from .transactions import NO_CONNECTION
from .transfers import BLOCK, Download, Upload
from .work_calls import WorkCalls


class Calls(TaskCalls, OperatorCalls, ScheduleCalls, DiagnosisCalls, RelayCalls, WorkCalls, AdminCalls):
    pass


class _Page(Protocol):
    @property
    def next_cursor(self) -> str | None: ...


Page = TypeVar("Page", bound=_Page)


def pages(fetch: Callable[[str | None], Page]) -> Iterator[Page]:
    """Every page of a listing. `fetch` takes a cursor, which is None for the first page."""
    yield (page := fetch(None))
    while page.next_cursor:
        yield (page := fetch(page.next_cursor))


class Client(Calls):
    """`url` and `token` default to ONWARD_URL and ONWARD_TOKEN, then to the server on this machine.

    A call that is safe to repeat is tried again for `retry_for` seconds after its first failure.
    Threads can share a client, and so can the processes that are forked after it is made."""

    def __init__(
        self, url: str | None = None, token: str | None = None, *, timeout: float = 30, retry_for: float = RETRY_FOR
    ) -> None:
        self.connection, self.retry_rule = Connection(url, token, timeout), RetryRule(retry_for)
        self._http = Connections(self.connection.outbound.transport)

    def send(self, call: Call[R]) -> R:
        retries = Retries(call, self.retry_rule)
        while True:
            try:
                reply = self.send_once(call)
            except (Unavailable, Refused) as error:
                time.sleep(retries.pause_after(error))
            else:
                return self.send(call.fix(reply)) if isinstance(call, FixedCall) else reply

    def send_once(self, call: Call[R], stream: Stream | None = None) -> R:
        request = self.connection.request(call, stream)
        with self.connection.reaching(), self._http.response(request) as response:
            response.read()
        return self.connection.reply(call, response)

    @overload
    def submit(self, kind: str, payload: object = None, **options: Unpack[SubmitOptions]) -> Task: ...
    @overload
    def submit(
        self, kind: str, payload: object = None, *, connection: object, **options: Unpack[SubmitOptions]
    ) -> Handle[Any]: ...
    def submit(
        self, kind: str, payload: object = None, *, connection: object = NO_CONNECTION, **options: Unpack[SubmitOptions]
    ) -> Task | Handle[Any]:
        """Submit a task. The same `id` and content give the same task.

        With `connection`, it calls no server, and the task is made if your transaction commits."""
        with submitting(kind, payload, options) as submission:
            if connection is NO_CONNECTION:
                return self.send(submit_call(submission, options.get("id")))
            transactions.insert(connection, submission)
            return Handle(lambda: self, str(submission.id), Stored(submission, options.get("id")))

    def submit_many(self, tasks: Submissions) -> list[ItemResult]:
        """Submit any number of tasks. Each has its own result; a refused one stops no other."""
        with tracing.sending() as traceparent:
            return [result for each in batches(tasks, traceparent) for result in each.results(self.send(each.call))]

    def tasks(self, **filters: Unpack[TaskFilter]) -> Iterator[Task]:
        """Every task that matches, newest first."""
        for page in pages(lambda cursor: self.list_tasks(limit=1000, cursor=cursor, **filters)):
            yield from page.items

    def wait(self, id: str | int, timeout: float | None = None) -> Task:
        """The task once it has ended or is in doubt. `TimeoutError` says why it has not."""
        return Wait(id, timeout, self.retry_rule.seconds).on(self)

    def upload_artifact(self, id: str | int, attempt_id: str, name: str, file: BinaryIO) -> Artifact:
        """Sends the whole of a seekable file. It can be repeated."""
        upload = Upload(id, attempt_id, name, file)
        return self.send_once(upload.call, Stream(upload.blocks(), upload.size))

    def download_artifact(self, id: str | int, artifact: Artifact, file: BinaryIO) -> None:
        """Writes it to `file`, and raises `OnwardError` unless it came whole."""
        download = Download(self.connection, id, artifact, file)
        with self.connection.reaching(), self._http.response(download.request) as response:
            if not response.is_success:
                response.read()
            self.connection.check(response)
            for block in response.iter_bytes(BLOCK):
                download.write(block)
        download.check()

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(Calls):
    """`Client`, for asyncio. It works on any number of event loops, in turn or at once."""

    def __init__(
        self, url: str | None = None, token: str | None = None, *, timeout: float = 30, retry_for: float = RETRY_FOR
    ) -> None:
        self.connection, self.retry_rule = Connection(url, token, timeout), RetryRule(retry_for)
        self._http = AsyncConnections(self.connection.outbound.async_transport)

    async def send(self, call: Call[R]) -> R:
        retries = Retries(call, self.retry_rule)
        while True:
            try:
                reply = await self.send_once(call)
            except (Unavailable, Refused) as error:
                await asyncio.sleep(retries.pause_after(error))
            else:
                return await self.send(call.fix(reply)) if isinstance(call, FixedCall) else reply

    async def send_once(self, call: Call[R], stream: Stream | None = None) -> R:
        request = self.connection.request(call, stream)
        with self.connection.reaching():
            async with self._http.response(request) as response:
                await response.aread()
        return self.connection.reply(call, response)

    @overload
    async def submit(self, kind: str, payload: object = None, **options: Unpack[SubmitOptions]) -> Task: ...
    @overload
    async def submit(
        self, kind: str, payload: object = None, *, connection: object, **options: Unpack[SubmitOptions]
    ) -> AsyncHandle[Any]: ...
    async def submit(
        self, kind: str, payload: object = None, *, connection: object = NO_CONNECTION, **options: Unpack[SubmitOptions]
    ) -> Task | AsyncHandle[Any]:
        with submitting(kind, payload, options) as submission:
            if connection is NO_CONNECTION:
                return await self.send(submit_call(submission, options.get("id")))
            await transactions.insert_async(connection, submission)
            return AsyncHandle(lambda: self, str(submission.id), Stored(submission, options.get("id")))

    async def submit_many(self, tasks: Submissions) -> list[ItemResult]:
        with tracing.sending() as traceparent:
            sent = batches(tasks, traceparent)
            return [result for each in sent for result in each.results(await self.send(each.call))]

    async def tasks(self, **filters: Unpack[TaskFilter]) -> AsyncIterator[Task]:
        cursor = None
        while True:
            page = await self.list_tasks(limit=1000, cursor=cursor, **filters)
            for task in page.items:
                yield task
            if (cursor := page.next_cursor) is None:
                return

    async def wait(self, id: str | int, timeout: float | None = None) -> Task:
        return await Wait(id, timeout, self.retry_rule.seconds).on_async(self)

    async def upload_artifact(self, id: str | int, attempt_id: str, name: str, file: BinaryIO) -> Artifact:
        upload = Upload(id, attempt_id, name, file)
        return await self.send_once(upload.call, Stream(upload.blocks_off_the_loop(), upload.size))

    async def download_artifact(self, id: str | int, artifact: Artifact, file: BinaryIO) -> None:
        download = Download(self.connection, id, artifact, file)
        with self.connection.reaching():
            async with self._http.response(download.request) as response:
                if not response.is_success:
                    await response.aread()
                self.connection.check(response)
                async for block in response.aiter_bytes(BLOCK):
                    await asyncio.to_thread(download.write, block)
        download.check()

    async def close(self) -> None:
        await self._http.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

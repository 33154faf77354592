"""What a handler has started: calls in other threads, asyncio tasks, threads and processes. They can outlive it."""

import asyncio
import inspect
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from functools import cache, partial, wraps
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import psutil

from ...client.inside_attempt import CREDENTIAL
from .errors import Unwind

_CURRENT = ContextVar["Leftovers | None"]("onward_leftovers", default=None)
THREAD_CALL = ContextVar[object]("onward_thread_call", default=None)
"""Stands for one call that a handler has given to another thread."""

_STARTS_A_PROCESS = frozenset(
    {"subprocess.Popen", "os.fork", "os.forkpty", "os.posix_spawn", "os.spawn", "os.system", "_winapi.CreateProcess"}
)
_PYTHONS_OWN = ("multiprocessing.resource_tracker import main", "multiprocessing.forkserver import main")


class _Spawn(NamedTuple):
    """Python announces a new process before it has an id. So it is any child that was not there before."""

    owner: "Leftovers"
    before: set[psutil.Process]


_SPAWNS: dict[int, _Spawn] = {}
"""The latest of each thread, by the thread's id."""


class Leftovers:
    """Tracks what the code inside its `with` block starts, in that task and in all that come from it."""

    __slots__ = (
        *("_calls", "_processes", "_tasks", "_threads", "_token", "_whole"),
        *("context", "has_spawned", "owner", "read_backs"),
    )

    def __init__(self, owner: object = None) -> None:
        self.owner = owner
        self.context: object = None
        """That of the function which runs inside it. Unlike a context variable, it reaches new threads."""
        self._whole: Leftovers | None = None
        self.has_spawned = False
        self.read_backs: list[Leftovers] = []
        """A read-back writes nothing, so what it leaves delays no report."""
        self._calls: set[Future[Any]] = set()
        self._tasks: set[asyncio.Future[Any]] = set()
        self._threads: list[threading.Thread] = []
        self._processes: set[psutil.Process] = set()

    @classmethod
    def within(cls, whole: "Leftovers | None") -> Self:
        """For a step. What it starts is its attempt's too."""
        part = cls(whole and whole.owner)
        part._whole = whole
        return part

    def __enter__(self) -> Self:
        self._token = _CURRENT.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(ValueError):  # A task that is destroyed unfinished has no context to reset.
            _CURRENT.reset(self._token)

    @staticmethod
    def current() -> "Leftovers | None":
        return _CURRENT.get()

    def add_call(self, call: Future[Any]) -> None:
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        if self._whole:
            self._whole.add_call(call)

    def add_read_back(self, read_back: "Leftovers") -> None:
        (self._whole or self).read_backs.append(read_back)

    def hand_over(self, submit: Callable[[], Future[Any]]) -> Future[Any]:
        """A pool's own threads and processes stay, idle. Only the call is the attempt's."""
        self.add_call(call := Context().run(submit))
        return call

    def add_task(self, task: asyncio.Future[Any]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        if self._whole:
            self._whole.add_task(task)

    def add_thread(self, thread: threading.Thread) -> None:
        self._threads = [*(each for each in self._threads if _may_run(each)), thread]
        if self._whole:
            self._whole.add_thread(thread)

    def add_processes(self, processes: set[psutil.Process]) -> None:
        self._processes = set(filter(is_at_work, self._processes | processes))
        if self._whole:
            self._whole.has_spawned = True
            self._whole.add_processes(processes)

    def cancel_tasks(self) -> None:
        for task in self._tasks.copy():
            task.add_done_callback(lambda done: done.cancelled() or done.exception())  # Or asyncio would log it.
            task.get_loop().call_soon_threadsafe(task.cancel)

    async def calls_done(self) -> None:
        """A thread cannot be cancelled."""
        while running := [*self._calls]:
            await asyncio.gather(*map(asyncio.wrap_future, running), return_exceptions=True)

    def processes(self) -> set[psutil.Process]:
        """It notes their children too, which lose their parent when it is killed."""
        if self.has_spawned:
            for spawn in [each for each in _SPAWNS.copy().values() if each.owner is self]:
                self.add_processes(_children() - spawn.before)
            for process in self._processes.copy():
                with suppress(psutil.Error):
                    self.add_processes(set(process.children(recursive=True)))
        return set(filter(is_at_work, self._processes))

    def running(self, *, daemons: bool) -> str | None:
        """Names something that is still at work."""
        threads = [each for each in self._threads if _may_run(each) and (daemons or not each.daemon)]
        if self._calls or threads:
            return f"the thread {threads[0].name}" if threads else "a call in another thread"
        if self._tasks:
            return "an asyncio task"
        return next((f"the process {each.pid}" for each in self.processes()), None)

    async def wait(self, seconds: float, *, daemons: bool) -> str | None:
        """Names something that is still at work after so long."""
        deadline, pause = time.monotonic() + seconds, 0.001
        while (found := self.running(daemons=daemons)) and time.monotonic() < deadline:
            await asyncio.sleep(pause := min(2 * pause, 0.1))
        return found

    def close(self) -> None:
        if self._whole:
            self.processes()  # The attempt must know them before their announcements are forgotten.
        for each in self.read_backs:
            each.close()
        for thread, spawn in _SPAWNS.copy().items() if self.has_spawned else ():
            if spawn.owner is self:
                _SPAWNS.pop(thread, None)


def is_at_work(process: psutil.Process) -> bool:
    try:
        if not process.is_running() or process.status() == psutil.STATUS_ZOMBIE:
            return False
        return not any(own in word for word in process.cmdline()[1:6] for own in _PYTHONS_OWN)
    except psutil.AccessDenied:
        return True
    except psutil.Error:
        return False


def _may_run(thread: threading.Thread) -> bool:
    return thread.is_alive() or thread in threading.enumerate()  # One that is starting is not alive yet.


def _children() -> set[psutil.Process]:
    return set(psutil.Process().children())


def _audit(event: str, _: object) -> None:
    if event not in _STARTS_A_PROCESS:
        return
    owner, earlier = Leftovers.current(), _SPAWNS.pop(threading.get_ident(), None)
    children = _children() if owner or earlier else set[psutil.Process]()
    if earlier:
        earlier.owner.add_processes(children - earlier.before)
    if owner:
        owner.has_spawned, _SPAWNS[threading.get_ident()] = True, _Spawn(owner, children)


def _as_this_attempt(function: Callable[..., Any]) -> Callable[..., Any]:
    """A thread inherits no context. Without the attempt's, a client there would act as the agent's user."""
    owner, credential = _CURRENT.get(), CREDENTIAL.get()

    def call(*args: Any, **kwargs: Any) -> Any:
        earlier = _CURRENT.set(owner), CREDENTIAL.set(credential), THREAD_CALL.set(object())
        try:
            return function(*args, **kwargs)
        finally:
            _CURRENT.reset(earlier[0])
            CREDENTIAL.reset(earlier[1])
            THREAD_CALL.reset(earlier[2])

    return call


def _until_unwound(run: Callable[[], None]) -> None:
    with suppress(Unwind):
        run()


async def _without_exit(work: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await work
    except Unwind:
        if task := asyncio.current_task():  # It is no error, but asyncio would log it if nobody awaits the task.
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        raise
    except (SystemExit, KeyboardInterrupt) as error:  # These would stop the loop, with the other attempts in it.
        raise RuntimeError(f"An asyncio task of the handler raised {error!r}.") from error


@cache
def _listen() -> None:
    """For good. Outside an attempt, no hook does anything."""
    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    @wraps(start)
    def start_tracked(thread: threading.Thread) -> None:
        if owner := _CURRENT.get():
            owner.add_thread(thread)
            thread.run = _as_this_attempt(partial(_until_unwound, thread.run))
        start(thread)

    @wraps(submit)
    def submit_tracked(pool: ThreadPoolExecutor, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if owner := _CURRENT.get():
            return owner.hand_over(partial(submit, pool, _as_this_attempt(fn), *args, **kwargs))
        return submit(pool, fn, *args, **kwargs)

    sys.addaudithook(_audit)
    # Python has an audit event for new threads too, but not every version raises it.
    threading.Thread.start = start_tracked  # pyright: ignore[reportAttributeAccessIssue]
    ThreadPoolExecutor.submit = submit_tracked  # pyright: ignore[reportAttributeAccessIssue]


class _Tracking(Executor):
    def __init__(self, executor: Executor, owner: Leftovers) -> None:
        self._executor, self._owner = executor, owner

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return self._owner.hand_over(partial(self._executor.submit, fn, *args, **kwargs))


_WATCHED_LOOPS = WeakKeyDictionary[asyncio.AbstractEventLoop, tuple[int, Callable[[], None]]]()


@contextmanager
def watching(loop: asyncio.AbstractEventLoop) -> Generator[None]:
    """Lets `Leftovers` see what handlers give to this loop. For all other code, the loop works as it did."""
    _listen()
    users, undo = _WATCHED_LOOPS.get(loop) or (0, _watch(loop))
    _WATCHED_LOOPS[loop] = (users + 1, undo)
    try:
        yield
    finally:
        users, _ = _WATCHED_LOOPS.pop(loop)
        if users > 1:
            _WATCHED_LOOPS[loop] = (users - 1, undo)
        else:
            undo()


def _watch(loop: asyncio.AbstractEventLoop) -> Callable[[], None]:
    """Returns what undoes it."""
    factory, run_in_executor = loop.get_task_factory(), loop.run_in_executor
    # The loop's own pool has a few threads, and attempts would time out while they wait for one.
    threads = ThreadPoolExecutor(sys.maxsize, "onward-call")

    def create_task(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, Any], **options: Any) -> Any:
        owner = _CURRENT.get() if options.get("context") is None else options["context"].get(_CURRENT)
        given = _without_exit(work) if owner and inspect.iscoroutine(work) else work
        task = factory(loop, given, **options) if factory else asyncio.Task(given, loop=loop, **options)
        if owner:
            owner.add_task(task)
            task.add_done_callback(lambda _: work.close())  # It may be cancelled before it begins.
        return task

    def run_tracked(executor: Executor | None, func: Callable[..., Any], *args: Any) -> Any:
        if (owner := _CURRENT.get()) is None:
            return run_in_executor(executor, func, *args)
        if executor is None:
            return run_in_executor(threads, partial(copy_context().run, func, *args))
        is_tracked = isinstance(executor, ThreadPoolExecutor)
        return run_in_executor(executor if is_tracked else _Tracking(executor, owner), func, *args)

    def undo() -> None:
        if loop.get_task_factory() is create_task:
            loop.set_task_factory(factory)
        del vars(loop)["run_in_executor"]
        threads.shutdown(wait=False)

    # A default executor could not be put back, since a loop does not show the one that it has.
    vars(loop)["run_in_executor"] = run_tracked
    loop.set_task_factory(create_task)  # pyright: ignore[reportArgumentType]
    return undo

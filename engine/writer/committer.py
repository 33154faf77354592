"""Runs commands as one transaction: begin, lock, load, decide, append, project, commit."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Self, TypeVar

from ...domain.alerts.server_faults import WriteFault
from ...domain.errors import Refusal
from ...projections import shape
from ...projections.view import ViewsBroken
from ...store.database import Database, DatabaseUnavailable, Rejected
from ...store.recorder import StaleVersion
from ..application import Dispatcher
from ..dispatch.dependents import tell_dependents
from ..settings import Settings
from .cache import AggregateCache
from .unit_of_work import Command, TaskCommand, Unfinished, UnitOfWork, command

log = logging.getLogger("onward.engine")

_COMMANDS_AT_ONCE = 125

T = TypeVar("T")


NOT_RUN = Unfinished()


class Progress:
    """Commands that may take several commits, and their results so far."""

    __slots__ = ("results", "todo")

    def __init__(self, commands: Sequence[Command[Any]]) -> None:
        self.todo: dict[int, Command[Any]] = dict(enumerate(commands))
        self.results: list[Any] = [None] * len(commands)

    def note(self, results: Iterator[Any]) -> bool:
        """Takes one of `results` for each command in `todo`. Returns whether any of them has run."""
        todo, self.todo, ran = self.todo, {}, False
        for (index, each), result in zip(todo.items(), results, strict=False):
            self.results[index], ran = result, ran or result is not NOT_RUN
            if type(result) is Unfinished:
                self.todo[index] = result.rest or each
        return ran


class Committer:
    def __init__(self, application: Dispatcher, settings: Settings) -> None:
        self.position = 0
        """The head of the log as of the last commit."""
        self.fault: WriteFault | None = None
        """Why a commit failed, until one stores an event again."""
        self._application = application
        self._settings = settings
        self._cache = AggregateCache()

    @classmethod
    def on(cls, database: Database) -> Self:
        """For work outside a server."""
        return cls(Dispatcher(database), Settings())

    def run(self, command: Command[T]) -> T:
        return unwrapped(self.run_all([command])[0])

    def run_all(self, commands: Sequence[Command[Any]]) -> list[Any]:
        """To their end, in as many commits as they need."""
        progress = Progress(commands)
        while progress.todo:
            progress.note(iter(self.commit(list(progress.todo.values()))))
        return progress.results

    def commit(self, commands: Sequence[Command[Any]]) -> list[Any]:
        """Each command's result, or its exception, which may be `Unfinished`. A result is durable."""
        try:
            try:
                return self._commit_around_views(commands)
            except StaleVersion as error:
                log.warning("A cached aggregate was out of date, so its commands are decided again: %s", error)
                self._cache = AggregateCache()
                return self._commit_around_views(commands)
        except DatabaseUnavailable as error:
            # The commit may have landed, so nothing is run again: the callers can repeat safely.
            self.fault = error.fault
            return [error] * len(commands)
        except Exception as error:
            if len(commands) == 1:
                log.exception("%s failed", getattr(commands[0], "name", type(commands[0]).__name__))
                return [error]
        half = len(commands) // 2
        results = self.commit(commands[:half])
        if any(type(each) is Unfinished for each in results):  # A later command may name a task of an earlier one.
            return results + [NOT_RUN] * (len(commands) - half)
        return results + self.commit(commands[half:])

    def _commit_around_views(self, commands: Sequence[Command[Any]]) -> list[Any]:
        # In a pipeline an error shows late. One statement at a time shows which of them failed.
        with suppress(ViewsBroken, Rejected, StaleVersion):
            return self._commit_together(commands, pipelined=True)
        try:
            return self._commit_together(commands)
        except (ViewsBroken, Rejected) as error:
            if not self._commit_together([blame_views(error)])[0]:
                raise
            return self._commit_together(commands)

    def _commit_together(self, commands: Sequence[Command[Any]], pipelined: bool = False) -> list[Any]:
        began = time.perf_counter()
        with self._application.database.write(pipelined=pipelined) as db:
            uow = UnitOfWork(db, self._application, self._cache, self._settings)
            results = _decide(uow, commands)
            uow.settle()
        self._cache.keep(uow.loaded, uow.head)
        self._cache.read_ahead = uow.read_ahead
        uow.traffic.committed()
        uow.pacing.committed()
        self.position = uow.head.position
        if uow.changed:
            self.fault = None
            self._application.instruments.committed(len(commands), time.perf_counter() - began)
            self._application.database.notify()
        return results


def _decide(uow: UnitOfWork, commands: Sequence[Command[Any]]) -> list[Any]:
    """Those that only decide go first. Each of the two groups has a budget, so neither can shut the other out."""
    results: list[Any] = [NOT_RUN] * len(commands)
    for reads_tables in (False, True):
        left, has_room = [n for n, each in enumerate(commands) if each.reads_tables == reads_tables], True
        uow.renew_budget()
        while left:
            some, left = _next_group(uow, commands, left)
            before = uow.db.effort
            uow.load(stream for index in some for stream in commands[index].streams())
            # It is counted afterwards. Otherwise it could be spent on commands that then have to wait.
            loading = uow.db.effort - before
            uow.spend(-loading)
            for index in some:
                if not has_room and commands[index].can_wait:
                    continue
                if reads_tables:
                    tell_dependents(uow)
                try:
                    results[index] = uow.run(commands[index])
                except (Refusal, Unfinished) as stop:
                    results[index] = stop.with_traceback(None)
                has_room = has_room and not uow.is_spent and type(results[index]) is not Unfinished
            uow.spend(loading)
            if not (has_room := has_room and not uow.is_spent):
                left = [n for n in left if not commands[n].can_wait]
            if len(some) == _COMMANDS_AT_ONCE:
                uow.send_ahead()
    tell_dependents(uow)
    return results


def _next_group(uow: UnitOfWork, commands: Sequence[Command[Any]], left: list[int]) -> tuple[list[int], list[int]]:
    """Those whose streams to load together, and the rest."""
    on_tasks = [
        (place, each.task_id)
        for place, index in enumerate(left[:_COMMANDS_AT_ONCE])
        if (each := commands[index]).can_wait and isinstance(each, TaskCommand)
    ]
    loaded = uow.affordable([task_id for _, task_id in on_tasks])
    end = on_tasks[loaded][0] if loaded < len(on_tasks) else _COMMANDS_AT_ONCE
    return left[:end], left[end:]


@command
def blame_views(uow: UnitOfWork, error: Exception) -> bool:
    """Returns whether the views caused the error. If so, they are marked broken and no longer written."""
    faults = [str(error)] if isinstance(error, ViewsBroken) else shape.faults(uow.db)
    if faults:
        uow.break_views(faults[0])
    return bool(faults)


def unwrapped(result: Any) -> Any:
    if isinstance(result, Exception):
        raise result
    return result

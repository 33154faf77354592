"""One transaction: commands decide against it, and it appends and projects what they record."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar, cast

from ...domain.aggregates import Aggregate, apply
from ...domain.dispatch.queues import DEFAULT_SETTINGS, Pauses, Queue, queue_stream
from ...domain.event import Event
from ...domain.scopes import Placement, Scope, outside
from ...domain.task.aggregate import TASK_PREFIX, Task, task_stream
from ...domain.task.archived import ArchivedTask
from ...domain.task.dependencies import Dependency, check_known, latest
from ...domain.task.events import FINAL, WAITING, Amended, Finished, Resubmitted, Submitted
from ...projections import group_lanes, lanes
from ...projections import tasks as task_view
from ...projections.projector import Change, project
from ...projections.view import ViewsBroken
from ...store import log, streams
from ...store.database import Connection, Rejected
from ...store.integrity import Damage
from ...store.streams import Found
from ...store.tables import clock_changes, marks
from ...store.tables.marks import Fault
from ...store.times import SECOND
from ..application import Dispatcher
from ..repository import Shown, as_dependency, as_task, no_such_task, usable_queue
from ..settings import Settings
from .cache import AggregateCache
from .pacing import Pacing
from .read_ahead import ReadAhead
from .services import Clock, Ids, Leases, Traffic

logger = logging.getLogger("onward.engine")

_DEPENDENCIES_AT_ONCE = 50
_LANES_TO_AN_EFFORT = 25
EVENTS_IN_A_SLICE = 1000
_WORTH_SENDING = 20
_EVENTS_AT_ONCE = 100
"""Events are sent in groups, so that PostgreSQL stores one while the next is encoded."""

A = TypeVar("A", bound=Aggregate)
T = TypeVar("T")


class Unfinished(Exception):
    """The command has used its share of this commit. What it recorded is kept, and `rest` runs in a later one."""

    def __init__(self, rest: "Command[Any] | None" = None) -> None:
        self.rest = rest
        """None to run the same command again."""


class Access(NamedTuple):
    """The scope of a command's caller."""

    scope: Scope
    is_agent: bool = False
    task_id: str | None = None
    """The task that the request is about, for a command that does not say."""

    def reaches(self, task: Task | ArchivedTask) -> bool:
        rule = self.scope.covers_a_stage if self.is_agent else self.scope.covers
        return rule(task.id, task.placement)


class UnitOfWork:
    def __init__(self, db: Connection, application: Dispatcher, cache: AggregateCache, settings: Settings) -> None:
        self.db = db
        self.settings = settings
        self._application = application
        self._cache = cache
        self._appender = log.Appender(db)
        cache.catch_up(db, self.head)
        self.clock = Clock(self.head, db.now, settings)
        self.ids = Ids(self.clock, settings.random)
        self.leases = Leases(self.clock)
        self.traffic = Traffic(self.clock, settings.tick, cache.last_stored)
        self.pacing = Pacing(db, self.clock, settings.lease, cache.streaks)
        earlier, cache.read_ahead = cache.read_ahead, None
        is_fresh = earlier and 0 <= self.clock.now - earlier.since < settings.tick * SECOND
        self.read_ahead = earlier if earlier and is_fresh else ReadAhead(self.clock.now)
        self.loaded: dict[str, Found | None] = {}
        self.changed = False
        self.news: list[str] = []
        """Tasks that have ended or were resubmitted, and whose dependents have not been told."""
        self.first_unfinished = cache.first_unfinished
        self.freed: set[str] = set()
        """Attempts that have just finished, and whose slots are not yet refilled."""
        self._access: Access | None = None
        self._subject: str | None = None
        self._unwritten: list[Event] = []
        self._unprojected: dict[str, Change] = {}
        self._waiting_changed = False
        self._dependency_effort = 0
        self.renew_budget()

    def run(self, command: "Command[T]") -> T:
        """Under a scope, the command cannot find its task outside it, or leave one there. What follows from it can."""
        if command.access is None:
            return command.run(self)
        self._access, self._subject = command.access, getattr(command, "task_id", command.access.task_id)
        try:
            return command.run(self)
        except Unfinished as unfinished:
            (unfinished.rest or command).access = command.access
            raise
        finally:
            self._access = self._subject = None

    @property
    def scope(self) -> Scope | None:
        return self._access and self._access.scope

    def new_task_id(self) -> str:
        return self.scope.whole_id(self.ids.sortable()) if self.scope else self.ids.sortable()

    def check_in_scope(self, task_id: str, place: Placement, after: Sequence[str]) -> None:
        """For a task as a command would leave it. One that is outside the scope cannot be waited for."""
        if scope := self.scope:
            scope.require(task_id, place)
            found = latest(after, self.dependencies)
            check_known(
                after, [name for name, each in found.items() if each.place and scope.covers(each.id, each.place)]
            )

    def renew_budget(self) -> None:
        self._most_effort = self.db.effort + self.settings.budget

    def spend(self, effort: int) -> None:
        """Count work that is no query and no event."""
        self.db.effort += effort

    @cached_property
    def sorting_effort(self) -> int:
        """Of a search that finds more lanes than it asked for. The database sorts them, and may have to sort all."""
        return self.read_ahead.lane_count(self.db, self.settings.budget * _LANES_TO_AN_EFFORT) // _LANES_TO_AN_EFFORT

    @property
    def is_spent(self) -> bool:
        """Work that can wait should now stop."""
        return self.db.effort >= self._most_effort

    @property
    def head(self) -> log.Head:
        return self._appender.head

    def load(self, wanted: Iterable[str]) -> None:
        """Load the streams that are not in the cache, with one query."""
        missing: list[str] = []
        for stream in wanted:
            if stream in self.loaded:
                continue
            if stream in self._cache:
                self.loaded[stream] = self._cache[stream]
            else:
                self.loaded[stream] = None
                missing.append(stream)
        if not missing:
            return
        earlier = [self._cache.outdated.pop(each) for each in missing if each in self._cache.outdated]
        self.loaded.update(streams.load(self.db, missing, earlier=earlier))
        # An earlier state still holds the content that a purge has erased since.
        if purged := [each.stream for each in earlier if getattr(self.loaded[each.stream], "purged", False)]:
            self.loaded.update(streams.load(self.db, purged))

    def has_at_hand(self, task_id: str) -> bool:
        return (stream := task_stream(task_id)) in self.loaded or stream in self._cache

    def load_a_slice(self, task_id: str) -> bool:
        """Returns whether the task is now at hand. If not, ask again in a later commit."""
        cache, wanted = self._cache, task_stream(task_id)
        if self.has_at_hand(task_id):
            return True
        earlier = cache.loading if cache.loading and not self.has_at_hand(cache.loading.id) else None
        earlier, cache.loading = earlier or cache.outdated.pop(wanted, None), None
        stream = earlier.stream if earlier else wanted
        found = streams.load_part(self.db, stream, earlier, EVENTS_IN_A_SLICE)
        if not isinstance(found, Task) or found.purged:
            self.load([stream])
        elif found.version < (earlier.version if earlier else 0) + EVENTS_IN_A_SLICE:
            self.loaded[stream] = found
        else:
            cache.loading = found
        return self.has_at_hand(task_id)

    def affordable(self, task_ids: Sequence[str]) -> int:
        """How many of these tasks one commit should load together. Large results and long histories make it few."""
        cold = [each for each in task_ids if (s := task_stream(each)) not in self.loaded and s not in self._cache]
        weights = task_view.weights(self.db, cold) if len(cold) > 1 and self.views_work else {}
        return log.fitting(weights.get(each, 0) for each in task_ids)

    def look_up(self, stream: str) -> Found | None:
        if stream not in self.loaded:
            self.load([stream])
        return self.loaded[stream]

    def find(self, kind: type[A], stream: str) -> A | None:
        found = self.look_up(stream)
        if isinstance(found, Damage):
            raise found.refusal()
        if isinstance(found, ArchivedTask):
            if self.scope:
                self.scope.check_id(found.id, found.placement)
            raise found.refusal()
        return cast("A | None", found)

    def owner_of(self, task_id: str) -> Task | ArchivedTask | None:
        """The task that has this id, wherever it is."""
        found = self.look_up(stream := task_stream(task_id))
        return found if isinstance(found, ArchivedTask) else self.find(Task, stream)

    def task(self, task_id: str) -> Task:
        found, access = self.look_up(task_stream(task_id)), self._access
        is_checked = task_id == self._subject or type(found) is ArchivedTask
        if access and is_checked and isinstance(found, Task | ArchivedTask) and not access.reaches(found):
            raise no_such_task(task_id)
        return as_task(found, task_id)

    def shown(self, task_id: str) -> Shown:
        task = self.task(task_id)
        if self._access and not self._access.reaches(task):
            raise outside(f"it does not hold task {task_id}")
        queue = usable_queue(self.look_up(queue_stream(task.spec.queue)))
        return Shown(task, queue.rules if queue else DEFAULT_SETTINGS)

    def pauses(self, queue: str) -> Pauses:
        found = usable_queue(self.look_up(queue_stream(queue)))
        return found.pauses if found else ()

    def undamaged_tasks(self, task_ids: Sequence[str]) -> list[Task]:
        """Those of the tasks that exist and can be replayed. A view may name others."""
        wanted = [task_stream(task_id) for task_id in task_ids]
        self.load(wanted)
        return [task for stream in wanted if isinstance(task := self.loaded[stream], Task)]

    def dependencies(self, task_ids: Sequence[str]) -> list[Dependency]:
        """Raises `Unfinished` if too many must be loaded for one commit, so call it before recording anything."""
        known, wanted = self._cache.dependencies, list(map(task_stream, task_ids))
        missing = [each for each in wanted if each not in self.loaded and each not in known]
        damaged: dict[str, Dependency] = {}  # Never cached, since events can be put back without a new one.
        while missing:
            if self._dependency_effort >= self.settings.budget:
                raise Unfinished
            page = self.affordable([each.removeprefix(TASK_PREFIX) for each in missing[:_DEPENDENCIES_AT_ONCE]])
            before, some, missing = self.db.effort, missing[:page], missing[page:]
            loaded = streams.load(self.db, some)
            damaged |= {each: as_dependency(each, found) for each, found in loaded.items() if type(found) is Damage}
            for stream in set(some) - damaged.keys():
                known[stream] = as_dependency(stream, loaded[stream]) if stream in loaded else None
            if not damaged.keys() >= set(some):
                self._dependency_effort += self.db.effort - before
        self.spend(len(wanted) // 4)
        found = (
            as_dependency(stream, each)
            if (each := self.loaded.get(stream))
            else damaged.get(stream) or known.get(stream)
            for stream in wanted
        )
        return [each for each in found if each]

    def record(self, events: Iterable[Event]) -> None:
        for event in self._checked(list(events)) if self._access else events:
            stream = event.originator_id
            before = cast("Aggregate | None", self.loaded.get(stream))
            after = self.loaded[stream] = apply(before, event)
            self.changed = True
            self.db.effort += 1
            self._unwritten.append(event)
            earlier = self._unprojected.get(stream)
            self._unprojected[stream] = (earlier[0] if earlier else before, after)
            if type(after) is Task:
                self._follow(cast("Task | None", before), after, event)
            elif type(after) is Queue:
                self._waiting_changed = True  # Its lanes may be parked.

    def _checked(self, events: list[Event]) -> list[Event]:
        for event in events:
            if isinstance(event, Submitted | Amended):
                task = cast(Task, apply(cast("Task | None", self.loaded.get(event.originator_id)), event))
                waits_anew = isinstance(event, Submitted) or "after" in event.changes
                self.check_in_scope(task.id, Placement.of(task.plan), task.plan.after if waits_anew else ())
        return events

    def _follow(self, before: Task | None, after: Task, event: Event) -> None:
        self.leases.follow(after, event)
        self.read_ahead.follow(before, after)
        if before and isinstance(event, Finished):
            self.pacing.follow(before, event)
        if after.status in WAITING or (before and before.status in WAITING):
            self._waiting_changed = True
        if after.status in FINAL and before and before.status not in FINAL:
            self.news.append(after.id)
            self.db.effort += len(after.plan.after) // 8  # Its rows of dependencies go.
            self.traffic.endings[after.status] += 1
        elif type(event) is Resubmitted and event.followed:
            self.news.append(after.id)

    def record_past_gap(self, event: Event) -> None:
        """Add to a stream that cannot be replayed."""
        self.loaded[event.originator_id] = Damage(event.originator_id, self.head.position, "events are missing")
        self._unwritten.append(event)
        self.changed = True

    @property
    def views_work(self) -> bool:
        return not self.head.views_broken

    def break_views(self, why: str) -> None:
        """Mark the views broken. Events are committed without them until a rebuild is done."""
        if self.views_work:
            logger.error("The views cannot be used (%s).", why)
            marks.note_faults(
                self.db, [Fault("projection_repaired", "views", f"they were rebuilt, as {why}", self.db.now)]
            )
            self._appender.head = self.head._replace(views_broken=1)
            self.clock.must_be_stored = True

    def append(self) -> None:
        for start in range(0, len(self._unwritten), _EVENTS_AT_ONCE):
            self._application.events.put(self._unwritten[start : start + _EVENTS_AT_ONCE], appender=self._appender)
        self._unwritten = []

    def flush(self) -> None:
        """Write the pending changes to leases and views, for a command that reads them."""
        self._write_leases()
        if self._unprojected and self.views_work:
            try:
                project(self.db, self._unprojected.values())
            except Rejected as error:
                raise ViewsBroken(str(error)) from error
        self._unprojected, self._waiting_changed = {}, False

    def flush_for_dispatch(self) -> None:
        """Like `flush`, but it writes the views only if a waiting task has changed."""
        if self._waiting_changed:
            self.flush()
        else:
            self._write_leases()

    def _write_leases(self) -> None:
        freed = self.leases.write(self.db)
        if freed and self.views_work:
            queues = list(filter(None, (usable_queue(self.look_up(queue_stream(n))) for n in {n for n, _ in freed})))
            lanes.unpark(self.db, [each.id for each in queues if each.rules.concurrency is not None], lanes.UNTIL_WOKEN)
            for queue in (each for each in queues if each.limits_groups):
                lanes.unpark(self.db, [queue.id])
                group_lanes.unpark(self.db, queue.id, [group for name, group in freed if name == queue.id and group])

    def send_ahead(self) -> None:
        """Send the events so far, so that PostgreSQL stores them while more commands run."""
        if len(self._unwritten) >= _WORTH_SENDING:
            self.flush()
            self.append()

    def settle(self) -> None:
        """Bring every table up to date, the log included."""
        self.flush()
        self.append()
        self.traffic.write(self.db)
        self.pacing.write()
        if self.changed or self.clock.must_be_stored:
            if self.clock.was_at:
                clock_changes.note_set_back(self.db, self.clock.was_at)
            self._appender.seal(self.clock.now, self.clock.uptime)


P = ParamSpec("P")
T_co = TypeVar("T_co", covariant=True)


class Command(ABC, Generic[T_co]):
    reads_tables: ClassVar[bool] = False
    """It reads views or leases, so it runs after the commands that only decide."""
    can_wait: ClassVar[bool] = True
    """It may be left to a later commit, once this one has spent its budget."""
    access: Access | None = None

    def streams(self) -> Iterable[str]:
        """The streams that it will need, so that a batch can load them all at once."""
        return ()

    @abstractmethod
    def run(self, uow: UnitOfWork) -> T_co:
        """It may run again if its batch is rolled back, so all its effects go through `uow`.
        What it recorded before raising a `Refusal` is kept."""


@dataclass(slots=True)
class TaskCommand(Command[T_co]):
    task_id: str

    def streams(self) -> Iterable[str]:
        return (task_stream(self.task_id),)


@dataclass(slots=True)
class WorkflowCommand(TaskCommand[T_co]):
    """Its task may have tens of thousands of events, which no one commit should load."""

    def streams(self) -> Iterable[str]:
        return ()

    def task(self, uow: UnitOfWork) -> Task:
        if not uow.load_a_slice(self.task_id):
            raise Unfinished
        return uow.task(self.task_id)


@dataclass(slots=True)
class Call(Command[T_co]):
    reads_tables = True

    work: Callable[[UnitOfWork], T_co]
    name: str

    def run(self, uow: UnitOfWork) -> T_co:
        uow.read_ahead.forget()  # It may mend the views.
        return self.work(uow)


def command(work: Callable[Concatenate[UnitOfWork, P], T_co]) -> Callable[P, Command[T_co]]:
    """Makes a command of a function. A busy command is a class instead, so that it can name its streams."""
    return lambda *args, **kwargs: Call(lambda uow: work(uow, *args, **kwargs), work.__name__)

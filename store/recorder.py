"""The `eventsourcing` library's mapper and recorder, for our table. Every event is validated as it is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast
from uuid import UUID

from eventsourcing.domain import DomainEventProtocol
from eventsourcing.persistence import (
    ApplicationRecorder,
    IntegrityError,
    JSONTranscoder,
    Mapper,
    Notification,
    StoredEvent,
    Subscription,
)
from pydantic_core import from_json

from ..domain.access import SYSTEM_ACTOR
from ..domain.aggregates import EVENT_TYPES
from ..domain.event import Event
from . import log
from .database import Database, Duplicate, Where
from .log import Draft, Record
from .times import instant, micros

_IN_COLUMNS = frozenset(Event.model_fields)


def to_draft(event: Event) -> Draft:
    kind = type(event)
    write = kind.__pydantic_serializer__.to_json
    given = event.model_fields_set - _IN_COLUMNS
    written = given & kind.content
    content = write(event, include=written, exclude_defaults=True) if written else b"{}"
    return Draft(
        micros(event.at),
        event.originator_version,
        kind.schema_version,
        event.originator_id,
        kind.type,
        event.actor,
        write(event, include=given - written, exclude_defaults=True).decode(),
        None if content == b"{}" else content.decode(),
    )


def to_event(row: Draft | Record) -> Event:
    """Raises ValueError, which says what is wrong with the row."""
    kind = EVENT_TYPES.get(row.type)
    if kind is None:
        raise ValueError(f"{row.type!r} is not a type of event")
    if row.schema_version > kind.schema_version:
        raise ValueError(f"{row.type} has schema version {row.schema_version}, from a newer release")
    try:
        fields: dict[str, Any] = {**from_json(row.data), **(from_json(row.content) if row.content else {})}
        for version in range(row.schema_version, kind.schema_version):
            fields = kind.upcast(fields, version)
        fields.update(originator_id=row.stream, originator_version=row.version, at=instant(row.at), actor=row.actor)
    except (TypeError, OverflowError) as error:
        raise ValueError(str(error)) from None
    return kind.model_validate(fields)


class StaleVersion(IntegrityError):
    """A stream already has an event with that version, so the decision was made on an old state."""


@dataclass(frozen=True)
class Entry(Notification):
    """The library's stored event, with the columns that it has no field for. `id` is 0 until it is logged."""

    row: log.Draft | log.Record

    @classmethod
    def of(cls, row: log.Draft | log.Record, position: int = 0) -> "Entry":
        return cls(row.stream, row.version, row.type, row.data.encode(), position, row)


class EventMapper(Mapper[str]):
    """Unlike the library's own, it stores fixed type names and validates what it reads."""

    def __init__(self) -> None:
        super().__init__(JSONTranscoder())

    def to_stored_event(self, domain_event: DomainEventProtocol[str]) -> StoredEvent:
        return Entry.of(to_draft(cast(Event, domain_event)))

    def to_domain_event(self, stored_event: StoredEvent) -> Event:
        return to_event(cast(Entry, stored_event).row)


class LogRecorder(ApplicationRecorder):
    """Unlike the library's own, it can join a transaction, and never repeats an append."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def insert_events(self, stored_events: Sequence[StoredEvent], **kwargs: Any) -> Sequence[int] | None:
        """With `appender=`, the events commit or roll back with the rest of its transaction.

        It then returns no positions, or the library would copy every event into a notification."""
        try:
            if appender := cast(log.Appender | None, kwargs.get("appender")):
                appender.append([_draft(each, appender.head.at) for each in stored_events])
                return None
            with self._database.write() as db:
                appender = log.Appender(db)
                positions = list(appender.append([_draft(each, db.now) for each in stored_events]))
                log.write_head(db, appender.head)
        except Duplicate as error:
            raise StaleVersion(str(error)) from error
        return positions

    def select_events(
        self,
        originator_id: UUID | str,
        *,
        gt: int | None = None,
        lte: int | None = None,
        desc: bool = False,
        limit: int | None = None,
    ) -> Sequence[Entry]:
        where = Where().add("stream = ?", str(originator_id)).add("version > ?", gt).add("version <= ?", lte)
        return self._select(where, "version DESC" if desc else "version", limit)

    def select_notifications(
        self,
        start: int | None,
        limit: int,
        stop: int | None = None,
        topics: Sequence[str] = (),
        *,
        inclusive_of_start: bool = True,
    ) -> Sequence[Entry]:
        """Fewer than `limit` come back when their content is large."""
        where = Where().add("position >= ?" if inclusive_of_start else "position > ?", start)
        where.add("position <= ?", stop).among("type", topics)
        with self._database.read() as db:
            return [Entry.of(record, record.position) for record in log.page(db, where, "position", limit)[0]]

    def max_notification_id(self) -> int | None:
        with self._database.read() as db:
            return log.read_head(db).position or None

    def subscribe(self, gt: int | None = None, topics: Sequence[str] = ()) -> Subscription[ApplicationRecorder]:
        # As with the library's SQLite recorder. Readers follow the log through GET /v1/events.
        raise NotImplementedError("This recorder has no subscriptions; poll select_notifications.")

    def _select(self, where: Where, order: str, limit: int | None) -> list[Entry]:
        with self._database.read() as db:
            return [Entry.of(record, record.position) for record in log.select(db, where, order, limit)]


def _draft(event: StoredEvent, now: int) -> log.Draft:
    if isinstance(event, Entry) and isinstance(event.row, log.Draft):
        return event.row
    stream, version = str(event.originator_id), event.originator_version
    return log.Draft(now, version, 1, stream, event.topic, SYSTEM_ACTOR, event.state.decode(), None)

"""Converts events to and from the log's rows. Every event is validated when it is read."""

from typing import Any

from pydantic_core import from_json

from ..domain.aggregates import EVENT_TYPES
from ..domain.event import Event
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

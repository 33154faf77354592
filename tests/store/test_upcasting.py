import pytest

from onward.domain.aggregates import EVENT_TYPES
from onward.domain.event import Event
from onward.store.log import Draft
from onward.store.recorder import to_event


class Moved(Event):
    type = "Moved"
    schema_version = 3
    places: tuple[str, ...]

    @classmethod
    def upcast(cls, fields, stored_version):
        return {"place": fields["to"]} if stored_version == 1 else {"places": [fields["place"]]}


def test_old_events_are_upcast_on_read_and_newer_ones_refused(monkeypatch):
    monkeypatch.setitem(EVENT_TYPES, "Moved", Moved)

    def read(schema_version, data):
        return to_event(Draft(0, 1, schema_version, "task/a", "Moved", "ann", data, None))

    assert read(1, '{"to": "x"}') == read(2, '{"place": "x"}') == read(3, '{"places": ["x"]}')
    with pytest.raises(ValueError, match="newer release"):
        read(4, "{}")

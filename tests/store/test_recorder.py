"""The eventsourcing library's own test case for recorders, on both databases."""

from contextlib import closing
from uuid import uuid4

import pytest
from eventsourcing.tests import persistence

from onward.engine.application import Dispatcher
from onward.engine.setup import prepare
from onward.store.database import open_database
from onward.store.recorder import LogRecorder


class TestOnSqlite(persistence.ApplicationRecorderTestCase):
    dialect = "sqlite"

    @pytest.fixture(autouse=True)
    def _database(self, new_database, cleanup):
        self.database = cleanup.enter_context(closing(open_database(new_database(self.dialect))))
        prepare(self.database)

    def create_recorder(self):
        return LogRecorder(self.database)

    def new_originator_id(self):
        return f"task/{uuid4()}"


class TestOnPostgres(TestOnSqlite):
    dialect = "postgres"


def test_the_application_ignores_the_librarys_environment(bench, monkeypatch):
    monkeypatch.setenv("PERSISTENCE_MODULE", "no.such.module")
    monkeypatch.setenv("IS_SNAPSHOTTING_ENABLED", "y")
    bench.submit("a")
    application = Dispatcher(bench.database)
    assert application.snapshots is None
    assert [event.type for event in application.events.get("task/a")] == ["Submitted"]

import os
import socket
from contextlib import closing

import pytest

from onward.engine.setup import prepare
from onward.store.database import DatabaseUnavailable
from onward.store.postgres.database import Postgres
from onward.store.tables import marks


@pytest.mark.parametrize("pipelined", [False, True])
def test_a_holder_that_froze_is_evicted_and_cannot_commit(new_database, pipelined):
    url = new_database("postgres")
    with closing(Postgres(url)) as frozen, closing(Postgres(url, lock_seconds=0.2)) as waiter:
        prepare(frozen)
        with pytest.raises(DatabaseUnavailable), frozen.write() as stuck:
            marks.write(stuck, "by frozen", "")
            with waiter.write(pipelined=pipelined) as db:
                marks.write(db, "by waiter", "")
        with waiter.read() as db:
            assert db.column("SELECT name FROM onward_marks") == ["by waiter"]


@pytest.mark.parametrize("cut", ["by the server", "on the way"])
def test_a_connection_lost_in_a_pipeline_is_never_taken_for_a_rejection(new_database, cut):
    """A rejected batch is run again, and one whose commit may have landed must not be."""
    with closing(Postgres(new_database("postgres"))) as database:
        prepare(database)
        with pytest.raises(DatabaseUnavailable), database.write(pipelined=True) as db:
            if cut == "by the server":
                db.run("SELECT pg_terminate_backend(pg_backend_pid())")
            else:
                with socket.socket(fileno=os.dup(db._raw.fileno())) as line:
                    line.shutdown(socket.SHUT_RDWR)
        with database.write(pipelined=True) as db:
            assert db.value("SELECT ?::int", 1) == 1

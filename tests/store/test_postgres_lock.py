from contextlib import closing

import pytest

from onward.store.database import DatabaseUnavailable
from onward.store.postgres import Postgres


def test_a_holder_that_froze_is_evicted_and_cannot_commit(new_database):
    url = new_database("postgres")
    with closing(Postgres(url)) as frozen, closing(Postgres(url, lock_seconds=0.2)) as waiter:
        with pytest.raises(DatabaseUnavailable), frozen.write() as stuck:
            stuck.script("CREATE TABLE by_frozen (x int);")
            with waiter.write() as db:
                db.script("CREATE TABLE by_waiter (x int);")
        with waiter.read() as db:
            assert db.tables() == {"by_waiter"}

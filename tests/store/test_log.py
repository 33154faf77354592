import hashlib
import struct
from contextlib import closing

import pytest

from onward.engine.setup import prepare
from onward.store import log
from onward.store.database import BadDatabase, Duplicate, open_database
from support.sql import DatabaseError, sql
from support.workbench import Workbench

COLUMNS = "at, version, schema_version, stream, type, actor, data, digest"
TAMPERING = [
    "UPDATE onward_events SET actor = 'someone'",
    "UPDATE onward_events SET at = at + 1 WHERE position = 1",
    "UPDATE onward_events SET content = NULL, salt = NULL",
    "DELETE FROM onward_events WHERE type = 'Finished'",
    "DELETE FROM onward_events",
    "INSERT INTO onward_events SELECT * FROM onward_events WHERE position = 1",
    f"INSERT INTO onward_events (position, {COLUMNS}) SELECT 99, {COLUMNS} FROM onward_events WHERE position = 1",
]
IN_DIALECT = {
    "sqlite": [
        "INSERT OR REPLACE INTO onward_events SELECT * FROM onward_events WHERE position = 1",
        f"REPLACE INTO onward_events (position, {COLUMNS}) SELECT 99, {COLUMNS} FROM onward_events WHERE position = 1",
    ],
    "postgres": [
        "TRUNCATE onward_events",
        "SET session_replication_role = replica; DELETE FROM onward_events",
        "INSERT INTO onward_events SELECT * FROM onward_events ON CONFLICT (position) DO UPDATE SET actor = 'x'",
    ],
}


def test_sql_cannot_change_remove_or_repeat_an_event(bench, dialect):
    bench.finish(bench.running("a", payload='{"secret": 1}'))
    before = sql(bench.url, "SELECT * FROM onward_events ORDER BY position")
    for statement in TAMPERING + IN_DIALECT[dialect]:
        with pytest.raises(DatabaseError, match=r"append-only|duplicate key|permission denied"):
            sql(bench.url, statement)
    assert sql(bench.url, "SELECT * FROM onward_events ORDER BY position") == before
    assert len(before) == 4


def test_a_stale_version_is_refused(bench):
    bench.submit("a")
    with pytest.raises(Duplicate), bench.database.write() as db:
        log.Appender(db).append([log.Draft(0, 1, 1, "task/a", "Submitted", "x", "{}", None)])


def test_digests_follow_the_documented_format(bench):
    bench.finish(bench.running("任务", payload='"x"'), result="1")
    previous = b""
    for row in bench.read(log.of_streams, ["task/任务"]):
        assert row.content_hash == (row.content and hashlib.sha256(row.salt + row.content.encode()).digest())
        texts = [text.encode() for text in (row.stream, row.type, row.actor, row.data)] + [row.content_hash or b""]
        numbers = struct.pack(">4q5I", row.position, row.at, row.version, row.schema_version, *map(len, texts))
        previous = hashlib.sha256(previous + numbers + b"".join(texts)).digest()
        assert row.digest == previous
    assert bench.read(log.read_head)[:2] == (4, previous)


def test_what_users_wrote_is_only_in_the_erasable_column(bench):
    bench.fail(bench.running("a", payload='"private"'))
    rows = sql(bench.url, "SELECT data, content FROM onward_events")
    assert not any("private" in data or "broke" in data for data, _ in rows)
    assert "private" in rows[0][1] and "It broke." in rows[3][1]


def test_every_table_has_a_primary_key(bench, dialect):
    tables = bench.read(lambda db: db.tables())
    assert {"onward_events", "onward_tasks"} <= tables
    for table in tables:
        query = {
            "sqlite": f"SELECT 1 FROM pragma_table_info('{table}') WHERE pk",
            "postgres": f"SELECT 1 FROM pg_index WHERE indrelid = '{table}'::regclass AND indisprimary",
        }
        assert sql(bench.url, query[dialect]), table


def test_a_newer_format_is_refused(bench):
    sql(bench.url, "INSERT INTO onward_migrations VALUES (99, 0)")
    with pytest.raises(BadDatabase, match=r"format 99.*Upgrade Onward"):
        prepare(bench.database)


def test_two_logs_in_one_database_share_nothing(new_database):
    with closing(Workbench(new_database("postgres"))) as one, closing(Workbench(new_database("postgres"))) as two:
        with one.database.write():
            two.submit("a")
        assert (one.claimed_ids(), two.claimed_ids()) == ([], ["a"])


def test_commits_are_synced_whatever_the_connection_says(new_database):
    with closing(open_database(new_database("sqlite"))) as database, database.write() as db:
        assert db.value("PRAGMA synchronous") == 2
    url = new_database("postgres") + "%20-csynchronous_commit%3Doff"
    with closing(open_database(url)) as database, database.write() as db:
        assert db.value("SHOW synchronous_commit") == "on"


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://user:hunter2@127.0.0.1:1/db",
        "postgresql://user:x@hunter2@127.0.0.1:1/db",
        "postgresql://user:hunter2/x@127.0.0.1:1/db",
        "postgresql://user:hunter2%zz@127.0.0.1:1/db",
        "mysql://user:hunter2@127.0.0.1/db",
    ],
)
def test_errors_hold_no_password(url):
    with pytest.raises(BadDatabase) as refused:
        open_database(url)
    assert "hunter2" not in str(refused.value)


def test_a_file_that_is_no_database_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("my notes\n" * 100)
    with pytest.raises(BadDatabase, match="not a database"):
        open_database(f"sqlite:///{tmp_path}/notes.txt")
    assert (tmp_path / "notes.txt").read_text() == "my notes\n" * 100

import re
import subprocess
import sys
from contextlib import closing

import psycopg
import pytest

from onward.engine.commands.tasks import Submit
from onward.engine.maintenance import rebuild
from onward.engine.queries import diagnosis
from onward.projections import comparer
from onward.projections import rebuild as projection_rebuild
from onward.projections.rebuild import Rebuild, Superseded
from onward.store.database import DatabaseUnavailable
from support.sql import reading_role, sql

ROWS = [
    "UPDATE onward_tasks SET kind = NULL, lane = NULL WHERE id = 'waiting'",
    "UPDATE onward_tasks SET status = 'pending', finished_at = NULL, version = 1",
    "UPDATE onward_tasks SET version = 77",
    "DELETE FROM onward_tasks",
    "INSERT INTO onward_tasks (id, status, version) VALUES ('', 'pending', 1), ('zzz', 'pending', 4)",
    "DELETE FROM onward_task_tags",
    "DELETE FROM onward_lanes",
    "UPDATE onward_lanes SET kind = 'other', next_due = next_due + 999999999",
    "INSERT INTO onward_lanes (id, next_due) VALUES (7, 0)",
    "DELETE FROM onward_route_successes",
    "UPDATE onward_route_successes SET at = at + 1",
]
TABLES = [
    "DROP TABLE onward_tasks",
    "ALTER TABLE onward_tasks RENAME TO my_tasks",
    "ALTER TABLE onward_tasks DROP COLUMN assignee",
    "ALTER TABLE onward_tasks RENAME COLUMN id TO task_id",
    "DROP TABLE onward_lanes",
]
RETYPING = {
    "postgres": ["ALTER TABLE onward_tasks ALTER COLUMN priority TYPE text, ALTER COLUMN id TYPE int USING length(id)"],
    "sqlite": ["ALTER TABLE onward_tasks DROP COLUMN stage", "ALTER TABLE onward_tasks ADD COLUMN stage INTEGER"],
}


@pytest.fixture
def bench(bench):
    bench.finish(bench.running("done", tags=("t",)))
    bench.submit("waiting")
    return bench


def test_a_wrong_row_is_told_with_times_and_without_hashes(bench):
    sql(bench.url, "UPDATE onward_tasks SET lane = 7, created_at = 1500000 WHERE id = 'waiting'")
    sql(bench.url, "DELETE FROM onward_lanes")
    told = " ".join(map(str, bench.verify().mismatches))
    assert "created_at is 1970-01-01T00:00:01.500000Z, not 20" in told and "lane is wrong" in told
    assert "a row of onward_lanes for task waiting is missing" in told and not re.search(r"\d{10}", told)


def test_verify_finds_each_damage_and_a_rebuild_cures_it(bench, dialect):
    for statement in [*([each] for each in ROWS + TABLES), RETYPING[dialect]]:
        for part in statement:
            sql(bench.url, part)
        assert not bench.verify().ok and not bench.verify().damage, statement
        rebuild.rebuild(bench.database)
        assert bench.verify().ok, statement
    assert bench.claimed_ids(limit=9) == ["waiting"]


def test_the_scrubber_mends_each_damaged_row_and_alerts(bench):
    bench.scrub()
    assert bench.watch() == []
    for statement in ROWS:
        sql(bench.url, statement)
        bench.scrub(), bench.scrub()
        assert bench.verify().ok, statement
    assert [each.type for each in bench.watch()] == ["projection_repaired"]
    assert bench.claimed_ids(limit=9) == ["waiting"]


def test_slices_cover_everything_once(bench, monkeypatch):
    monkeypatch.setattr(comparer, "_SLICE_ROWS", 3)
    bench.committer.run_all([Submit(f"t{n}", {"kind": "job", "alert_after": 0}, "admin") for n in range(20)])
    bench.watch()
    sql(bench.url, "INSERT INTO onward_tasks (id) SELECT id || '-twin' FROM onward_tasks")
    report = bench.verify()
    assert dict(report.mismatch_counts) == {"invented": 22}
    assert [[side.rows for side in report.profiles[name]] for name in ("onward_tasks", "onward_alerts")] == [
        [22, 44],
        [1, 1],
    ]


def test_verify_gives_rates_distributions_and_fields(bench):
    sql(bench.url, "UPDATE onward_tasks SET kind = NULL, queue = 'other' WHERE id = 'waiting'")
    report = bench.verify()
    replay, view = report.profiles["onward_tasks"]
    assert (replay.non_null["kind"], view.non_null["kind"]) == (2, 1)
    assert (replay.values["queue"], view.values["queue"]) == ({"default": 2, "other": 0}, {"default": 1, "other": 1})
    assert report.mismatches[0].fields == {"queue": ("default", "other"), "kind": ("job", None)}


def test_why_and_the_doctor_name_the_damaged_fields(bench):
    sql(bench.url, "UPDATE onward_tasks SET kind = NULL WHERE id = 'waiting'")
    reason = bench.why("waiting")[0]
    assert (reason.code, reason.evidence["fields"]) == ("damaged_record", {"kind": {"log": "job", "view": None}})
    (finding,) = bench.read(diagnosis.examine, bench.settings).findings
    assert (finding.reason, finding.tasks, "kind is null" in finding.message) == ("damaged_record", ("waiting",), True)


@pytest.mark.parametrize(
    "statement",
    [
        "DROP TABLE onward_tasks",
        "CREATE UNIQUE INDEX mine ON onward_tasks (kind, status)",
        "UPDATE onward_lanes SET routing = 'x'",
    ],
)
def test_with_unusable_views_events_commit_and_claims_pause(bench, statement):
    sql(bench.url, statement)
    bench.submit("new", labels=("x",))
    assert (bench.claim(), bench.codes("new")[0]) == ([], "damaged_record")
    rebuild.rebuild(bench.database)
    assert bench.claimed_ids(limit=9, labels=["x"]) == ["waiting", "new"]


def test_an_attempt_whose_lease_row_is_lost_is_still_reaped(bench):
    bench.start_next()
    sql(bench.url, "DELETE FROM onward_leases")
    bench.scrub(), bench.live(4)
    assert bench.task("waiting").status == "in_doubt"


def test_a_rebuild_catches_up_with_what_happens_meanwhile(bench, monkeypatch):
    monkeypatch.setattr(projection_rebuild, "_CATCH_UP_EVENTS", 2)
    meanwhile = [lambda: (bench.finish(bench.start_next()), bench.submit("a"), bench.submit("b", tags=("t",)))]
    Rebuild(bench.database, lambda _: meanwhile and meanwhile.pop()()).run()
    assert bench.verify().ok and not meanwhile


def test_a_later_rebuild_takes_over_from_an_earlier_one(bench):
    with pytest.raises(Superseded):
        Rebuild(bench.database, lambda _: rebuild.rebuild(bench.database)).run()
    assert bench.verify().ok


KILLED_AT = """
import os, sys
from onward.projections import rebuild as rebuilding
from onward.store.database import open_database
step = getattr(rebuilding, sys.argv[2])
def step_then_die(*arguments):
    step(*arguments)
    os._exit(9)
setattr(rebuilding, sys.argv[2], step_then_die)
rebuilding.Rebuild(open_database(sys.argv[1])).run()
"""


def test_a_killed_rebuild_leaves_the_old_state_and_can_be_run_again(bench):
    tables = bench.read(lambda db: db.tables())
    sql(bench.url, "UPDATE onward_tasks SET agent = 'as it was'")
    for step in ("create_views", "fill", "_retire"):
        assert subprocess.run([sys.executable, "-c", KILLED_AT, bench.url, step]).returncode == 9
        assert sql(bench.url, "SELECT agent FROM onward_tasks") == [("as it was",)] * 2
    rebuild.rebuild(bench.database)
    assert bench.verify().ok and bench.read(lambda db: db.tables()) == tables


def test_a_users_own_view_survives_a_rebuild(bench):
    sql(bench.url, "CREATE VIEW mine AS SELECT id FROM onward_tasks")
    rebuild.rebuild(bench.database)
    bench.submit("later")
    assert bench.verify().ok and len(sql(bench.url, "SELECT * FROM mine")) == 3
    assert not [name for name in bench.read(lambda db: db.tables()) if "_replaced_" in name]


def test_a_users_own_indexes_are_carried_over_and_what_is_not_is_named(bench, dialect):
    listing = {
        "sqlite": "SELECT name FROM sqlite_master WHERE type = 'index' AND sql LIKE '%{key}?%'",
        "postgres": "SELECT indexname FROM pg_indexes WHERE schemaname = current_schema() AND indexdef LIKE '%{key}?%'",
    }[dialect]
    sql(bench.url, """CREATE INDEX "My index" ON onward_tasks (lower(kind)) WHERE queue <> '{key}?'""")
    sql(bench.url, "CREATE INDEX onward_task_tags_202701 ON onward_task_tags (tag) WHERE tag <> '{key}?'")
    sql(bench.url, "ALTER TABLE onward_tasks ADD COLUMN note TEXT")
    sql(bench.url, "CREATE INDEX by_note ON onward_tasks (note)")
    left = rebuild.rebuild(bench.database).left_behind
    assert [each.partition(" on ")[0] for each in left] == ["the index by_note", "the column note"]
    assert rebuild.rebuild(bench.database).left_behind == []
    assert sorted(sql(bench.url, listing)) == [("My index",), ("onward_task_tags_202701",)]
    assert bench.verify().ok


@pytest.mark.parametrize("dialect", ["postgres"])
def test_a_reader_may_read_after_a_rebuild_exactly_what_it_could_before(bench):
    with reading_role(bench.url) as (role, read):
        for statement in (
            f"GRANT SELECT (id, status) ON onward_tasks TO {role}",
            f"GRANT SELECT ON onward_task_tags TO {role}",
            "ALTER TABLE onward_tasks ENABLE ROW LEVEL SECURITY",
            f"CREATE POLICY tagged ON onward_tasks FOR SELECT TO {role} "
            "USING (id IN (SELECT task_id FROM onward_task_tags))",
            f"ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {role}",
        ):
            sql(bench.url, statement)
        assert rebuild.rebuild(bench.database).left_behind == []
        assert read("SELECT id, status FROM onward_tasks") == [("done", "succeeded")]
        for hidden in ("SELECT kind FROM onward_tasks", "SELECT * FROM onward_lanes"):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                read(hidden)


@pytest.mark.parametrize("dialect", ["postgres"])
def test_an_open_reader_delays_the_switch_but_no_writer(bench, monkeypatch):
    monkeypatch.setattr(projection_rebuild, "_SWITCH_SECONDS", 0)
    with closing(psycopg.connect(bench.url)) as reader:
        reader.execute("SELECT * FROM onward_tasks")
        with pytest.raises(DatabaseUnavailable, match="long transaction"):
            rebuild.rebuild(bench.database)
        assert bench.claimed_ids() == ["waiting"]

import pytest

from onward.domain.errors import LogDamaged
from onward.engine.maintenance import rebuild
from support.sql import DatabaseError, drop_guards, sql


@pytest.fixture
def bench(bench):
    """Positions 1-4 are the finished task, 5 the waiting one, and 6 the last."""
    bench.finish(bench.running("done"))
    bench.submit("waiting", payload='{"pay": 1}'), bench.submit("last")
    drop_guards(bench.url)
    return bench


@pytest.mark.parametrize(
    ("statement", "position", "words"),
    [
        ("UPDATE onward_events SET actor = 'eve' WHERE position = 2", 2, "edited"),
        ("UPDATE onward_events SET content = replace(content, '1', '9') WHERE position = 5", 5, "content"),
        ("UPDATE onward_events SET content = NULL, salt = NULL WHERE position = 5", 5, "not by a purge"),
        ("DELETE FROM onward_events WHERE position = 3", 3, "missing"),
        ("DELETE FROM onward_events WHERE position >= 5", 5, "up to position 6 are cut from the end"),
        ("UPDATE onward_head SET position = 5", 6, "past the recorded head"),
    ],
)
def test_tampering_is_reported_by_position(bench, statement, position, words):
    sql(bench.url, statement)
    report = bench.verify()
    assert (report.damage[0].position, words in report.damage[0].problem) == (position, True), report.damage
    assert "onward_events_no_update" in report.missing_guards


def test_a_rebuild_puts_the_guards_back(bench):
    assert rebuild.rebuild(bench.database).restored_guards
    assert bench.verify().ok
    with pytest.raises(DatabaseError):
        sql(bench.url, "DELETE FROM onward_events")


def test_a_damaged_task_is_set_aside_and_stops_no_other(bench):
    edit = "UPDATE onward_events SET content = replace(content, '{}', '{}') WHERE position = 5"
    sql(bench.url, edit.format(1, 9))
    bench.scrub()
    assert bench.claimed_ids(limit=9) == ["last"]
    assert bench.codes("waiting") == ["damaged_record"]
    with pytest.raises(LogDamaged, match="position 5"):
        bench.submit("waiting")
    assert [(each.type, each.tasks) for each in bench.watch()] == [("log_damaged", ("waiting",))]

    sql(bench.url, edit.format(9, 1))
    rebuild.rebuild(bench.database)
    bench.clock.advance(1), bench.scrub()
    assert (bench.claimed_ids(), bench.watch()) == (["waiting"], [])


@pytest.mark.parametrize("cure", [lambda bench: bench.scrub(), lambda bench: rebuild.rebuild(bench.database)])
def test_a_task_that_lost_its_last_events_is_not_taken_back_to_the_start(bench, cure):
    sql(bench.url, "CREATE TABLE saved AS SELECT * FROM onward_events WHERE position BETWEEN 2 AND 4")
    sql(bench.url, "DELETE FROM onward_events WHERE position BETWEEN 2 AND 4")
    cure(bench)
    rebuild.rebuild(bench.database)
    assert bench.claimed_ids(limit=9) == ["waiting", "last"]
    with pytest.raises(LogDamaged):
        bench.task("done")

    sql(bench.url, "INSERT INTO onward_events SELECT * FROM saved")
    rebuild.rebuild(bench.database)
    assert bench.task("done").status == "succeeded" and bench.verify().ok

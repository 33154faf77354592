import gzip
import io
import json
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onward.domain.alerts.endings import TaskSelection
from onward.domain.errors import Gone, TaskExists
from onward.domain.event import Stamp
from onward.domain.retention import NO_ARCHIVE
from onward.domain.task import actions, submission
from onward.domain.task.archived import ArchivedTask, TaskArchived
from onward.domain.task.state_machine import evolve
from onward.engine import repository
from onward.engine.archive import drafts
from onward.engine.commands.alerts import set_webhook
from onward.engine.commands.attempts import WriteLog
from onward.engine.commands.tasks import Import, Submit
from onward.engine.maintenance import endings, restore
from onward.engine.maintenance.purge import OfSchedule, purge_all
from onward.engine.queries import audit, schedules, tasks
from onward.engine.queries.storage import note_size, storage
from onward.projections.rebuild import Rebuild, Superseded
from onward.protocol.submissions import Submission, spec_fields
from onward.store import export, integrity, log
from onward.store.archive import locations
from onward.store.archive.locations import ArchiveError
from onward.store.archive.proof import Checkpoint
from onward.store.database import DatabaseUnavailable, StoreError
from onward.store.times import instant
from support.flows import Run
from support.schedules import fire, set_schedule
from support.simulation import FlakyDatabase
from support.sql import sql
from support.workbench import ADMIN, START, Workbench


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "archive"


def done(bench, *names, **fields):
    for name in names:
        task = bench.running(name, **{"payload": f'"secret of {name}"'} | fields)
        bench.run(WriteLog(name, task.attempts[0].attempt_id, ADMIN, f"output of {name}", None))
        bench.finish(task, result=f'"result of {name}"')


def live(bench):
    return sorted(row[0] for row in sql(bench.url, "SELECT id FROM onward_tasks"))


def text_in(folder):
    return "".join(gzip.decompress(each.read_bytes()).decode() for each in folder.rglob("*") if each.is_file())


def unguarded(bench, statement):
    with bench.database.write() as db:
        for name in integrity.GUARDS[db.dialect]:
            db.script(
                f"DROP TRIGGER {name}" + (f" ON {name.partition('_no_')[0]};" if db.dialect == "postgres" else ";")
            )
        db.run(statement)
        integrity.install_guards(db)


def purge(bench, which, **options):
    return purge_all(bench.database, which, "asked", "ann", False, **options)


def checkpoint(bench):
    return Checkpoint(*bench.read(log.read_head)[:2])


def test_old_tasks_leave_with_their_output_and_read_as_they_did(bench, folder):
    done(bench, "a"), bench.submit("never", kind="other", labels=("gpu",)), done(bench, "b", "c")
    before = bench.task("b"), bench.read(audit.history, "b", 0, 9), bench.read(tasks.read_log, "b", None, 0)
    bench.clock.advance(100), done(bench, "young")
    assert (bench.archive(folder, 50, size=2), live(bench)) == (3, ["never", "young"])
    assert sql(bench.url, "SELECT first_position, last_position FROM onward_gaps ORDER BY 1") == [(1, 4), (6, 13)]
    assert sql(bench.url, "SELECT task_id FROM onward_logs") == [("young",)]
    queries = [(repository.load_task,), (audit.history, 0, 9), (tasks.read_log, None, 0)]
    assert tuple(bench.read_archived("b", query, "b", *rest) for query, *rest in queries) == before
    assert (report := bench.verify(folder)).ok and report.archive.events == 12
    Rebuild(bench.database).run(), bench.scrub()
    assert live(bench) == ["never", "young"] and "log_damaged" not in {each.type for each in bench.watch()}


def test_a_queue_keeps_its_tasks_for_its_own_time(bench, folder):
    bench.configure("long", retain=1000), bench.configure("short", retain=10)
    for queue in ("long", "short", "default"):
        done(bench, queue, queue=queue)
    for seconds, left in ((20, ["default", "long"]), (100, ["long"]), (1000, [])):
        bench.clock.advance(seconds), bench.archive(folder, 100)
        assert live(bench) == left


@pytest.mark.parametrize("keeps", [True, False], ids=["folder", "none"])
def test_an_archived_id_stays_taken_and_after_can_name_it(bench, folder, keeps):
    done(bench, "a", payload='{"x": 1.0, "y": 2}')
    bench.fail(bench.running("bad"), "permanent")
    bench.archive(folder if keeps else NO_ARCHIVE)
    repeat = bench.run(Submit("a", {"kind": "job", "payload": '{"y":2,"x":1}', "trigger": "cli"}, "ann"))
    assert (repeat.is_new, repeat.shown.task.status, bench.claim()) == (False, "succeeded", [])
    with pytest.raises(TaskExists):
        bench.submit("a", payload="1")
    for change in (lambda: bench.resubmit("bad"), lambda: bench.operate("a", actions.cancel)):
        with pytest.raises(TaskArchived):
            change()
    (
        bench.submit("blocked", after=("a", "bad")),
        bench.submit("slow", labels=("gpu",)),
        bench.submit("waits", after=("a", "slow")),
    )
    assert bench.codes("blocked")[0] == "dependency_failed" and bench.why("waits")[0].evidence["stuck"] == "slow"
    [upstream] = bench.read(tasks.upstream_of, bench.submit("next", after=("a",)))
    assert (upstream.status, upstream.omitted, bench.claimed_ids(kinds=["job"])) == ("succeeded", True, ["next"])
    assert folder.exists() == keeps and bench.verify(folder if keeps else NO_ARCHIVE).ok
    if not keeps:
        with pytest.raises(Gone, match="ended as succeeded, and was deleted with no archive"):
            bench.read_archived("a", repository.load_task, "a")


FIELDS = st.fixed_dictionaries(
    {"kind": st.sampled_from("ab")},
    optional={
        "payload": st.sampled_from([None, 1, 1.0, True, "1", [1], 0, -0.0, {"a": 1, "b": 2}, {"b": 2, "a": 1}]),
        "route": st.sampled_from("ab"),
        "priority": st.integers(0, 1),
        "trigger": st.sampled_from(["api", "cli"]),
        "not_before": st.sampled_from(["2030-01-01T00:00:00Z", "2030-01-01T08:00:00+08:00", "2031-01-01T00:00:00Z"]),
        "retry": st.sampled_from([{}, {"backoff": 1}, {"backoff": 1.0}]),
        "stages": st.sampled_from([[{"name": "s"}], [{"name": "s", "manual": False}], [{"name": "t"}]]),
    },
)


@given(FIELDS, st.data())
def test_a_repeat_is_judged_alike_whether_the_task_is_live_or_archived(fields, data):
    def submit(existing, given):
        try:
            asked = spec_fields(Submission.of(**given))
            return submission.submit(existing, "t", asked, None, Stamp(instant(START), "ann"), list)
        except TaskExists:
            return "refused"

    other = data.draw(FIELDS)
    task = evolve(None, submit(None, fields)[0])
    for repeat in (fields, other, *(fields | {name: value} for name, value in other.items())):
        assert submit(ArchivedTask.of(task), repeat) == submit(task, repeat)


def test_an_import_can_be_repeated_unless_its_rows_have_changed(bench, folder):
    record = {"kind": "job", "status": "succeeded", "source": "old", "source_rows": "[1]"}
    bench.run(Import("i", record, "ann")), bench.archive(folder)
    assert bench.run(Import("i", record, "ann")) == ("i", "unchanged")
    with pytest.raises(TaskArchived):
        bench.run(Import("i", record | {"source_rows": "[2]"}, "ann"))


def test_what_is_still_needed_stays_and_holds_back_nothing_else(bench, folder):
    done(bench, "awaited", "free")
    bench.submit("dependent", after=("awaited",), kind="other", labels=("gpu",))
    bench.fail(bench.running("original"), "permanent"), bench.operate(bench.resubmit("original").id, actions.hold)
    bench.operate(bench.running("stopping").id, actions.cancel)
    run = Run(bench, "parent")
    bench.operate(child := run.spawn("one"), actions.cancel)
    assert (bench.archive(folder), "free" in live(bench), child in live(bench)) == (1, False, True)

    run.give_up()
    assert (bench.archive(folder, size=1), bench.archive(folder, size=1)) == (2, 0)
    for name in ("dependent", "original~2"):
        bench.operate(name, actions.cancel)
    bench.lose_leases(), bench.archive(folder)
    assert live(bench) == [] and bench.verify(folder).ok


def test_a_task_stays_while_its_agent_may_still_send_files(bench, folder):
    done(bench, "in-time", timeout=5)
    late = bench.running("late", timeout=5)
    bench.clock.advance(6), bench.finish(late), bench.clock.advance(3590)
    assert (bench.archive(folder), live(bench)) == (1, ["late"])
    bench.clock.advance(20)
    assert bench.archive(folder) == 1


def test_a_child_finds_its_parent_through_an_archived_resubmission(bench, folder):
    run = Run(bench, "parent")
    child = run.spawn("one", detached=True, kind="other", labels=("gpu",))
    run.give_up()
    bench.operate(second := bench.resubmit("parent", force=True).id, actions.cancel)
    bench.configure("kept", retain=9999)
    third = bench.resubmit(second, force=True, queue="kept").id
    bench.operate(third, actions.cancel), bench.archive(folder)
    assert set(live(bench)) == {child, third}
    fourth = bench.resubmit(third, force=True).id
    bench.operate(child, actions.cancel)
    assert bench.task(fourth).journal.steps["one"].ended_as == "cancelled"


def test_a_task_waits_until_its_webhook_has_heard_of_it(bench, folder):
    webhook = set_webhook("app", "http://127.0.0.1:9/", "standard", None, (), "ann", TaskSelection())
    bench.run(webhook), done(bench, "a")
    assert "Webhook app" in next(bench.archiving(folder)).obstacle and live(bench) == ["a"]
    sql(bench.url, "UPDATE onward_webhooks SET disabled_reason = 'it answered 410'")
    assert "Webhook app" in next(bench.archiving(folder)).obstacle and live(bench) == ["a"]
    bench.run(webhook)
    bench.run(endings.queue_news(bench.read(endings.news)[0]))
    assert bench.archive(folder) == 1


def test_old_ticks_alerts_and_lanes_go_and_can_begin_again(bench, folder):
    def raise_and_close_an_alert():
        task = bench.submit(None, labels=("gpu",), alert_after=0)
        bench.clock.advance(2)
        assert bench.watch()
        (
            bench.configure(paused=True),
            bench.watch(),
            bench.operate(task.id, actions.cancel),
            bench.configure(paused=False),
        )
        assert bench.watch() == []

    raise_and_close_an_alert()
    set_schedule(bench, "s", "* * * * *")
    for _ in range(3):
        bench.clock.advance(60), fire(bench), bench.finish(bench.start_next())
    bench.archive(folder)
    left = {row[0] for row in sql(bench.url, "SELECT stream FROM onward_events WHERE stream NOT LIKE 'archive/%'")}
    assert left == {"queue/default", "schedule/s", "tick/s/000000000003"} and "LaneFlagged" in text_in(folder)
    assert bench.read(schedules.show, "s").last_task[1] == "succeeded"
    bench.clock.advance(60), fire(bench), bench.finish(bench.start_next())
    raise_and_close_an_alert()
    assert bench.archive(folder) == 2 and bench.verify(folder).ok


def test_a_server_that_slept_through_a_whole_life_does_not_bring_the_task_back(bench, folder):
    bench.submit("a"), bench.submit("marker", kind="other", labels=("gpu",))
    with closing(Workbench(bench.url, bench.clock, seed=1)) as other:
        other.finish(other.start_next()), other.archive(folder)
    with pytest.raises(TaskArchived):
        bench.operate("a", actions.cancel)


@pytest.mark.parametrize("change", ["dependent", "resubmit", "purge", "rival", "dropped"])
def test_a_change_while_the_files_are_written_undoes_the_slice(bench, folder, monkeypatch, change):
    bench.fail(bench.running("a", payload='"secret"'), "permanent")
    changes = {
        "dependent": lambda: bench.submit("b", after=("a",)),
        "resubmit": lambda: bench.resubmit("a"),
        "purge": lambda: purge(bench, "a"),
        "rival": lambda: bench.archive(folder),
        "dropped": lambda: drafts.tidy(bench.database, every=True),
    }
    location = locations.open_location(str(folder))

    def put_late(name, source):
        monkeypatch.undo()
        changes[change]()
        location.put(name, source)

    monkeypatch.setattr(location, "put", put_late)
    bench.archive(folder)
    stays = change in ("dependent", "resubmit")
    assert ("a" in live(bench), len(list(folder.rglob("*.gz")))) == (stays, 0 if stays else 2)
    assert ("secret" in text_in(folder)) == (change in ("rival", "dropped")) and bench.verify(folder).ok


class Dying(FlakyDatabase):
    """Its process ends at one of its commits, and so does nothing after it."""

    def __init__(self, database, commit, when):
        super().__init__(database)
        self.left, self.when = commit, when

    def write(self, **options):
        self.left -= 1
        self.failing = None if self.left > 0 else self.when if self.left == 0 else "before"
        return super().write(**options)


@pytest.mark.parametrize("commit", [1, 2])
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_crash_loses_nothing_and_leaves_no_copy_that_a_purge_misses(bench, folder, commit, when):
    done(bench, "a", "b")
    with pytest.raises(DatabaseUnavailable):
        bench.archive(folder, database=Dying(bench.database, commit, when))
    assert not purge(bench, "a").refusals and "of a" not in text_in(folder)
    bench.archive(folder)
    assert len(list(folder.rglob("*.gz"))) == 2 and bench.verify(folder).ok
    assert bench.read_archived("b", repository.load_task, "b").result == '"result of b"'


def test_a_folder_that_has_gone_is_not_made_again(bench, folder):
    done(bench, "a"), bench.archive(folder), done(bench, "b")
    away = folder.rename(folder.with_name("unmounted"))
    with pytest.raises(ArchiveError, match="Cannot write"):
        bench.archive(folder)
    with pytest.raises(Gone, match="cannot be read now") as gone:
        bench.read_archived("a", repository.load_task, "a")
    assert str(gone.value).count(f"{folder}/") == 1
    assert (live(bench), folder.exists(), bench.verify(away).ok) == (["b"], False, True)
    assert "cannot be read" in purge(bench, "a").refusals[0]
    assert purge(bench, "a", archive=str(away)).tasks == 1 and "of a" not in text_in(away)


def test_archiving_waits_for_a_rebuild_and_stops_one_that_has_stalled(bench, folder):
    def meanwhile(_):
        with pytest.raises(Exception, match="being rebuilt"):
            bench.archive(folder)
        bench.clock.advance(20)
        assert bench.archive(folder) == 1

    done(bench, "a")
    with pytest.raises(Superseded):
        Rebuild(bench.database, meanwhile).run()
    assert bench.verify(folder).ok


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM onward_events",
        "DELETE FROM onward_archived_tasks",
        "UPDATE onward_archived_tasks SET status = 'failed', fingerprint = NULL",
        "UPDATE onward_archived_tasks SET fingerprint = (SELECT digest FROM onward_head)",
    ],
)
def test_the_guards_allow_nothing_else(bench, folder, statement):
    done(bench, "a"), bench.archive(folder)
    with pytest.raises(StoreError, match="append-only"), bench.database.write() as db:
        db.run(statement)


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM onward_events WHERE stream = 'task/kept'",
        "DELETE FROM onward_events WHERE stream = 'archive/000000000001'",
        "DELETE FROM onward_gaps WHERE first_position = 1",
        "UPDATE onward_gaps SET digest = (SELECT digest FROM onward_head)",
        "UPDATE onward_gaps SET last_position = 5 WHERE last_position = 4",
        "DELETE FROM onward_archived_tasks WHERE id = 'b'",
        "UPDATE onward_archived_tasks SET status = 'failed' WHERE id = 'a'",
    ],
)
def test_damage_by_hand_is_still_found_by_verify_the_scrubber_and_an_export(bench, folder, statement):
    done(bench, "a"), bench.submit("kept", kind="other", labels=("gpu",)), done(bench, "b")
    bench.archive(folder, size=1), unguarded(bench, statement), bench.scrub()
    assert bench.verify().damage and "log_damaged" in {each.type for each in bench.watch()}
    assert bench.read(export.write, io.BytesIO(), lambda _: None)


def test_a_gap_that_is_made_up_to_hide_a_deletion_is_found(bench):
    done(bench, "a", "b")
    sql(bench.url, "INSERT INTO onward_gaps SELECT 4, 1, digest FROM onward_events WHERE position = 4")
    sql(bench.url, "DELETE FROM onward_events WHERE position <= 4")
    assert "covers 4 events, and 0 were archived" in str(bench.verify().damage[0])


def test_a_damaged_history_is_never_archived(bench, folder):
    done(bench, "a", "b", "c", "d")
    unguarded(bench, "UPDATE onward_events SET actor = 'x' WHERE position = 6")
    unguarded(bench, "DELETE FROM onward_events WHERE position = 12")
    assert (bench.archive(folder), live(bench)) == (1, ["b", "c", "d"])


def rewritten(old, new):
    return lambda path: path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes()).replace(old, new)))


def without(word):
    def change(path):
        lines = gzip.decompress(path.read_bytes()).splitlines(keepends=True)
        path.write_bytes(gzip.compress(b"".join(each for each in lines if word not in each)))

    return change


@pytest.mark.parametrize(
    ("kind", "change", "words"),
    [
        *((kind, lambda path: path.unlink(), "is missing") for kind in ("events", "content")),
        *(
            (kind, lambda path: path.write_bytes(path.read_bytes()[:-20]), "was altered")
            for kind in ("events", "content")
        ),
        ("events", rewritten(b"worker", b"nobody"), "was altered"),
        ("content", rewritten(b"secret", b"public"), "was altered"),
        ("content", rewritten(b"output of", b"others of"), "was altered"),
        ("content", without(b"secret"), "was altered"),
        ("content", without(b"output"), "was altered"),
    ],
)
def test_verify_names_a_missing_or_altered_file_and_a_read_refuses_it(new_database, folder, kind, change, words):
    with closing(Workbench(new_database("sqlite"))) as bench:
        done(bench, "a"), bench.archive(folder)
        change(path := next(folder.rglob(f"*.{kind}.jsonl.gz")))
        [problem] = bench.verify(folder).archive.problems
        assert problem.startswith(f"{path} {words}") and bench.verify().ok
        with pytest.raises(Gone, match=words):
            bench.read_archived("a", repository.load_task, "a")


def test_a_checkpoint_holds_through_archiving_and_purging_and_shows_a_rewrite(bench, folder, new_database):
    done(bench, "a")
    inside = checkpoint(bench)
    done(bench, "b"), bench.archive(folder), purge(bench, "a")
    assert bench.verify(checkpoint=inside).ok and bench.verify(checkpoint=checkpoint(bench)).ok
    with closing(Workbench(new_database("sqlite"))) as forged:
        assert "ends before" in forged.verify(checkpoint=inside).archive.problems[0]
        done(forged, "a", "b")
        assert forged.verify().ok and "was rewritten" in forged.verify(checkpoint=inside).archive.problems[0]
    done(bench, "c"), bench.archive(NO_ARCHIVE)
    assert bench.verify(checkpoint=inside).ok and not bench.verify(checkpoint=checkpoint(bench)).ok
    assert bench.verify(NO_ARCHIVE, checkpoint=checkpoint(bench)).ok


def test_a_checkpoint_shows_a_rewrite_that_hides_behind_a_gap(bench, folder):
    bench.submit("kept", kind="other", labels=("gpu",)), done(bench, "a"), bench.archive(folder)
    point, [first] = checkpoint(bench), bench.read(log.of_streams, ["task/kept"])
    digest = log.digests.link(b"", *first._replace(actor="eve")[:9]).hex()
    literal = f"x'{digest}'" if bench.url.startswith("sqlite") else f"decode('{digest}', 'hex')"
    unguarded(bench, f"UPDATE onward_events SET actor = 'eve', digest = {literal} WHERE position = 1")
    assert bench.verify().ok and "broken before position 2" in bench.verify(checkpoint=point).archive.problems[0]


def test_a_purge_reaches_the_archive_and_follows_copies_in_both_directions(bench, folder):
    bench.configure("kept", retain=9999)
    for name, changes in (("a", {}), ("b", {}), ("c", {"payload": '"its own"'})):
        bench.fail(bench.running(name, payload=f'"secret of {name}"'), "permanent")
        bench.operate(bench.resubmit(name, queue="kept", **changes).id, actions.cancel)
    done(bench, "d", "other"), bench.archive(folder)
    assert purge_all(bench.database, "d", None, "ann", preview=True).tasks == 1 and "output of d" in text_in(folder)
    assert [purge(bench, each).some for each in ("a", "b~2", "c~2", "d", "d")] == [
        ["a", "a~2"],
        ["b~2", "b"],
        ["c~2"],
        ["d"],
        [],
    ]
    text = text_in(folder)
    assert [f" of {name}" in text for name in ("a", "b", "c", "d", "other")] == [False, False, True, False, True]
    last = bench.read_archived("d", audit.history, "d", 4, 9)[0][0][0]
    assert (last.type, last.actor, json.loads(last.content)) == ("Purged", "ann", {"reason": "asked"})
    with pytest.raises(TaskExists, match="purged"):
        bench.submit("d", payload='"secret of d"')
    assert purge(bench, instant(bench.clock.now + 10**6)).some == ["c", "other"]
    assert " of " not in text_in(folder) and bench.verify(folder).ok


def test_a_purge_of_a_schedule_or_of_a_deleted_task_erases_what_is_left(bench, folder):
    set_schedule(bench, "s", "* * * * *")
    for location in (folder, NO_ARCHIVE):
        (
            bench.clock.advance(60),
            fire(bench),
            bench.finish(bench.start_next(), result='"secret"'),
            bench.archive(location),
        )
    assert purge(bench, OfSchedule("s")).tasks == 2 and "secret" not in text_in(folder)
    assert sql(bench.url, "SELECT fingerprint FROM onward_archived_tasks") == [(None,), (None,)]


def test_a_purge_that_cannot_replace_the_file_says_so_and_is_finished_later(bench, folder, monkeypatch):
    def full(*_):
        raise ArchiveError("No space is left.")

    done(bench, "a"), bench.archive(folder)
    monkeypatch.setattr(locations.open_location(str(folder)), "put", full)
    assert "may still hold content" in purge(bench, "a").refusals[0]
    assert bench.read_archived("a", tasks.read_log, "a", None, 0)[1] == []
    assert "still has the content of task/a" in bench.verify(folder).archive.problems[0]
    monkeypatch.undo()
    assert not purge(bench, "a").refusals and "of a" not in text_in(folder) and bench.verify(folder).ok


@pytest.mark.parametrize("by_id", [True, False])
def test_a_file_that_is_put_back_from_an_older_copy_is_purged_again(bench, folder, by_id):
    done(bench, "a"), bench.archive(folder)
    which, copy = "a" if by_id else instant(bench.clock.now), (path := next(folder.rglob("*.content.*"))).read_bytes()
    purge(bench, which), path.write_bytes(copy)
    assert not purge(bench, which).refusals and "of a" not in text_in(folder)


@pytest.mark.parametrize("target", ["sqlite", "postgres"])
def test_a_restore_keeps_the_ids_and_holds_what_the_archive_shows_to_have_ended(bench, folder, new_database, target):
    done(bench, "a", "purged later"), bench.archive(folder), bench.submit("safe", idempotent=True)
    bench.read(export.write, backup := io.BytesIO(), lambda _: None)
    bench.finish(bench.start_next()), done(bench, "later"), bench.archive(folder), purge(bench, "purged later")
    with closing(Workbench(new_database(target), bench.clock)) as new:
        strays = restore.restore(new.database, io.BytesIO(backup.getvalue()), "ann", source_stopped=True).strays
        assert (len(strays.files), strays.ended, strays.later_tasks) == (1, {"safe": "succeeded"}, ["later"])
        assert "has since ended as succeeded" in new.why("safe")[0].message
        assert new.submit("a", payload='"secret of a"').status == "succeeded" and new.claim() == []
        assert new.read_archived("purged later", repository.load_task, "purged later").purged
        new.clock.advance(1), new.submit("tick", kind="other")
        assert "purge that task again" in new.verify(folder).archive.problems[0]
        assert strays.files[0] in purge(new, "purged later").remaining["archive"] and new.verify(folder).ok


def test_an_export_that_has_lost_a_record_is_refused(bench, folder, new_database):
    done(bench, "a"), bench.archive(folder), bench.read(export.write, backup := io.BytesIO(), lambda _: None)
    lines = [
        each.replace(b'"rows":1', b'"rows":0') for each in backup.getvalue().splitlines() if b'"table"' not in each
    ]
    with closing(Workbench(new_database("sqlite"))) as new, pytest.raises(export.BadExport, match="0 rows for its 1"):
        restore.restore(new.database, io.BytesIO(b"\n".join(lines)), "ann")


def test_growth_is_measured_over_the_last_day(bench):
    size = bench.read(storage).bytes
    for earlier, seconds in ((0, 2 * 86400), (size - 1000, 1800)):
        with bench.database.write() as db:
            note_size(db, earlier)
        bench.clock.advance(seconds)
    assert bench.read(storage).bytes_a_day is None
    bench.clock.advance(12 * 3600 - 1800)
    assert (now := bench.read(storage)).bytes_a_day == 2 * (now.bytes - size + 1000) and size > 0

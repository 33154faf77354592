"""`expire_after` counts only the time in which an agent could have taken the task."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onward.domain.dispatch.queues import open_time, rewound
from onward.domain.task.actions import hold
from onward.domain.task.decisions import review
from onward.engine.commands.tasks import Import
from onward.engine.maintenance import restore, watchdog
from onward.engine.queries import settings
from onward.store.times import instant

STEPS = {
    "hold": lambda bench: bench.operate("t", hold),
    "release": lambda bench: bench.release("t"),
    "pause": lambda bench: bench.configure(paused=True),
    "resume": lambda bench: bench.configure(paused=False),
    "move": lambda bench: bench.amend("t", queue="other"),
    "restore": lambda bench: restore.make_safe(bench.database, "local/ann"),
}


def status_after(bench, seconds):
    bench.clock.advance(seconds), bench.watch()
    return bench.task("t").status


@pytest.mark.parametrize(
    "story",
    [
        "40 hold 500 release",
        "40 pause 500 resume",
        "10 pause 500 resume 10 hold 500 release 10 hold 500 release 10",
        "20 pause 500 hold 500 resume 500 release 20",
        "20 hold 500 pause 500 release 500 resume 20",
        "30 pause 500 move 10",
        "30 pause 500 hold 500 move 500 release 10",
    ],
)
def test_holds_and_pauses_stop_the_clock(bench, story):
    bench.submit("t", expire_after=100)
    for word in story.split():
        assert status_after(bench, int(word)) == "pending" if word.isdecimal() else STEPS[word](bench)
    assert [status_after(bench, seconds) for seconds in (59, 2)] == ["pending", "reaped"]
    assert bench.verify().ok


def test_a_released_task_keeps_its_place_in_line_and_can_be_claimed(bench):
    bench.submit("t", expire_after=10), bench.operate("t", hold), bench.submit("younger")
    bench.clock.advance(500), bench.release("t")
    assert bench.claimed_ids() == ["t"]


def test_the_time_since_a_backup_or_in_another_system_does_not_count(bench):
    bench.submit("t", expire_after=100), bench.clock.advance(9000)
    restore.make_safe(bench.database, "local/ann")
    record = {"kind": "job", "status": "pending", "source": "old", "expire_after": 100}
    bench.run(Import("old", record | {"created_at": instant(bench.clock.now) - timedelta(days=9)}, "ann"))
    bench.release("t"), bench.release("old")
    assert (status_after(bench, 99), bench.task("old").status) == ("pending", "pending")
    assert (status_after(bench, 2), bench.task("old").status) == ("reaped", "reaped")


def test_waiting_for_approval_or_for_other_tasks_does_not_count(bench):
    first = bench.running("first")
    bench.submit("t", expire_after=100, after=("first",), stages=[{"name": "ok", "manual": True}, {"name": "go"}])
    assert status_after(bench, 500) == "pending"
    bench.fail(first)
    assert status_after(bench, 50) == "pending"
    bench.resubmit("first"), bench.finish(bench.start_next())
    assert status_after(bench, 500) == "pending"
    bench.operate("t", review, approved=True)
    assert [status_after(bench, seconds) for seconds in (99, 2)] == ["pending", "reaped"]


def test_tasks_that_were_held_do_not_hide_one_that_has_expired(bench, monkeypatch):
    monkeypatch.setattr(watchdog, "_TASKS_AT_ONCE", 2)
    bench.configure(expire_after=100)
    for name in "abct":
        bench.submit(name), bench.operate(name, hold)
    bench.clock.advance(1), bench.release("t"), bench.clock.advance(90)
    for name in "abc":
        bench.release(name)
    assert bench.read(settings.would_expire, bench.settings, "default", 50) == 1
    assert (status_after(bench, 11), bench.task("a").status) == ("reaped", "pending")


@given(st.lists(st.integers(0, 100), unique=True).map(sorted), st.integers(0, 120), st.integers(0, 60))
def test_rewinding_undoes_counting(edges, until, length):
    def at(seconds):
        return None if seconds is None else datetime(2027, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)

    pauses = tuple((at(began), at(ended)) for began, ended in zip(edges[::2], [*edges[1::2], None], strict=False))
    since = rewound(at(until), timedelta(seconds=length), pauses)
    assert open_time(since, at(until), pauses) == timedelta(seconds=length)

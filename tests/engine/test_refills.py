import pytest

from onward.domain.task import actions
from support.workbench import exchange


def given(bench, commands):
    return [(task.id, task.status) for task in bench.committer.commit(commands)[-1]]


@pytest.fixture
def first(bench):
    """A running task, with `b`, `c` and `d` waiting behind it."""
    running = bench.running("a")
    for name in "bcd":
        bench.submit(name)
    return running


def test_a_finish_starts_one_task_and_the_rest_are_only_claimed(bench, first):
    assert given(bench, exchange(first, first, limit=3)) == [("b", "running"), ("c", "claimed"), ("d", "claimed")]
    assert bench.types("b") == ["Submitted", "Claimed", "Started"]
    assert bench.verify().ok


def test_a_repeat_gets_the_same_task_and_only_for_the_same_agent(bench, first):
    assert given(bench, exchange(first)) == [("b", "running")]
    assert given(bench, exchange(first)) == given(bench, exchange(first, limit=0)) == [("b", "running")]
    assert given(bench, exchange(first, limit=0, agent="other")) == []
    assert given(bench, exchange(first, limit=2)) == [("b", "running"), ("c", "claimed")]


@pytest.mark.parametrize(("limit", "expected"), [(1, ["running", "pending"]), (0, ["claimed", "pending"])])
def test_two_copies_in_one_batch_start_nothing_that_either_is_not_told_of(bench, first, limit, expected):
    bench.committer.commit(exchange(first, limit=limit) + exchange(first))
    assert [bench.task(name).status for name in "bc"] == expected


def test_a_late_copy_starts_nothing(bench, first):
    given(bench, exchange(first))
    bench.finish(bench.task("b"))
    assert given(bench, exchange(first)) == [("c", "claimed")]
    bench.lose_leases()
    assert bench.task("c").status == "retrying"


def test_a_refused_finish_starts_nothing(bench, first):
    bench.operate("a", actions.cancel)
    assert given(bench, exchange(first)) == [("b", "claimed")]


def test_a_refill_that_was_cancelled_is_not_given_again(bench, first):
    given(bench, exchange(first))
    bench.operate("b", actions.cancel)
    assert given(bench, exchange(first, limit=0)) == []


def test_heartbeats_keep_a_refill_while_its_finish_is_unanswered(bench, first):
    given(bench, exchange(first))
    bench.live(3 * bench.settings.lease, lambda: bench.heartbeat(first))
    assert given(bench, exchange(first)) == [("b", "running")]
    bench.lose_leases()
    assert bench.task("b").status == "in_doubt"


def test_a_heartbeat_says_to_stop_a_finished_attempt_only_once_its_refill_is_over(bench, first):
    given(bench, exchange(first))
    assert bench.heartbeat(first) == []
    bench.operate("b", actions.cancel)
    assert bench.heartbeat(first) == [first.attempts[-1].attempt_id]


def test_a_refill_obeys_limits(bench, first):
    bench.configure(concurrency=1)
    assert given(bench, exchange(first, limit=3)) == [("b", "running")]
    bench.configure(paused=True)
    assert given(bench, exchange(bench.task("b"))) == []


def test_many_finishes_free_a_dependent_for_their_own_claim(bench):
    running = [bench.running(f"t{number}") for number in range(25)]
    bench.submit("last", after=("t0", "t24"))
    assert given(bench, exchange(*running)) == [("last", "running")]
    assert bench.verify().ok

import pytest

from onward.domain.dependencies import in_order
from onward.domain.errors import Invalid
from onward.domain.operating import cancel
from onward.engine import dependents, recovery
from onward.engine.purging import purge_all
from onward.engine.submitting import Resubmit
from support.sql import sql


def sweep(bench):
    while bench.read(dependents.needs_sweep):
        bench.run(dependents.Sweep())


def test_a_task_waits_for_all_and_ages_only_once_it_is_free(bench):
    a, b = bench.running("a", timeout=None), bench.running("b")
    bench.submit("c", after=("a", "b"), expire_after=10)
    bench.finish(a)
    bench.clock.advance(900)
    assert (bench.claim(), bench.watch(), bench.why("c")[0].evidence) == ([], [], {"pending": ["b"]})
    assert purge_all(bench.database, "a", None, "ann", preview=False).refusals
    bench.finish(b)
    assert bench.watch() == []
    bench.finish(bench.start_next())
    assert purge_all(bench.database, "a", None, "ann", preview=False).tasks == 1


def test_a_failed_dependency_alerts_at_once_and_an_amendment_frees_it(bench):
    a = bench.running("a")
    bench.submit("b", after=("a",)), bench.submit("c", after=("b",))
    bench.submit("teardown", after=("a",), after_mode="finished")
    bench.fail(a)
    assert bench.claimed_ids(limit=9) == ["teardown"]
    assert ("dependency_failed", ("b",)) in [(each.reason, each.tasks) for each in bench.watch()]
    behind = bench.why("c")[0]
    assert (behind.code, behind.waiting_helps, behind.fix) == ("dependency_pending", False, "onward why b")

    assert bench.why("b")[0].fix == "onward resubmit a"
    bench.run(Resubmit("a", None, {}, False, None, "ann"))
    assert bench.why("b")[0].fix == "onward amend b --after 'a~2'"
    bench.amend("b", after=("a~2",))
    assert [bench.finish(bench.start_next()).id for _ in range(3)] == ["a~2", "b", "c"]


def test_an_unknown_id_or_a_cycle_is_refused_by_name(bench):
    bench.submit("a"), bench.submit("b", after=("a",)), bench.submit("c", after=("b",))
    with pytest.raises(Invalid, match="no task has the id nope"):
        bench.submit("d", after=("a", "nope"))
    with pytest.raises(Invalid, match="a -> c -> b -> a"):
        bench.amend("a", after=("c",))
    with pytest.raises(Invalid, match="d -> d"):
        bench.submit("d", after=("d",))
    assert bench.task("a").version == 1


def test_more_dependents_than_one_commit_takes_are_all_freed(bench, monkeypatch):
    monkeypatch.setattr(dependents, "_AT_ONCE", 3)
    bench.submit("root")
    for number in range(10):
        bench.submit(str(number), after=("root",), after_mode="finished")
    bench.operate("root", cancel)
    sweep(bench)
    assert len(bench.claim(limit=99)) == 10


@pytest.mark.parametrize("damage", ["DELETE FROM onward_dependencies", "DROP TABLE onward_dependencies"])
def test_news_that_a_damaged_view_lost_comes_after_the_rebuild(bench, damage):
    a = bench.running("a")
    bench.submit("b", after=("a",))
    sql(bench.url, damage)
    bench.finish(a)
    recovery.rebuild(bench.database), sweep(bench)
    assert bench.claimed_ids() == ["b"]


def test_a_view_that_lies_frees_nothing(bench):
    a, _ = bench.running("a"), bench.running("b")
    bench.submit("c", after=("a", "b"))
    sql(bench.url, "UPDATE onward_tasks SET status = 'succeeded', finished_at = 1 WHERE id = 'b'")
    bench.finish(a)
    assert bench.claim() == []


def test_a_long_chain_is_ordered_and_only_a_cycle_is_left_out():
    chain = [(str(n), [str(n + 1)]) for n in range(5000)]
    order, cycles = in_order([*chain, ("x", ["y"]), ("y", ["x"]), (None, ["0"])])
    assert order == [*range(4999, -1, -1), 5002]
    assert {str(why)[-11:] for why in cycles.values()} == {"x -> y -> x"} and set(cycles) == {5000, 5001}

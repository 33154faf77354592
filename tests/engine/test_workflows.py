"""The rules of steps, waits and children, and where they meet the other features."""

import io
from contextlib import closing

import pytest

from onward.domain.errors import Conflict, Forbidden, Invalid, LimitReached, StaleAttempt, TaskExists
from onward.domain.task import actions
from onward.domain.task.aggregate import Place
from onward.domain.task.decisions import resolve
from onward.domain.task.effects import step_key
from onward.domain.workflow import children, steps, waits
from onward.engine.commands.tasks import Resubmit
from onward.engine.dispatch import dependents
from onward.engine.maintenance import restore
from onward.engine.maintenance.purge import purge_all
from onward.engine.queries import tasks
from onward.engine.writer import unit_of_work
from onward.projections.tasks import TaskFilter
from onward.store import export
from support.flows import WORKFLOW, Run, signal, step_command
from support.sql import sql
from support.workbench import Workbench


@pytest.fixture(autouse=True)
def views_agree_with_the_log(bench):
    yield
    assert bench.verify().ok


def settle(bench, task_id, outcome, step=None, result=None, attempt=None):
    return bench.operate(task_id, resolve, outcome=outcome, about=Place(attempt=attempt, step=step), result=result)


def redo(bench, task_id, names, force=False):
    return bench.run(Resubmit(task_id, None, {}, force, None, "operator", redo=names)).shown.task


def statuses(task):
    return {each.name: each.shown_status for each in task.journal.in_order()}


def end_children(bench, how="finish"):
    for task in bench.claim(limit=1000, kinds=["child"]):
        getattr(bench, how)(bench.start(task), *(["permanent"] if how == "fail" else []))


def test_the_keys_of_steps_are_fixed_for_ever_and_differ():
    assert step_key("order-7", "charge") == "order-7~charge~k6c86c448bd539f5735a5cd40"
    assert len({step_key(*each) for each in [("a", "b"), ("a", "b", 2), ("a~b", ""), ("a", "c")]}) == 4


def test_a_lost_attempt_with_no_open_step_resumes_at_once(bench):
    Run(bench, "t").do("draft", "words")
    bench.lose_leases()

    again = Run(bench)

    assert again.start("draft").result == '"words"'
    assert again.end().status == "succeeded"


def test_progress_renews_the_retry_budget_and_a_crash_loop_ends(bench):
    run = Run(bench, "t", retry={"max_attempts": 2, "backoff": 0})
    for number in range(5):
        run.do(f"step-{number}")
        bench.lose_leases()
        run = Run(bench)
    bench.lose_leases()
    Run(bench)
    bench.lose_leases()

    assert bench.task("t").status == "reaped"


@pytest.mark.parametrize(
    ("outcome", "status", "runs"), [("succeeded", "succeeded", 0), ("failed", "failed", 0), ("retry", "running", 1)]
)
def test_only_the_open_step_is_in_doubt_and_resolve_settles_it(bench, outcome, status, runs):
    run = Run(bench, "t", idempotent=True)  # A step inherits that from nothing.
    run.do("draft")
    key = run.start("charge").effect.key
    bench.lose_leases()
    assert statuses(bench.task("t")) == {"draft": "succeeded", "charge": "in_doubt"}
    assert bench.why("t")[0].fix.startswith("onward resolve t --outcome OUTCOME --step charge --attempt 1")
    assert not bench.claim(declares=WORKFLOW)

    settle(bench, "t", outcome, result="7" if outcome == "succeeded" else None)
    step = Run(bench).start("charge")

    assert (step.status, step.tries, step.effect.key) == (status, 1 + runs, key)
    assert step.result == ("7" if outcome == "succeeded" else None)
    assert sql(bench.url, "SELECT count(*) FROM onward_leases") == [(1,)]


def test_several_steps_in_doubt_are_settled_one_by_one_and_each_only_once(bench):
    run = Run(bench, "t")
    run.start("a"), run.start("b")
    bench.lose_leases()
    with pytest.raises(Invalid, match=r"step: is required\. 2 steps, a and b, are in doubt"):
        settle(bench, "t", "retry")

    assert settle(bench, "t", "retry", "a", attempt=1).status == "in_doubt"
    assert settle(bench, "t", "succeeded", "b", "1", attempt=1).status == "retrying"
    Run(bench).start("a")
    bench.lose_leases()

    assert settle(bench, "t", "retry", "a", attempt=1).status == "in_doubt"  # A repeat, not a word on the new doubt.
    with pytest.raises(Conflict, match="already decided"):
        settle(bench, "t", "failed", "a", attempt=1)
    with pytest.raises(Conflict, match="another result"):
        settle(bench, "t", "succeeded", "b", "2", attempt=1)


def test_a_finish_with_no_start_is_refused_and_its_success_is_not_repeated(bench):
    run = Run(bench, "t")
    run.start("post", retry={"backoff": 0}), run.fail("post", kind="transient", effects="none")

    for name, number in (("unknown", 1), ("post", 2)):
        with pytest.raises(StaleAttempt):
            run.finish(name, number=number)

    assert statuses(bench.task("t")) == {"post": "retrying"}
    assert run.start("post").status == "in_doubt"


def test_a_late_result_settles_its_own_step_and_nothing_more(bench):
    run = Run(bench, "t")
    run.start("charge")
    bench.lose_leases()

    assert run.call(finish={"name": "charge", "outcome": "succeeded", "result": 7}).is_late
    for call in (lambda: run.start("ship"), lambda: run.spawn("c"), lambda: run.wait("go"), run.end):
        with pytest.raises(StaleAttempt):
            call()
    with pytest.raises(StaleAttempt):
        run.finish("note")

    assert (bench.task("t").status, statuses(bench.task("t"))) == ("retrying", {"charge": "succeeded"})


def test_a_late_success_stops_the_repeat_that_an_operator_has_allowed(bench):
    run = Run(bench, "t")
    run.start("charge")
    bench.lose_leases()
    settle(bench, "t", "retry")

    run.finish("charge", 7)

    assert Run(bench).start("charge").status == "succeeded"


def test_a_late_report_cannot_close_a_newer_try(bench):
    run = Run(bench, "t", retry={"backoff": 0})
    run.start("charge")
    run.fail("charge", kind="transient", effects="none")
    assert run.start("charge").tries == 2

    assert run.fail("charge", kind="transient", effects="none").status == "running"
    bench.lose_leases()

    assert bench.task("t").status == "in_doubt"


def test_a_lost_step_is_only_read_back_and_its_late_success_still_counts(bench):
    lost = Run(bench, "t")
    lost.start("post", verify=True, verify_delay=10)
    bench.lose_leases()
    waiting = Run(bench)
    assert waiting.start("post", verify=True, verify_delay=10).status == "retrying"
    assert waiting.suspend("post").status == "suspended"
    bench.clock.advance(11)
    reading = Run(bench)
    assert reading.start("post", verify=True, verify_delay=10).if_absent == "in_doubt"
    assert reading.fail("post", 2, "absent", type="no_evidence", effects="none").status == "in_doubt"
    assert reading.suspend("post").status == "in_doubt"

    assert lost.finish("post", evidence="seen").result == '"seen"'
    assert bench.task("t").status == "retrying"


def test_a_success_does_not_leave_a_step_behind_that_may_have_had_its_effect(bench):
    Run(bench, "t").start("post", verify=True)
    bench.lose_leases()

    assert Run(bench).end().status == "in_doubt"
    settle(bench, "t", "retry")
    assert Run(bench).end().status == "succeeded"


def test_a_step_that_is_no_longer_declared_idempotent_is_not_repeated(bench):
    run = Run(bench, "t", retry={"backoff": 0})
    run.start("post", idempotent=True)
    run.fail("post", type="ReadTimeout")

    assert run.start("post").status == "in_doubt"
    assert run.end().status == "in_doubt"  # Whatever the handler says.


@pytest.mark.parametrize(("first", "second"), [(WORKFLOW, {"idempotent": True}), ({"idempotent": True}, WORKFLOW)])
def test_a_deployment_to_or_from_a_workflow_asks_a_person(bench, first, second):
    bench.submit("t", retry={"backoff": 0})
    bench.start_next(declares=first)
    bench.lose_leases()

    assert not bench.claim(declares=second)
    assert bench.task("t").status == "in_doubt"


def test_other_arguments_ask_a_person_and_other_work_gets_a_new_key(bench):
    run = Run(bench, "t")
    keys = [run.do(name, "paid", "ann").effect.key for name in ("pay-1", "pay-2")]
    assert [run.start(name, "bob").shown_status for name in ("pay-1", "pay-2")] == ["in_doubt"] * 2
    run.suspend("pay-1")

    settle(bench, "t", "succeeded", "pay-1"), settle(bench, "t", "retry", "pay-2")
    same, other = ((run := Run(bench)).start("pay-1", "bob"), run.start("pay-2", "bob"))

    assert (same.shown_status, same.result, same.effect.key) == ("succeeded", '"paid"', keys[0])
    assert other.status == "running" and other.effect.key not in keys


def test_arguments_that_differ_on_each_replay_are_not_compared_after_two_answers(bench):
    (run := Run(bench, "t")).do("pay", "paid", "at 1")
    for arguments, words in (("at 2", "than it had"), ("at 3", "not compared again")):
        assert words in run.start("pay", arguments).reason
        run.suspend("pay"), settle(bench, "t", "succeeded", "pay")
        run = Run(bench)
    assert (step := run.start("pay", "at 4")).shown_status == "succeeded" and step.tries == 1


def test_a_result_that_cannot_be_stored_is_a_doubt_and_no_failure(bench, monkeypatch):
    monkeypatch.setattr(steps, "MAX_SIZE", 10)
    run = Run(bench, "t")
    run.start("harmless", idempotent=True)

    assert run.do("big", "x" * 20).status == "in_doubt"
    assert run.finish("harmless", "x" * 20).status == "failed"


def test_limits_are_refused_before_anything_runs(bench, monkeypatch):
    monkeypatch.setattr(steps, "MAX_STEPS", 2)
    monkeypatch.setattr(waits, "MAX_STEPS", 1)
    monkeypatch.setattr(children, "MAX_DEPTH", 1)
    run = Run(bench, "t")
    run.do("a"), run.do("b"), run.spawn("child", kind="job"), signal(bench, "t", "go")

    for call in (lambda: run.start("c"), lambda: signal(bench, "t", "go"), lambda: Run(bench).spawn("grandchild")):
        with pytest.raises(LimitReached):
            call()


def test_an_ordinary_task_has_no_steps(bench):
    task = bench.running("t")
    with pytest.raises(Conflict, match="not claimed as a workflow"):
        bench.run(step_command("t", task.attempts[-1].attempt_id, start={"name": "a"}))
    with pytest.raises(Invalid, match="cannot be suspended"):
        bench.finish(task, "suspended")


def test_a_sleep_frees_the_slot_spends_no_retry_and_counts_from_its_first_call(bench):
    bench.configure(concurrency=1)
    run = Run(bench, "t", retry={"max_attempts": 1}, expire_after=5)
    run.sleep("embargo", 3600)
    assert run.suspend("embargo").status == "suspended"
    bench.finish(bench.running("other", kind="other"))
    bench.clock.advance(3599)
    assert (bench.codes("t")[0], bench.claim(declares=WORKFLOW), bench.watch()) == ("sleeping", [], [])

    bench.clock.advance(1.1)

    assert Run(bench).sleep("embargo", 3600).status == "succeeded"


def test_a_sleep_keeps_its_length_when_the_clock_goes_back(bench):
    run = Run(bench, "t")
    run.sleep("nap", 60), run.suspend("nap")
    bench.clock.advance(-86400)
    bench.submit("other", "other"), bench.watch()

    bench.clock.advance(61)

    assert Run(bench).sleep("nap", 60).status == "succeeded"


def test_signals_are_kept_delivered_in_order_and_deduplicated(bench):
    bench.submit("t")
    assert [signal(bench, "t", "go", data, key) for data, key in (("1", "a"), ("9", "a"), ("2", None))] == [1, 0, 1]
    run = Run(bench)

    assert [run.wait("go", nth).result for nth in (1, 2, 1, 3)] == ["1", "2", "1", None]
    run.suspend("go#3")
    assert bench.why("t")[0][2:] == ("onward signal t go", {"signals": ["go"], "unread": []}, "", "awaiting_signal")
    signal(bench, "t", "other")
    assert bench.task("t").status == "suspended"
    signal(bench, "t", "go", "3")
    run = Run(bench)
    assert run.wait("go", 3).result == "3"
    run.end()
    assert not signal(bench, "t", "go", "1", "a")
    with pytest.raises(Conflict, match="has ended as succeeded"):
        signal(bench, "t", "go")


def test_a_signal_between_the_wait_and_the_suspension_is_not_missed(bench):
    run = Run(bench, "t")
    run.wait("go"), signal(bench, "t", "go")

    assert run.suspend("go#1").status == "pending"


@pytest.mark.parametrize(("after", "first", "second"), [(59, "succeeded", "waiting"), (61, "failed", "succeeded")])
def test_a_signal_that_races_its_timeout_is_decided_once_and_never_lost(bench, after, first, second):
    run = Run(bench, "t")
    run.wait("go", timeout=60), run.suspend("go#1")
    bench.clock.advance(after)
    signal(bench, "t", "go")
    bench.clock.advance(100)
    run = Run(bench)

    assert [run.wait("go", nth, timeout=60).status for nth in (1, 1, 2)] == [first, first, second]


@pytest.mark.parametrize(
    ("task", "wait", "seconds"), [({}, {}, 86400), ({"alert_after": 9}, {}, 9), ({}, {"alert_after": 7}, 7)]
)
def test_a_wait_with_no_timeout_alerts(bench, task, wait, seconds):
    run = Run(bench, "t", expire_after=1, **task)
    run.wait("go", **wait), run.suspend("go#1")
    bench.clock.advance(seconds - 1)
    assert bench.watch() == []

    bench.clock.advance(2)

    assert [each.reason for each in bench.watch()] == ["awaiting_signal"]
    assert bench.task("t").status == "suspended"


def test_a_parent_wakes_when_a_whole_join_has_ended_and_why_follows_its_children(bench):
    run = Run(bench, "t")
    first, second = run.spawn("a"), run.spawn("b", kind="job")
    assert run.spawn("a") == first and run.join("a", "b") is None
    run.suspend(joins=[["a", "b"]])
    middle = Run(bench)
    stuck = middle.spawn("deep", labels=["gpu"])
    middle.suspend(joins=[["deep"]])
    end_children(bench, "fail")

    [reason] = [each for each in bench.why("t") if each.code == "awaiting_children"]
    assert (reason.evidence["pending"], reason.evidence["stuck"], reason.waiting_helps) == ([second], stuck, False)
    assert (bench.task(first).parent.id, bench.task(first).submitted.actor) == ("t", "task/t")
    bench.operate(second, actions.cancel)
    assert bench.task(stuck).status == "cancelled"
    assert Run(bench).join("b", "a") == [second, first]


def test_a_join_follows_a_resubmitted_child_only_until_it_has_returned(bench):
    run = Run(bench, "t")
    first = run.spawn("a")
    run.spawn("b", kind="late"), run.suspend(joins=[["a", "b"]])
    end_children(bench, "fail")
    again = bench.resubmit(first).id
    bench.finish(bench.start_next(kinds=["late"]))
    assert bench.task("t").status == "suspended"
    end_children(bench, "fail")
    run = Run(bench)
    assert run.join("a") == [again]

    bench.resubmit(again)

    assert run.join("a") == [again]


def test_a_child_is_submitted_with_the_rights_of_the_attempt(bench):
    bench.submit("foreign", "other")
    run = Run(bench, "t", ["default"])

    with pytest.raises(Forbidden, match="only to the queues of its agent"):
        run.spawn("a", queue="admin")
    with pytest.raises(Forbidden, match="foreign is neither"):
        run.spawn("a", after=["foreign"])
    with pytest.raises(Invalid, match="wait for each other"):
        run.spawn("a", after=["t"])
    with pytest.raises(TaskExists, match="is not this child"):
        run.spawn("a", id="foreign")
    assert bench.task(run.spawn("b", after=[run.spawn("a", id="mine")])).blocked == "dependency_pending"


def test_no_change_makes_a_child_wait_for_a_workflow_above_it(bench):
    top = Run(bench, "t")
    top.spawn("middle", kind="job")
    child = Run(bench).spawn("child")
    bench.submit("other", "other"), bench.amend(child, after=["other"])

    for task_id in (child, "other"):
        with pytest.raises(Invalid, match="wait for each other"):
            bench.amend(task_id, after=["t"])
    bench.operate(child, actions.cancel)
    with pytest.raises(Invalid, match="wait for each other"):
        bench.resubmit(child, after=["t"])


def test_a_child_with_another_payload_is_a_doubt_even_if_the_caller_gives_no_hash(bench):
    run = Run(bench, "t")
    run.spawn("a", payload={"x": 1, "y": 2}), run.spawn("a", payload={"y": 2, "x": 1})
    assert statuses(bench.task("t")) == {"a": "succeeded"}

    run.spawn("a", payload={"x": 2})

    assert statuses(bench.task("t")) == {"a": "in_doubt"}


def test_a_cancel_reaches_every_child_in_slices_but_not_a_detached_one(bench, new_database, dialect):
    with closing(Workbench(new_database(dialect), budget=40)) as small:
        run = Run(small, "t")
        spawned = [run.spawn(f"c{n}", detached=n == 0) for n in range(40)]
        small.operate("t", actions.cancel)
        assert small.read(dependents.needs_sweep)
        small.restart()
        while small.read(dependents.needs_sweep):
            small.run(dependents.sweep())

        assert [small.task(each).status for each in spawned] == ["pending"] + ["cancelled"] * 39
        assert small.verify().ok


def test_a_resubmission_keeps_steps_children_and_signals_and_retries_the_failed_step(bench):
    run = Run(bench, "t")
    run.do("draft", "words")
    child = run.spawn("check")
    signal(bench, "t", "go", "1", "a"), signal(bench, "t", "go", "2"), run.wait("go")
    key = run.start("post").effect.key
    run.fail("post"), run.give_up()
    end_children(bench)  # Nobody hears of it.

    bench.resubmit("t")
    run = Run(bench)

    assert (run.id, run.start("draft").result, run.spawn("check")) == ("t~2", '"words"', child)
    assert (run.join("check"), run.wait("go", 1).result, run.wait("go", 2).result) == ([child], "1", "2")
    assert not signal(bench, "t~2", "go", "1", "a")
    assert list(bench.read(tasks.select_ids, bench.settings, TaskFilter(parent="t~2"), None, None, 9)[0]) == [child]
    assert ((step := run.start("post")).status, step.effect.key) == ("running", key)


def test_after_a_compensation_the_operator_names_the_steps_to_redo(bench):
    run = Run(bench, "t")
    key = run.do("charge").effect.key
    run.start("ship"), run.fail("ship"), run.do("refund"), run.give_up()
    for force in (False, True):
        with pytest.raises(Conflict, match="Step ship of task t failed, and refund began after that"):
            bench.resubmit("t", force)
    with pytest.raises(Invalid, match="did you mean charge"):
        redo(bench, "t", ["chrage"])

    assert redo(bench, "t", ["charge", "ship"]).id == redo(bench, "t", ["ship", "charge"]).id == "t~2"
    with pytest.raises(Conflict, match="already resubmitted"):
        redo(bench, "t", ["charge"])
    run = Run(bench)

    assert [run.start(name).status for name in ("charge", "ship", "refund")] == ["running", "running", "succeeded"]
    assert run.start("charge").effect.key != key


def test_a_step_that_was_open_at_a_cancel_needs_force_unless_it_reports(bench):
    runs = [Run(bench, name) for name in ("silent", "late")]
    for run in runs:
        run.start("charge"), bench.operate(run.id, actions.cancel)
    runs[1].finish("charge", 7)

    with pytest.raises(Conflict, match="Step charge of task silent may have had its effect"):
        bench.resubmit("silent")
    with pytest.raises(Conflict, match="would get a new key"):
        redo(bench, "silent", ["charge"])
    assert statuses(bench.resubmit("late")) == {"charge": "succeeded"}
    assert statuses(bench.resubmit("silent", force=True)) == {"charge": "retrying"}

    runs[0].finish("charge", 7)

    assert {run.id: run.start("charge").status for run in (Run(bench), Run(bench))} == {
        "late~2": "succeeded",
        "silent~2": "in_doubt",
    }


def test_a_new_payload_does_not_silently_meet_old_results(bench):
    run = Run(bench, "t", payload="1")
    run.do("draft"), run.sleep("nap", 9), run.suspend("nap")
    with pytest.raises(Conflict, match="results for its present payload"):
        bench.amend("t", payload="2")
    bench.operate("t", actions.cancel)
    with pytest.raises(Conflict, match="results for the old payload"):
        bench.resubmit("t", payload="2")


def test_each_stage_and_round_has_its_own_steps_and_signals_stay(bench):
    stages = [{"name": "write"}, {"name": "review", "on_failure": "write"}]
    run, keys, spawned = Run(bench, "t", stages=stages), [], []
    signal(bench, "t", "go", "1"), signal(bench, "t", "go", "2"), signal(bench, "t", "go", "3")
    for number, outcome in enumerate(["succeeded", "rejected", "succeeded"], 1):
        keys.append((step := run.start("post")).effect.key), spawned.append(run.spawn("child"))
        assert (step.status, run.wait("go").result) == ("running", str(number))
        run.finish("post"), run.end(outcome)
        run = Run(bench)

    assert len(set(keys)) == len(set(spawned)) == 3


def test_a_succeeded_workflow_runs_again_only_the_steps_that_are_named(bench):
    run = Run(bench, "t")
    run.do("a"), run.do("b"), run.end()
    with pytest.raises(Conflict, match="has succeeded"):
        bench.resubmit("t")

    redo(bench, "t", ["b"])
    run = Run(bench)

    assert [run.start(name).status for name in "ab"] == ["succeeded", "running"]


def test_a_restore_holds_every_workflow_and_doubts_one_that_it_did_not_know(bench, new_database, dialect):
    run = Run(bench, "known", idempotent=True)
    run.do("a", 1), run.sleep("nap", 1), run.suspend("nap")
    bench.submit("unclaimed", idempotent=True)
    bench.submit("staged", idempotent=True, stages=[{"name": "first", "kind": "other"}, {"name": "second"}])
    bench.read(export.write, backup := io.BytesIO(), lambda _: None)
    bench.clock.advance(5)
    with closing(Workbench(new_database(dialect), bench.clock)) as restored:
        restore.restore(restored.database, io.BytesIO(backup.getvalue()), "ann")

        restored.finish(restored.start_next(kinds=["other"]))
        assert not restored.claim(declares=WORKFLOW, limit=3) and restored.task("staged").status == "in_doubt"
        assert (restored.codes("known")[0], restored.task("unclaimed").status) == ("on_hold", "in_doubt")
        restored.release("known")
        assert Run(restored).start("a").result == "1"


def test_long_histories_that_are_loaded_in_slices_come_out_whole(bench, monkeypatch):
    monkeypatch.setattr(unit_of_work, "EVENTS_IN_A_SLICE", 4)
    runs = [Run(bench, name) for name in ("a", "b", "purged")]
    for run in runs:
        for number in range(15):
            run.do(f"s{number}", "SECRET")
    runs[2].end(), purge_all(bench.database, "purged", None, "ann", preview=False), bench.restart()

    *started, refusal = bench.committer.run_all([step_command(r.id, r.attempt_id, start={"name": "s3"}) for r in runs])

    assert [each.task for each in started] == [bench.task("a"), bench.task("b")]
    assert isinstance(refusal, StaleAttempt)


def test_a_purge_erases_steps_and_signals_with_their_copies_and_the_history_still_replays(bench):
    run = Run(bench, "t")
    run.do("a", "SECRET", "SECRET"), signal(bench, "t", "go", '"SECRET"'), run.wait("go"), run.spawn("child")
    run.start("b"), run.fail("b", message="SECRET"), run.give_up()
    bench.resubmit("t")
    (run := Run(bench)).do("b", "SECRET"), run.end()

    report = purge_all(bench.database, "t", None, "ann", preview=False)

    assert (report.some, len(report.notes)) == (["t", "t~2"], 1)
    assert not sql(bench.url, "SELECT 1 FROM onward_events WHERE content LIKE '%SECRET%' OR data LIKE '%SECRET%'")
    assert statuses(bench.task("t~2")) == dict.fromkeys(("a", "go#1", "child", "b"), "succeeded")
    assert statuses(bench.read(tasks.task_as_of, "t", None, 4)) == {"a": "running"}

"""Python workflows against a real server, in the agent's own process. `test_workflow_processes.py` has the rest."""

import asyncio
import sqlite3
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest
from pydantic import BaseModel, SecretStr

from onward.agent import Agent, Context, GiveUp, StepFailed, TryLater, Unwind, WorkflowError
from onward.agent.workflows import unwinding
from onward.testing import OfflineContext, serving
from support.waiting import until, until_status


class Draft(BaseModel):
    words: tuple[str, ...]
    day: date


@pytest.fixture
def agent():
    return Agent(slots=1)


@pytest.fixture
def runs():
    return Counter()


@pytest.fixture
def counted(runs):
    def step(name, result=None):
        runs[name] += 1
        return result

    return step


def steps(task):
    return {each.name: each.status for each in task.steps}


def test_a_plain_workflow_replays_through_children_a_signal_and_a_sleep(agent, runs):
    seen = []

    def write(topic: str) -> Draft:
        runs["write"] += 1
        return Draft(words=(topic, "b"), day=date(2027, 1, 1))

    @agent.task("check")
    def check(word: str):
        if word == "b":
            raise GiveUp("no")
        return word.upper()

    @agent.workflow("article")
    def article(topic: str, ctx):
        seen.append(draft := ctx.step("draft", write, topic, idempotent=True))
        checks = [ctx.spawn(f"check-{n}", "check", word) for n, word in enumerate(draft.words)]
        verdicts = [(child.status, child.result) for child in ctx.join(checks)]
        answer = ctx.wait_for("approval", timeout=86400)
        ctx.sleep("embargo", 0.05)
        return ctx.step("publish", lambda: (verdicts, answer, ctx.key))

    with serving(agent) as onward:
        onward.submit("article", "a", id="t")
        until(lambda: onward.client.get("t").reason == "awaiting_signal")
        onward.signal("t", "approval", {"result": 1, "data": [2]})
        task = onward.wait("t")

        verdicts, answer, key = task.result
        assert (verdicts, answer) == ([["succeeded", "A"], ["failed", None]], {"result": 1, "data": [2]})
        assert key == task.steps[1].key != task.key
        assert runs == {"write": 1} and len(seen) >= 3 and all(each == seen[0] for each in seen)
        assert {each.id for each in onward.client.tasks(parent="t")} == {each.child for each in task.children}
        assert "Traceback" not in onward.log("t")


def test_async_steps_run_in_parallel_and_all_branches_go_on_before_a_wait_suspends(agent, counted, runs):
    async def meet(mine, theirs):
        mine.set()
        await theirs.wait()

    @agent.workflow("job")
    async def job(ctx):
        async def branch():
            one, other = asyncio.Event(), asyncio.Event()
            await asyncio.gather(ctx.step("one", meet, one, other), ctx.step("other", meet, other, one))
            await asyncio.sleep(0.05)
            return await ctx.step("last", counted, "last", 3)

        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in (ctx.wait_for("a"), ctx.wait_for("b"), branch())]
        return [each.result() for each in tasks]

    with serving(agent) as onward:
        task = onward.wait_until_suspended(onward.submit("job", id="t").id)
        assert steps(task) == dict.fromkeys(("one", "other", "last"), "succeeded")
        onward.signal("t", "b", 2), onward.signal("t", "a", 1)

        assert (onward.wait("t").result, runs) == ([1, 2, 3], {"last": 1})


def test_threads_may_run_steps_and_a_plain_step_runs_in_its_callers_thread(agent):
    @agent.workflow("job")
    def job(ctx):
        connection = sqlite3.connect(":memory:")
        own = ctx.step("own", lambda: connection.execute("SELECT 1").fetchone()[0])
        meeting = threading.Barrier(3, timeout=20)
        with ThreadPoolExecutor(3) as pool:
            return own, sorted(pool.map(lambda n: ctx.step(f"meet-{n}", meeting.wait), range(3)))

    with serving(agent) as onward:
        assert onward.run("job").result == [1, [0, 1, 2]]


def test_a_failed_step_raises_the_same_error_on_every_replay(agent, runs):
    errors = []

    def ship():
        runs["ship"] += 1
        raise ValueError("no such street")

    @agent.workflow("job")
    def job(ctx):
        try:
            ctx.step("ship", ship)
        except StepFailed as error:
            errors.append((str(error), error.error.type, error.__cause__))
            ctx.sleep("nap", 0.01)
            raise

    with serving(agent) as onward:
        task = onward.run("job")

    assert (task.status, runs, len(task.attempts)) == ("failed", {"ship": 1}, 2)
    assert errors == [("Step ship failed. ValueError: no such street", "ValueError", None)] * 2


@pytest.mark.parametrize("is_async", [False, True])
def test_neither_except_nor_finally_can_act_on_a_step_in_doubt(agent, counted, runs, is_async):
    def charge():
        raise TimeoutError

    def plain(ctx):
        try:
            ctx.step("charge", charge)
        except BaseException:
            ctx.step("refund", counted, "refund", idempotent=True)
        finally:
            return "done"  # noqa: B012

    async def awaiting(ctx):
        try:
            await ctx.step("charge", charge)
        except BaseException:
            await ctx.step("refund", counted, "refund", idempotent=True)
        finally:
            return "done"  # noqa: B012

    agent.workflow("job")(awaiting if is_async else plain)
    with serving(agent) as onward:
        task = onward.run("job")

    assert (task.status, steps(task), task.result, runs) == ("in_doubt", {"charge": "in_doubt"}, None, {})


def test_a_cancelled_await_does_not_return_while_its_step_is_at_work(agent):
    order = []

    async def slow():
        await asyncio.sleep(0.1)
        order.append("charged")

    @agent.workflow("job")
    async def job(ctx):
        try:
            await asyncio.wait_for(ctx.step("charge", slow), 0.02)  # noqa: TID251
        except TimeoutError:
            order.append("gave up")

    with serving(agent) as onward:
        assert (steps(onward.run("job")), order) == ({"charge": "succeeded"}, ["charged", "gave up"])


@pytest.mark.parametrize(
    ("policy", "recorded", "status", "times"),
    [({}, False, "in_doubt", 1), ({}, True, "succeeded", 1), ({"idempotent": True}, False, "succeeded", 2)],
)
def test_a_killed_attempt_repeats_only_an_idempotent_step(agent, counted, runs, policy, recorded, status, times):
    @agent.workflow("job")
    def job(ctx):
        ctx.step("first", counted, "first")
        return ctx.step("second", counted, "second", 7, **policy)

    with serving(agent) as onward:
        onward.kill_at("second", recorded=recorded)
        task = onward.run("job", id="t")
        assert (task.status, runs) == (status, {"first": 1, "second": times})
        if status == "in_doubt":
            onward.client.resolve("t", "succeeded", result=8)
            assert (onward.wait("t").result, runs["second"]) == (8, 1)


def test_a_read_back_settles_a_killed_step_by_the_steps_own_key(agent):
    posts = []

    def publish(text, ctx: Context):
        posts.append(ctx.key)
        return "from the run"

    @agent.workflow("job")
    def job(ctx):
        return ctx.step("post", publish, "hi", verify=lambda: "from the read-back" if ctx.key in posts else None)

    with serving(agent) as onward:
        onward.kill_at("post")
        task = onward.run("job")

    assert (task.result, posts) == ("from the read-back", [task.steps[0].key])


def test_a_short_backoff_waits_in_its_slot_and_a_long_one_suspends(agent, runs):
    def busy(name, wait):
        runs[name] += 1
        if runs[name] < 3:
            raise TryLater(nothing_written=True, retry_after=wait)

    @agent.workflow("job")
    def job(ctx):
        ctx.step("short", busy, "short", 0.01), ctx.step("long", busy, "long", 600)

    with serving(agent) as onward:
        task = onward.wait_until_suspended(onward.submit("job").id)

    assert (len(task.attempts), runs, task.reason) == (1, {"short": 3, "long": 1}, "sleeping")
    assert "to try step long again" in task.message


@pytest.mark.parametrize(("policy", "status"), [({}, "in_doubt"), ({"idempotent": True}, "succeeded")])
def test_a_step_that_times_out_is_repeated_only_if_that_is_safe(agent, runs, policy, status):
    @agent.workflow("job")
    def job(ctx):
        def slow():
            runs["slow"] += 1
            ctx.wait(30 if runs["slow"] == 1 else 0)

        ctx.step("slow", slow, timeout=0.05, **policy)

    with serving(agent) as onward:
        assert onward.run("job").status == status


@pytest.mark.parametrize("sort", ["step", "child"])
@pytest.mark.parametrize("idempotent", [False, True])
def test_a_reordered_list_asks_a_person_before_it_pays_the_wrong_party(agent, counted, runs, sort, idempotent):
    agent.task("pay")(lambda party: counted(party))
    parties = ["ann", "bob"]

    @agent.workflow("job")
    def job(ctx):
        for number, party in enumerate(parties):
            if sort == "step":
                ctx.step(f"pay-{number}", counted, party, idempotent=idempotent)
            else:
                ctx.join([ctx.spawn(f"pay-{number}", "pay", party, idempotent=idempotent)])
            ctx.wait_for("next")

    with serving(agent) as onward:
        onward.submit("job", id="t")
        until(lambda: onward.client.get("t").reason == "awaiting_signal")
        parties.reverse()
        onward.signal("t", "next")

        assert (onward.wait("t").status, runs) == ("in_doubt", {"ann": 1})


def test_only_an_idempotent_step_may_go_without_the_check_of_its_arguments(agent):
    @agent.workflow("job")
    def job(idempotent, ctx):
        return ctx.step("ask", str, f"prompt {ctx.attempt}", idempotent=idempotent, check_arguments=False)

    with serving(agent) as onward:
        onward.kill_at("ask", recorded=True)
        task = onward.run("job", True)
        assert (task.result, len(task.attempts)) == ("prompt 1", 2)
        assert "is not idempotent" in onward.run("job", False).message
    assert job(True, OfflineContext()) == "prompt 1"
    with pytest.raises(WorkflowError, match="is not idempotent"):
        job(False, OfflineContext())


@pytest.mark.parametrize("sort", ["lambda", "def"])
@pytest.mark.parametrize(("then", "status"), [("ann", "succeeded"), ("bob", "in_doubt")])
def test_a_replay_notices_a_change_in_what_a_step_has_captured(agent, sort, then, status):
    paid = []  # It outlives the attempt, so its change does not count.

    @agent.workflow("job")
    def job(ctx):
        order = {"to": ["ann" if ctx.attempt == 1 else then]}

        def pay():
            paid.extend(order["to"])

        ctx.step("pay", pay if sort == "def" else lambda: paid.extend(order["to"]))

    with serving(agent) as onward:
        onward.kill_at("pay", recorded=True)
        assert (onward.run("job").status, paid) == (status, ["ann"])


def test_an_attempt_that_has_lost_its_task_begins_no_idempotent_step(agent, counted, runs):
    cancelled, ended = threading.Event(), threading.Event()

    @agent.workflow("job")
    def job(ctx):
        try:
            cancelled.wait(30)
            ctx.step("a", counted, "a", idempotent=True)
        finally:
            ended.set()

    with serving(agent) as onward:
        until_status(onward.client, onward.submit("job", id="t").id, "running")
        onward.client.cancel("t"), cancelled.set()
        assert ended.wait(30) and not runs


def twice(ctx):
    ctx.step("a", int), ctx.step("a", int)


def nested(ctx):
    ctx.step("outer", lambda: ctx.step("inner", int))


def called(ctx):
    ctx.step("a", int("7"))


def unreadable(ctx):
    def make() -> threading.Event:
        raise AssertionError("It must not run.")

    ctx.step("a", make)


async def not_awaited(ctx):
    ctx.sleep("nap", 1).close()


@pytest.mark.parametrize(
    ("handler", "words"),
    [
        (twice, "The name a is used twice"),
        (nested, "ctx.step was called inside step outer"),
        (called, "Give step a a function, not its result"),
        (unreadable, "stored as JSON, which cannot be read into"),
        (not_awaited, "did not await nap"),
        (lambda ctx: ctx.step("a", int, retry={"max_atempts": 2}), "did you mean max_attempts"),
        (lambda ctx: ctx.sleep("nap", -1), "An argument of sleep nap is wrong"),
        (lambda ctx: ctx.join(["t"]), "join takes a list of what spawn returns"),
        (lambda ctx: ctx.spawn("a", "job", after=["nobody"]), "no task has the id nobody"),
        (lambda ctx: ctx.wait_for("go", 0), "The signal go did not come in time"),
        (lambda ctx: ctx.step(int, 1), "takes a name first"),
        (lambda ctx: ctx.step("a", int, verify=True), "verify takes the function"),
        (lambda ctx: ctx.step("a", sum, (n for n in range(3))), "Give it a list or a path"),
        (None, "Register job with @agent.workflow"),
    ],
)
def test_a_mistake_fails_the_task_at_once_and_says_what_to_do(agent, handler, words):
    agent.workflow("job")(handler) if handler else agent.task("job")(twice)
    with serving(agent) as onward:
        task = onward.run("job")

    assert (task.status, len(task.attempts)) == ("failed", 1)
    assert words in task.attempts[0].error.message


@pytest.mark.parametrize(
    ("result", "cause"), [(object(), "Unable to serialize"), ([SecretStr("a")], "written as stars")]
)
def test_a_result_that_cannot_be_stored_leaves_its_step_in_doubt(agent, result, cause):
    agent.workflow("job")(lambda ctx: ctx.step("charge", lambda: result))
    with serving(agent) as onward:
        task = onward.run("job")

        assert task.status == "in_doubt" and cause in task.message
        assert "--outcome succeeded" in onward.client.why(task.id).reasons[0].fix


def test_a_result_that_does_not_fit_its_type_can_be_resolved_again(agent, runs):
    def charge() -> int:
        runs["charge"] += 1
        raise ConnectionError

    agent.workflow("job")(lambda ctx: ctx.step("charge", charge))
    with serving(agent) as onward:
        onward.run("job", id="t"), onward.client.resolve("t", "succeeded")
        assert "does not fit its function's return type" in onward.wait("t").message
        onward.client.resolve("t", "succeeded", result=7)

        assert (onward.wait("t").result, runs) == (7, {"charge": 1})


@pytest.mark.parametrize("is_async", [False, True])
def test_parallel_branches_get_the_same_signals_in_whatever_order_a_replay_takes_them(agent, is_async):
    got, b_has_waited = [], threading.Event()

    def plain(ctx):
        def branch(name):
            ctx.step(name, lambda: name == "b" or b_has_waited.wait(20))
            time.sleep(0.05 * (name == "b" and ctx.attempt > 1))
            got.append((name, ctx.wait_for("slot"))), b_has_waited.set()

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(branch, "ab"))
        ctx.sleep("replay", 0.01)

    async def awaiting(ctx):
        async def branch(name):
            await ctx.step(name, lambda: name == "b" or b_has_waited.wait(20))
            got.append((name, await ctx.wait_for("slot"))), b_has_waited.set()

        await asyncio.gather(*map(branch, "ab"))
        await ctx.sleep("replay", 0.01)

    agent.workflow("job")(awaiting if is_async else plain)
    with serving(agent) as onward:
        onward.client.set_queue("default", paused=True)
        onward.submit("job", id="t"), onward.signal("t", "slot", 1), onward.signal("t", "slot", 2)
        onward.client.set_queue("default", paused=False)
        onward.wait("t")

    assert got == [("b", 1), ("a", 2), ("a", 2), ("b", 1)]


def test_a_cancelled_wait_cannot_swallow_a_later_waits_signal(agent):
    @agent.workflow("job")
    async def job(ctx):
        first = asyncio.ensure_future(ctx.wait_for("m"))
        await ctx.step("work", asyncio.sleep, 0.05)
        first.cancel()
        return await ctx.wait_for("m")

    with serving(agent) as onward:
        assert "Give wait_for a timeout instead" in onward.run("job").message


@pytest.mark.parametrize("main_waits", [False, True])
def test_a_branch_that_waits_for_a_suspended_one_does_not_hold_the_attempt(agent, monkeypatch, main_waits):
    monkeypatch.setattr(unwinding, "_UNWINDING_SECONDS", (0.05, 8))

    @agent.workflow("job")
    async def job(ctx):
        async def sleeper():
            await ctx.sleep("nap", 0.01), woken.set()

        woken = asyncio.Event()
        task = asyncio.create_task(sleeper())
        await (woken.wait() if main_waits else asyncio.gather(task, woken.wait()))

    with serving(agent) as onward:
        assert [each.outcome for each in onward.run("job").attempts] == ["suspended", "succeeded"]


def test_a_compensation_waits_for_the_steps_beside_the_failed_one(agent):
    order = []

    async def slow():
        await asyncio.sleep(0.1)
        order.append("slow")

    @agent.workflow("job")
    async def job(ctx):
        try:
            await asyncio.gather(ctx.step("slow", slow), ctx.step("bad", lambda: 1 / 0))
        except StepFailed:
            await ctx.step("undo", order.append, "undo")

    with serving(agent) as onward:
        assert (onward.run("job").status, order) == ("succeeded", ["slow", "undo"])


def test_a_thread_that_a_failed_step_leaves_behind_is_waited_for(agent):
    paid = []

    def pay(cents, to):
        threading.Thread(target=lambda: time.sleep(0.3) or paid.append(to)).start()
        raise TimeoutError

    agent.workflow("job")(lambda ctx: ctx.step("pay", pay, 1, "ann", verify=lambda to: to in paid))
    with serving(agent) as onward:
        assert (onward.run("job").status, paid) == ("succeeded", ["ann"])


SECRET = 'vault "zq81" hunter2'


def returns_it(ctx):
    return ctx.step("a", lambda: ctx.mask(SECRET) or {"id": 7, "key": SECRET})


def finds_it(ctx):
    ctx.mask(SECRET)
    return ctx.step("a", int, verify=lambda: {"id": 7, "key": SECRET})


def returns_it_unconfirmed(ctx):
    ctx.mask(SECRET)
    return ctx.step("a", lambda: {"id": 7, "key": SECRET}, verify=lambda: False)


@pytest.mark.parametrize("handler", [returns_it, finds_it, returns_it_unconfirmed])
def test_a_result_with_a_secret_is_not_stored_and_a_person_may_accept_the_rest(agent, handler):
    agent.workflow("job")(handler)
    with serving(agent) as onward:
        task = onward.run("job", id="t")
        assert task.status == "in_doubt" and "holds one of the agent's secrets" in task.message
        onward.client.resolve("t", "succeeded")
        task = onward.wait("t")

        assert (task.result, task.steps[0].tries) == ({"id": 7, "key": "[hidden]"}, 1)
        assert "hunter2" not in repr(onward.client.history("t").items)


@pytest.mark.parametrize(
    ("call", "raised"),
    [
        (lambda ctx: ctx.step("a", str, SECRET, idempotent=True), StepFailed),
        (lambda ctx: ctx.step("a", int, SECRET), StepFailed),
        (lambda ctx: ctx.spawn("a", "child", {"key": SECRET}), WorkflowError),
    ],
)
def test_no_idempotent_result_error_or_childs_payload_stores_a_secret(agent, call, raised):
    @agent.workflow("job")
    def job(ctx):
        ctx.mask(SECRET)
        with pytest.raises(raised):
            call(ctx)

    job(OfflineContext())
    with serving(agent) as onward:
        task = onward.run("job", id="t")

        assert task.status == "succeeded" and not any(each.child for each in task.steps)
        assert "hunter2" not in repr(onward.client.history("t").items) + onward.log("t")


def test_with_no_server_a_secret_in_a_result_is_a_doubt_too():
    with pytest.raises(Unwind, match="secrets"):
        returns_it(OfflineContext())


def test_an_interrupted_step_is_not_repeated_once_it_is_no_longer_idempotent(agent, counted, runs):
    @agent.workflow("job")
    def job(ctx):
        ctx.step("pay", counted, "pay", idempotent=ctx.attempt == 1)

    with serving(agent) as onward:
        onward.kill_at("pay")
        task = onward.run("job")

    assert (task.status, runs) == ("in_doubt", {"pay": 1})


def test_a_parent_and_its_children_work_on_one_slot_and_a_join_comes_in_pages(agent):
    agent.task("child")(lambda number: "x" * 900_000 if number < 6 else number)

    @agent.workflow("parent")
    async def parent(ctx):
        children = await asyncio.gather(*(ctx.spawn(f"c{n}", "child", n) for n in range(30)))
        return [each.result for each in await ctx.join(reversed(children))][:24]

    with serving(agent) as onward:
        task = onward.run("parent")

    assert (task.result, len(task.attempts)) == (list(range(29, 5, -1)), 2)


def test_the_harness_can_skip_sleeps(agent):
    agent.workflow("job")(lambda ctx: ctx.sleep("week", 7 * 86400))
    with serving(agent, skip_sleeps=True) as onward:
        assert onward.run("job").status == "succeeded"


def test_a_handler_can_be_called_with_no_server():
    def write(ctx) -> Draft:
        return {"words": [ctx.key], "day": "2027-01-01"}

    def plain(ctx):
        draft = ctx.step("draft", write)
        good, bad = ctx.join([ctx.spawn("good", "check", 1), ctx.spawn("bad", "check", 2)])
        ctx.sleep("embargo", 60), ctx.log("slept")
        with pytest.raises(StepFailed, match="ZeroDivisionError"):
            ctx.step("divide", lambda: 1 / 0)
        with pytest.raises(TimeoutError):
            ctx.wait_for("other", timeout=1)
        return draft.day, good.result, bad.status, ctx.wait_for("approval")

    async def awaiting(ctx):
        return await ctx.step("a", asyncio.sleep, 0, (1, 2)), await ctx.wait_for("approval")

    ctx = OfflineContext(signals={"approval": ["yes"]}, children={"good": 7, "bad": ValueError()})
    assert plain(ctx) == (date(2027, 1, 1), 7, "failed", "yes")
    assert (ctx.sleeps, ctx.spawned["bad"], ctx.output) == ({"embargo": 60}, ("check", 2), "slept\n")
    assert ctx.steps["draft"].words[0].startswith("test~draft~k")
    assert asyncio.run(awaiting(OfflineContext(signals={"approval": [1]}))) == ([1, 2], 1)


def test_with_no_server_a_doubt_is_no_failure():
    def charge():
        raise ConnectionError

    with pytest.raises(Unwind, match="would be in doubt"):
        OfflineContext().step("charge", charge)


def test_a_kill_that_never_happens_fails_the_test(agent):
    agent.workflow("job")(lambda: None)
    with pytest.raises(LookupError, match="typo"), serving(agent) as onward:
        onward.kill_at("typo")

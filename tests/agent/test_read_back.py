import threading
from functools import partial, wraps
from operator import methodcaller
from types import MethodType

import pytest

from onward.agent import Agent, TryLater, Verified
from onward.agent.handlers.function import never_finds
from onward.agent.read_back import Absent, Found
from onward.client import RawJson
from onward.protocol import limits
from onward.protocol.work import Ending
from onward.testing import serving
from support.waiting import until

ONCE = {"retry": {"max_attempts": 1, "backoff": 0.01}}
SLOWLY = {"retry": {"backoff": 600}}


def first_reported(client, task_id):
    return until(lambda: (task := client.get(task_id)).attempts and task.attempts[0].outcome and task)


def scripted(answers, run):
    """An agent whose read-back gives these answers in turn, and the list of its runs."""
    agent, answers, runs = Agent(), iter(answers), []

    def give(value):
        if isinstance(value, Exception):
            raise value
        return value

    @agent.task("job", verify=lambda: give(next(answers)))
    def job():
        runs.append(1)
        return give(run)

    return agent, runs


BLIND = OSError("no answer")


@pytest.mark.parametrize(
    ("answers", "run", "status", "runs", "result", "errors"),
    [
        (["seen"], 7, "succeeded", 0, None, [None]),
        ([BLIND, None, "seen"], 7, "succeeded", 1, 7, [("cannot_tell", "none"), None]),
        ([[], "seen"], 7, "succeeded", 0, None, [("cannot_tell", "none"), None]),
        ([object(), "seen"], 7, "succeeded", 0, None, [("cannot_tell", "none"), None]),
        ([None, "seen"], 7, "succeeded", 1, 7, [None]),
        ([False, "seen"], KeyError(), "succeeded", 1, None, [None]),
        (
            [None, BLIND, BLIND, "seen"],
            7,
            "succeeded",
            1,
            7,
            [("cannot_tell", "unknown"), ("cannot_tell", "none"), None],
        ),
        ([None, None, "seen"], 7, "succeeded", 1, 7, [("no_evidence", "unknown"), None]),
        ([None, BLIND, None], KeyError(), "failed", 1, None, [("KeyError", "unknown"), ("no_evidence", "none")]),
        ([None, BLIND], TryLater(nothing_written=True), "failed", 1, None, [("TryLater", "none")]),
        ([None, None, None], 7, "failed", 1, ..., [("no_evidence", "unknown"), ("no_evidence", "none")]),
        ([None, None, "seen"], KeyError(), "succeeded", 1, None, [("KeyError", "unknown"), None]),
    ],
)
def test_the_read_back_decides(answers, run, status, runs, result, errors):
    agent, ran = scripted(answers, run)
    with serving(agent) as onward:
        task = onward.run("job", **ONCE)
    assert (task.status, len(ran), task.evidence) == (status, runs, "seen" if status == "succeeded" else None)
    assert [each.error and (each.error.type, each.error.effects) for each in task.attempts] == errors
    assert result in (..., task.result)


def test_a_task_can_refuse_a_read_back_and_can_require_one():
    agent, ran = scripted([], 7)
    agent.task("blind")(lambda: 1)
    with serving(agent) as onward:
        onward.submit("blind", id="t", verify=True)
        assert (onward.run("job", verify=False).status, ran) == ("succeeded", [1])
        assert onward.client.why("t").reasons[0].code == "no_matching_agent"


def test_a_hung_function_cannot_tell(cleanup):
    agent, never = Agent(verify_timeout=0.1), threading.Event()
    cleanup.callback(never.set)
    agent.task("job", verify=lambda: never.wait())(lambda: 1)
    with serving(agent) as onward:
        task = first_reported(onward.client, onward.submit("job", **SLOWLY).id)
    assert task.status == "retrying"
    assert "no answer within 0.1s" in task.attempts[0].error.message


def test_a_scripts_exit_and_output_are_its_answer(python, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = {
        "cat; echo noise >&2": {"a": 1},
        'echo "$ONWARD_TASK_KEY is up"': "1 is up",
        "echo null": "null",
        "true": "The read-back exited with status 0, and printed nothing.",
        "yes | head -c 2000000": "y\n" * 32768 + " [cut]",
    }
    unclear = [
        "exit 2",
        "no-such-command",
        "kill -9 $$",
        python("raise OSError('x' * 100_000)"),
        python("raise OSError") + " 2>&1",
        python("def broken("),
        "echo 'curl: (7) Failed to connect' >&2; exit 1",
    ]
    agent = Agent(slots=4)
    for number, command in enumerate([*found, *unclear]):
        agent.script(str(number), "touch ran", verify=command)
    agent.script("absent", "echo done > post", verify="cat post")

    with serving(agent) as onward:
        ids = [onward.submit(str(n), {"a": 1}, id=n, **SLOWLY).id for n in range(len(found) + len(unclear))]
        tasks = [first_reported(onward.client, each) for each in ids]
        assert onward.run("absent", **ONCE).evidence == "done"

    assert [task.evidence for task in tasks[: len(found)]] == list(found.values())
    assert [task.status for task in tasks] == ["succeeded"] * len(found) + ["retrying"] * len(unclear)
    assert not (tmp_path / "ran").exists()


def test_the_command_takes_a_read_back_and_ends_a_hung_one(sqlite_server, start_agent):
    start_agent(sqlite_server, "--run", "job=true", "--verify", "job=sleep 120", "--verify-timeout", "200ms")
    task = first_reported(sqlite_server.client, sqlite_server.client.submit("job").id)
    assert (task.status, task.attempts[0].error.effects) == ("retrying", "none")


def test_an_agent_that_leaves_during_a_read_back_raises_no_doubt(sqlite_server, start_agent, log_of):
    agent = start_agent(sqlite_server, "--run", "job=true", "--verify", "job=echo looking; sleep 120", "--grace", "0")
    sqlite_server.client.submit("job", id="t", verify=True)
    until(lambda: log_of(sqlite_server, "t"))
    agent.terminate()
    assert agent.wait(30) == 0
    task = sqlite_server.client.get("t")
    assert (task.status, task.attempts[0].error.effects) == ("retrying", "none")


def test_a_refused_report_keeps_its_evidence(sqlite_server, start_worker):
    answers = iter([Absent(), Found(RawJson.of("seen"))])

    async def read(assignment, attempt):
        return next(answers)

    class Oversized(Verified):
        async def __call__(self, assignment, attempt):
            ending = await super().__call__(assignment, attempt)
            return ending.model_copy(update={"result": RawJson.of("x" * limits.MAX_JSON_BYTES)})

    async def run(assignment, attempt):
        return Ending(outcome="succeeded")

    start_worker(sqlite_server, {"job": Oversized(run, read)})
    task = sqlite_server.client.wait(sqlite_server.client.submit("job", verify=True).id, 30)
    assert (task.status, task.result, task.evidence) == ("succeeded", None, "seen")


@pytest.mark.parametrize(
    ("read_back", "runs"),
    [("echo 'The service is down.' >&2; exit 1", 1), ("exit 1", 2), ("cat missing", 2), ("echo no; exit 1", 2)],
)
def test_an_exit_of_1_with_a_complaint_permits_no_repeat(tmp_path, monkeypatch, read_back, runs):
    monkeypatch.chdir(tmp_path)
    agent = Agent()
    agent.script("job", "echo run >> runs; kill -9 $$", verify=read_back, verify_delay=0)
    with serving(agent) as onward:
        onward.submit("job", id="t", retry={"max_attempts": 2, "backoff": 0.01})
        until(lambda: [each for each in onward.client.get("t").attempts[1:] if each.outcome])
        first = onward.client.get("t").attempts[0]
    assert len((tmp_path / "runs").read_text().split()) == runs
    assert ("write nothing there" in first.error.message) == (runs == 1)


@pytest.mark.parametrize("is_step", [False, True])
@pytest.mark.parametrize("reader", ["finds", "finds_async", "forgets", "forgets_async"])
def test_none_permits_a_retry_unless_the_return_was_forgotten(reader, is_step):
    agent, store, runs = Agent(), {}, []

    def finds(ctx):
        return store.get(ctx.key)

    async def finds_async(ctx):
        return store.get(ctx.key)

    def forgets(ctx):
        store.get(ctx.key)

    async def forgets_async(ctx):
        store.get(ctx.key)

    def post(ctx):
        runs.append(ctx.key)
        if len(runs) == 1:
            raise TimeoutError
        store[ctx.key] = "post"

    verify, is_forgotten = locals()[reader], reader.startswith("forgets")
    if is_step:
        agent.workflow("job")(lambda ctx: ctx.step("post", post, verify=verify))
    else:
        agent.task("job", verify=verify)(post)
    with serving(agent) as onward:
        onward.submit("job", id="t", verify_delay=0, retry={"backoff": 0.01, "deadline": 0.5 if is_forgotten else 60})
        if not is_forgotten:
            assert (onward.wait("t").status, len(runs)) == ("succeeded", 2)
        elif is_step:  # Even its first run needs an answer.
            assert "never find the effect" in onward.wait_until_suspended("t").message and not runs
        else:
            task = onward.wait("t")
            assert (task.status, len(runs)) == ("in_doubt", 1)
            assert "never find the effect" in task.attempts[-1].error.message


@pytest.mark.parametrize("sort", ["def", "async def"])
@pytest.mark.parametrize(
    ("body", "is_forgotten"),
    [
        ("store.get(key)", True),
        ("if key in store: return", True),
        ("for each in store: print(lambda: each)", True),
        ("with store: store.get(key)", True),
        ("try: store[key]\n except KeyError: return None\n finally: print()", True),
        ("if key not in store: return False", True),
        ("return store.get(key)", False),
        ("return store.get(key) or None", False),
        ("return key and None", False),
        ("return store[key] if key in store else None", False),
        ("if key in store: return True", False),
        ("with store: return store.get(key)", False),
        ("try: return store[key]\n except KeyError: pass", False),
    ],
)
def test_a_forgotten_return_is_found_in_the_code(sort, body, is_forgotten):
    exec(f"{sort} find(store, key):\n {body}", names := {})
    find = names["find"]

    callable_object = type("Finder", (), {"__call__": find})()
    wrapper = wraps(find)(lambda *given: find(*given))

    for each in (find, partial(find, {}), MethodType(find, {}), wrapper, callable_object):
        assert never_finds(each) == is_forgotten


def test_a_read_back_with_no_code_is_trusted():
    assert not any(map(never_finds, ({}.get, partial({}.get, "key"), methodcaller("get", "key"))))


@pytest.mark.parametrize(
    ("read_back", "has_bash", "answer"),
    [
        ("(exit 7) | grep post", True, "cannot tell"),
        ("if (exit 7) | grep post; then :; else echo no; exit 1; fi", True, "cannot tell"),
        ('post=$( (exit 7) | cat); [ -n "$post" ]', True, "cannot tell"),
        ("(exit 7) | cat", True, "cannot tell"),
        ("(exit 7) | wc -l", True, "cannot tell"),
        ("sh -c '(exit 7) | grep post'", True, "cannot tell"),
        ("grep -E 'post|page' ran", True, "absent"),
        ("echo other | grep post", True, "absent"),
        ("cat missing | grep post", True, "absent"),
        ("yes post | grep -q post", True, "found"),
        ("echo other | read -r a b c && exit 1", False, "cannot tell"),
        ("false || exit 1", False, "absent"),
    ],
)
def test_a_failure_in_a_pipeline_is_no_answer(tmp_path, monkeypatch, read_back, has_bash, answer):
    monkeypatch.chdir(tmp_path)
    if not has_bash:
        monkeypatch.setenv("PATH", str(tmp_path))
    agent = Agent()
    agent.script("job", ": > ran; kill -9 $$", verify=f"[ -e ran ] || exit 1; {read_back}")
    with serving(agent) as onward:
        first_reported(onward.client, onward.submit("job", id="t", **SLOWLY).id)
        assert f"Read-back after the run: {answer}." in onward.log("t")

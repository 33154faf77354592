"""Workflows under `onward agent`: in worker processes, and as scripts."""

import shlex

import psutil
import pytest

from support.servers import ONWARD
from support.waiting import until, until_status

JOBS = """
import asyncio, os, time
from pathlib import Path
from onward.agent import Agent
from onward.agent.workflows import unwinding

agent = Agent(slots=2)

def note(name):
    with open("ledger", "a") as ledger:
        print(name, file=ledger)
    return name

def crash():
    note("crash")
    os._exit(3)

@agent.workflow("plain")
def plain(ctx):
    return [ctx.step("a", note, "a"), ctx.wait_for("go"), ctx.step("crash", crash)]

@agent.workflow("async")
async def awaiting(ctx):
    [child] = await ctx.join([await ctx.spawn("child", "child", "b")])
    return await ctx.step("c", note, child.result + "c")

agent.task("child")(note)

@agent.workflow("swallows")
def swallows(ctx):
    unwinding._UNWINDING_SECONDS = (0, 0)
    while True:
        try:
            return ctx.wait_for("never")
        except BaseException:
            time.sleep(0.01)

@agent.workflow("hangs")
def hangs(ctx):
    ctx.step("hang", lambda: note(os.getpid()) and time.sleep(600), timeout=0.1)
"""


@pytest.fixture
def ledger(tmp_path):
    return lambda: (tmp_path / "ledger").read_text().split()


@pytest.fixture
def run_script(sqlite_server, start_agent, tmp_path):
    def run(text, **task):
        (tmp_path / "job.sh").write_text(f'onward() {{ {shlex.join(ONWARD)} "$@"; }}\n{text}')
        start_agent(sqlite_server, "--workflow", "job=sh job.sh")
        return sqlite_server.client.wait(sqlite_server.client.submit("job", id="t", **task).id, 60)

    return run


def test_workers_run_workflows_and_a_crash_doubts_only_the_open_step(server, start_agent, tmp_path, ledger):
    (tmp_path / "jobs.py").write_text(JOBS)
    start_agent(server, "jobs:agent")
    assert server.client.wait(server.client.submit("async").id, 40).result == "bc"
    until_status(server.client, server.client.submit("plain", id="t").id, "suspended")

    assert "onward signal t go" in server.onward("why", "t").stdout
    assert server.onward("signal", "t", "go", "--data", "1.10").returncode == 0
    assert "Step crash is in doubt" in server.client.wait("t", 40).message
    assert server.onward("resolve", "t", "--outcome", "succeeded", "--result", '"by hand"').returncode == 0

    assert (server.client.wait("t", 40).result, ledger()) == (["a", 1.1, "by hand"], ["b", "bc", "a", "crash"])
    shown = server.onward("show", "t").stdout
    assert all(each in shown for each in ("go#1", '"by hand"', "1.10"))
    assert "StepResolved" in server.onward("history", "t").stdout


@pytest.mark.slow
def test_what_ignores_a_timeout_or_an_unwinding_is_ended_with_its_worker(sqlite_server, start_agent, tmp_path, ledger):
    (tmp_path / "jobs.py").write_text(JOBS)
    start_agent(sqlite_server, "jobs:agent")

    task = sqlite_server.client.wait(sqlite_server.client.submit("hangs").id, 40)

    assert (task.status, task.steps[0].error.type) == ("in_doubt", "attempt_timeout")
    assert not psutil.pid_exists(int(ledger()[0]))
    assert "Catch Exception, not" in sqlite_server.client.wait(sqlite_server.client.submit("swallows").id, 40).message


def test_a_script_replays_the_output_and_status_of_its_steps(run_script, ledger, tmp_path):
    task = run_script("""
        onward step a -- sh -c 'echo a >> ledger; printf "caf\\351 $ONWARD_TASK_KEY"' sh "$ONWARD_RESULT_FILE" >> out
        onward step b -- sh -c 'echo b >> ledger; exit 3'; echo " $?" >> out
        [ -e crashed ] || { touch crashed; kill -9 $$; }
    """)

    assert (task.status, len(task.attempts), ledger()) == ("succeeded", 2, ["a", "b"])
    assert (tmp_path / "out").read_bytes() == f"caf\xe9 {task.steps[0].key} 3\n".encode("latin-1") * 2


def test_a_scripts_idempotent_step_notices_another_command_unless_told_not_to(run_script, tmp_path):
    task = run_script("""
        [ -e crashed ] && word=new || word=old
        onward step plain --no-check-arguments -- true; echo $? >> out
        onward step free --idempotent --no-check-arguments -- echo $word >> out
        onward step checked --idempotent -- echo $word >> out
        [ -e crashed ] || { touch crashed; kill -9 $$; }
    """)

    assert (task.status, [each.status for each in task.steps]) == ("in_doubt", ["succeeded", "in_doubt"])
    assert (tmp_path / "out").read_text().split() == ["2", "old", "old", "2", "old"]


@pytest.mark.parametrize("victim", ["$$", "$PPID"])
def test_a_script_cannot_act_on_a_step_whose_outcome_is_unknown(run_script, ledger, victim):
    task = run_script(f"""
        onward step charge -- sh -c 'echo charge >> ledger; kill -9 {victim}' ||
            onward step refund --idempotent -- sh -c 'echo refund >> ledger'
        exit 0
    """)

    assert (task.status, ledger()) == ("in_doubt", ["charge"])


def test_a_steps_result_file_is_its_own_and_a_failures_output_is_not_stored(run_script, tmp_path):
    task = run_script("""
        onward step a -- sh -c 'echo "{\\"result\\": 42}" > "$ONWARD_RESULT_FILE"' > out
        onward step b -- sh -c 'echo "$ONWARD_TOKEN"; exit 1'
        onward step c -- sh -c 'echo "{\\"error\\": {\\"http_status\\": 504}}" > "$ONWARD_RESULT_FILE"; exit 1'
    """)

    assert [each.status for each in task.steps] == ["succeeded", "failed", "in_doubt"]
    assert ((tmp_path / "out").read_text(), task.result, task.steps[1].result) == ("42", None, {"status": 1})


def test_a_scripts_steps_store_no_secret(sqlite_server, start_agent, tmp_path, ledger):
    (tmp_path / "job.sh").write_text(f"""
        step() {{ {shlex.join(ONWARD)} step "$@"; }}
        step a -- sh -c 'echo "{{\\"error\\": {{\\"message\\": \\"$API_KEY\\"}}}}" > "$ONWARD_RESULT_FILE"'
        step b --idempotent -- printenv ONWARD_TOKEN; echo $? >> out
        step c -- sh -c 'echo c >> ledger; echo "id 7 by $LICENCE"' >> out
    """)
    start_agent(sqlite_server, "--workflow", "job=sh job.sh", "--secret", "LICENCE", API_KEY="sk-123", LICENCE="lic-45")
    client = sqlite_server.client

    assert client.wait(client.submit("job", id="t").id, 60).status == "in_doubt"
    client.resolve("t", "succeeded")
    task = client.wait("t", 60)

    assert (task.status, task.steps[0].error.message, ledger()) == ("succeeded", "[hidden]", ["c"])
    assert (tmp_path / "out").read_text() == "1\n1\nid 7 by [hidden]\n"
    assert not any(each in repr(client.history("t").items) for each in ("sk-123", "lic-45", "onw_"))


def test_a_scripts_long_backoff_suspends_it(sqlite_server, start_agent, tmp_path):
    start_agent(sqlite_server, "--workflow", f"job={shlex.join(ONWARD)} step busy -- sh -c 'exit 75'")
    sqlite_server.client.submit("job", id="t")

    assert until(lambda: (task := sqlite_server.client.get("t")).reason == "sleeping" and task).steps[0].tries == 1


def test_a_script_that_uses_a_name_twice_fails(run_script):
    task = run_script("for n in 1 2; do onward step same --idempotent -- true; done; exit 0")

    assert task.status == "failed" and "The name same is used twice" in task.message


def test_step_says_where_it_works(sqlite_server):
    outside = sqlite_server.onward("step", "a", "--", "true")

    assert outside.returncode == 2 and "--workflow KIND=COMMAND" in outside.stderr

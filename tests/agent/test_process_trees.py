import os

import psutil

from onward.agent import Script
from support.waiting import until


def test_a_timeout_ends_every_process(run_script, family):
    task = run_script(family.START + """echo '{"result": 1}' > "$ONWARD_RESULT_FILE"; wait""", timeout=1.5)

    error = task.attempts[0].error
    assert (task.status, task.result) == ("in_doubt", 1)
    assert (error.type, error.kind, error.effects) == ("attempt_timeout", "transient", "unknown")
    assert family.alive() == []


def test_cancelling_asks_first_and_then_ends_every_process(
    start_server, start_worker, family, log_of, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    server = start_server(lease=1)
    command = 'trap "echo tidied up; exit" TERM' + family.START + "wait"
    start_worker(server, {"job": Script(command, kill_after=0.5)})
    server.client.submit("job", id="t")
    family.until_born()

    server.client.cancel("t")

    until(lambda: "ReportRefused" in server.types("t"))
    assert family.alive() == []
    assert log_of(server, "t").endswith("tidied up\n")


def test_what_a_script_leaves_behind_neither_hangs_it_nor_survives(run_script, family):
    assert run_script(family.START).status == "succeeded"
    assert family.alive() == []


def test_no_process_outlives_a_killed_agent(sqlite_server, start_agent, family, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    agent = start_agent(sqlite_server, "--run", f"job={family.START}wait", TMPDIR=str(scratch))
    sqlite_server.client.submit("job")
    family.until_born()
    assert len(family.alive()) == family.SIZE

    agent.kill()

    until(lambda: not family.alive() and not os.listdir(scratch))


def test_a_script_does_not_outlive_its_supervisor(start_script, sqlite_server, log_of):
    start_script("sleep 0.05; echo $$; exec sleep 120")
    script = psutil.Process(int(until(lambda: log_of(sqlite_server, "t"))))

    script.parent().kill()

    assert "signal 9" in sqlite_server.client.wait("t", 30).attempts[0].error.message
    until(lambda: not script.is_running() or script.status() == psutil.STATUS_ZOMBIE)

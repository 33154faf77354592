import json
import os
import subprocess
import sys
import tempfile

import pytest

from onward.agent.scratch import remove_abandoned, scratch_folder
from onward.agent.scripts.startable import unsafe_for_cmd
from onward.client import RawJson
from onward.protocol.limits import MIB
from support.waiting import until

RETURN_STDIN = """(printf '{"result":'; cat; printf '}') > "$ONWARD_RESULT_FILE" """


def test_the_payload_goes_in_and_the_result_comes_out_exactly(run_script):
    payload = RawJson('{"n": 1e400,  "d": 0.10000000000000000000001, "s": "小虾\\u0000"}')
    task = run_script(RETURN_STDIN, payload)
    assert (task.status, task.result_json) == ("succeeded", payload)


def test_a_script_need_not_read_its_payload(run_script):
    assert run_script("true", "x" * (MIB - 2)).status == "succeeded"


def test_a_script_gets_its_ids_and_no_secret(run_script, python, monkeypatch, tmp_path):
    for name in ("ONWARD_TOKEN", "ONWARD_ADMIN_TOKEN", "ONWARD_DATABASE", "ONWARD_RELAY"):
        monkeypatch.setenv(name, "hush-hush")
    task_id = "$(touch injected); `touch injected` '任务\""
    command = python("""
        context = json.load(open(os.environ["ONWARD_CONTEXT_FILE"]))
        json.dump([dict(os.environ), context], open("seen", "w"))
    """)

    task = run_script(command, id=task_id)

    variables, context = json.loads((tmp_path / "seen").read_text())
    assert variables["ONWARD_TASK_ID"] == variables["ONWARD_TASK_KEY"] == context["id"] == task_id
    assert variables["ONWARD_ATTEMPT_ID"] == task.attempts[0].attempt_id
    assert context["attempt"] == 1
    assert "hush-hush" not in variables.values()
    assert not (tmp_path / "injected").exists()
    assert not os.path.exists(os.path.dirname(variables["ONWARD_RESULT_FILE"]))


@pytest.mark.parametrize(
    ("command", "status", "kind", "effects", "message"),
    [
        ("exit 75", "retrying", "transient", "none", "try later"),
        ("seq 1 500; echo oops >&2; exit 3", "failed", "unknown", "unknown", "status 3.\n492\n493\n"),
        ("true && no-such-program", "failed", "unknown", "unknown", "no-such-program"),
        ("exit 128", "failed", "unknown", "unknown", "status 128."),
        ("exit 255", "failed", "unknown", "unknown", "status 255."),
    ],
)
def test_the_exit_status_decides(run_script, command, status, kind, effects, message):
    task = run_script(command)
    error = task.attempts[0].error
    assert (task.status, error.type, error.kind, error.effects) == (status, "exit_status", kind, effects)
    assert message in error.message


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("kill -9 $$", "ended by signal 9"),
        ("kill 0", "ended by signal 15"),
        ("sh -c 'kill -9 $$'; exit $?", "status 137, as a shell does"),
        ("""echo '{"error": {"effects": "none"}}' > "$ONWARD_RESULT_FILE"; kill -9 $$""", "signal 9"),
        ("""echo '{"resu' > "$ONWARD_RESULT_FILE"; kill -9 $$""", "signal 9"),
    ],
)
def test_a_script_that_a_signal_ends_may_have_had_its_effect(run_script, command, message):
    task = run_script(command)
    error = task.attempts[0].error
    assert (task.status, error.type, error.effects) == ("in_doubt", "killed", "unknown")
    assert message in error.message


def test_the_result_file_overrides_the_exit_status(run_script):
    task = run_script("""echo '{"outcome": "succeeded", "result": 5}' > "$ONWARD_RESULT_FILE"; exit 1""")
    assert (task.status, task.result) == ("succeeded", 5)


@pytest.mark.parametrize("status", [0, 75])
def test_a_broken_result_file_is_neither_a_success_nor_a_retry(run_script, status):
    task = run_script(f"""echo '{{"result": ' > "$ONWARD_RESULT_FILE"; exit {status}""", idempotent=True)
    error = task.attempts[0].error
    assert (task.status, error.type) == ("failed", "bad_result_file")
    assert f"status {status}, but its ONWARD_RESULT_FILE cannot be used: it is not valid" in error.message


def test_a_script_that_cannot_be_started_is_tried_later(run_script, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    task = run_script("true")
    assert (task.status, task.attempts[0].error.type) == ("retrying", "not_started")


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ("./missing --flag > out 2>&1", "./missing does not exist"),
        ("MODE=fast exec no-such-program && touch out", "no program named no-such-program"),
        ("./plain", "./plain is not an executable file"),
        ("./from-windows", "'/bin/sh\\r', the interpreter of ./from-windows, does not exist"),
        ("./by-env", "'no-such-python', the interpreter of ./by-env, is not on"),
    ],
)
def test_a_program_that_is_not_there_is_not_started(run_script, tmp_path, command, problem):
    (tmp_path / "plain").write_text("true")
    for name, text in (("from-windows", b"#!/bin/sh\r\ntrue\r\n"), ("by-env", b"#!/usr/bin/env no-such-python\n")):
        (tmp_path / name).write_bytes(text)
        (tmp_path / name).chmod(0o755)
    task = run_script(command, retry={"max_attempts": 1})
    error = task.attempts[0].error
    assert (error.type, error.effects, problem in error.message) == ("not_started", "none", True), error.message
    assert task.status != "failed" and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("touch out && typo", "failed"),
        ("./publish", "failed"),
        ("typo $(touch out)", "failed"),
        ("eval 'touch out && typo'", "failed"),
        ("typo || touch out", "succeeded"),
        ("typo & touch out", "succeeded"),
        ("PATH=.:/bin:/usr/bin publish", "failed"),
    ],
)
def test_exit_127_is_no_proof_that_nothing_ran(run_script, tmp_path, command, status):
    (tmp_path / "publish").write_text('#!/bin/sh\ntouch out\nrm "$0"\ntypo\n')
    (tmp_path / "publish").chmod(0o755)
    assert (run_script(command).status, (tmp_path / "out").exists()) == (status, True)


def test_any_bytes_reach_the_log_in_order(run_script, python, sqlite_server, log_of):
    run_script(
        python(r"for fd, data in enumerate([b'a\0\xe5', b'\xb0\x8f\xff', b'z\xe5']): os.write(1 + fd % 2, data)")
    )
    assert log_of(sqlite_server, "t") == r"a\x00小\xffz\xe5"


def test_another_encoding_garbles_neither_output_nor_payload(run_script, python, sqlite_server, log_of):
    command = python(r"""
        print(json.load(sys.stdin))
        os.write(1, "完成".encode("gbk"))
    """)
    run_script(command, "小虾🦐", encoding="gbk")
    assert log_of(sqlite_server, "t") == "小虾\\U0001f990\n完成"


def test_a_long_log_is_cut_and_the_script_runs_on(run_script, python, sqlite_server, log_of):
    task = run_script(python("print('虾' * 5_000_000); sys.exit('the end')"))

    kept, _, mark = log_of(sqlite_server, "t").partition("\n")
    assert (set(kept), len(kept)) == ({"虾"}, 10 * MIB // 3)
    assert "10 MiB" in mark
    assert task.attempts[0].error.message.endswith("the end")


def test_output_and_progress_arrive_while_it_runs(start_script, python, sqlite_server, log_of, tmp_path):
    client = sqlite_server.client
    start_script(
        python("""
            def progress(text):
                with open(os.environ["ONWARD_PROGRESS_FILE"], "w", encoding="utf-16") as file:
                    file.write(text)

            def wait_for(name):
                while not os.path.exists(name):
                    time.sleep(0.01)

            print("working")
            progress('{"done": 1}')
            wait_for("go")
            progress('{"done": 2.50}')
        """)
    )
    until(lambda: log_of(sqlite_server, "t") == "working\n")
    until(lambda: client.get("t").progress == {"done": 1})

    (tmp_path / "go").touch()

    assert client.wait("t", 30).progress_json.text == '{"done": 2.50}'


@pytest.mark.parametrize(
    ("write", "problem"), [("echo '{\"done\":'", "not valid JSON"), ("printf '\"%20000s\"'", "over the limit")]
)
def test_unusable_progress_is_noted_and_fails_nothing(run_script, sqlite_server, log_of, write, problem):
    task = run_script(f'{write} > "$ONWARD_PROGRESS_FILE"')
    assert (task.status, task.progress) == ("succeeded", None)
    assert problem in log_of(sqlite_server, "t")


def test_a_pipeline_ends_as_it_does_at_a_terminal(run_script, sqlite_server, log_of):
    run_script("yes | head -n 1")
    assert log_of(sqlite_server, "t") == "y\n"


@pytest.mark.parametrize("syntax", '&|<>^"%!()\n')
def test_an_id_that_cmd_could_run_is_unsafe(syntax):
    assert unsafe_for_cmd("a", f"a{syntax}b") and not unsafe_for_cmd("订单 7@2027:a~b~k1f", "a.b-c_d#1")


def test_only_the_folders_of_a_killed_agent_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    source = "import os; from onward.agent.scratch import *; kept = scratch_folder('attempt'); os._exit(0)"
    subprocess.run([sys.executable, "-c", source], env=os.environ | {"TMPDIR": str(tmp_path)}, check=True)
    (tmp_path / "onward-notes").mkdir()
    with scratch_folder("workers") as own:
        assert len(os.listdir(tmp_path)) == 3
        remove_abandoned()
        assert set(os.listdir(tmp_path)) == {os.path.basename(own), "onward-notes"}

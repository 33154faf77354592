import json
import re
import shlex
import stat
import subprocess
import sys

import pytest

from support.postgres import free_port
from support.servers import ONWARD, clean_environment


def test_serve_agent_and_submit_need_no_configuration(tmp_path, cleanup):
    options = {"env": clean_environment(XDG_CONFIG_HOME=str(tmp_path), HOME=str(tmp_path)), "cwd": tmp_path}

    def background(*arguments):
        process = subprocess.Popen([*ONWARD, *arguments], stdout=subprocess.PIPE, text=True, **options)
        cleanup.enter_context(process)
        cleanup.callback(process.terminate)
        return process

    server = background("serve", "--port", "0")
    options["env"]["ONWARD_URL"] = re.search(r"http://\S+", server.stdout.readline())[0]
    background("agent", "--run", "echo=cat", "--run", f"fail={shlex.quote(sys.executable)} -c 'exit(3)'")

    def submit(*arguments):
        return subprocess.run([*ONWARD, "submit", *arguments, "--wait"], capture_output=True, text=True, **options)

    echoed, failed = submit("echo", "--payload", '{"n": 1e400}'), submit("fail")
    assert (echoed.returncode, echoed.stdout) == (0, '{"n": 1e400}\n')
    assert (failed.returncode, "failed" in failed.stderr) == (1, True)
    for private in (next(tmp_path.rglob("admin-token-*")), tmp_path / "onward.db"):
        assert stat.S_IMODE(private.stat().st_mode) == 0o600
    server.terminate()
    assert server.wait() == 0


def test_reading_and_operating(sqlite_server):
    onward = sqlite_server.onward
    assert onward("submit", "job", "--id", "[red]a", "--tag", "b:1", "--timeout", "1h30m").stdout == "[red]a\n"
    item = sqlite_server.start_one()
    sqlite_server.client.send_log(item.id, item.attempt_id, "\x1b[31mred\x1b[0m \x1b]0;title\x07\n")
    assert onward("cancel", "[red]a", "--reason", "\x1b[2Jno").stdout == "[red]a is cancelled.\n"

    assert onward("logs", "[red]a").stdout == "red \\x1b]0;title\\x07\n"
    assert json.loads(onward("show", "[red]a", "--json").stdout)["timeout"] == 5400
    for command in (["list", "--tag", "b:1"], ["show", "[red]a"], ["history", "[red]a"]):
        printed = onward(*command).stdout
        assert "\\x1b[2Jno" in printed and "\x1b" not in printed
        assert "round" not in printed
    refused = onward("resolve", "[red]a", "--outcome", "retry")
    assert (refused.returncode, "Only a task that is in_doubt" in refused.stderr) == (1, True)


def test_tokens(sqlite_server):
    secret = sqlite_server.onward("token", "create", "eyes", "--role", "viewer").stdout.strip()
    assert sqlite_server.onward("list", ONWARD_TOKEN=secret).stdout == "No tasks match.\n"
    sqlite_server.onward("token", "revoke", "eyes")
    assert "revoked" in sqlite_server.onward("list", ONWARD_TOKEN=secret).stderr


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["submit", "job", "--payload", "{name: 1}"], "--payload is not valid JSON"),
        (["submit", "job", "--assignee", ""], "assignee: must not be empty"),
        (["submit", "job", "--timeout", "soon"], "not a duration"),
        (["submit", "job", "--not-before", "2027-01-01 09:00"], "has no offset"),
        (["show", "never"], "never submitted"),
        (["lisst"], "lisst"),
        (["list", "--url", "http://127.0.0.1:{port}"], "onward serve"),
        (["serve", "--port", "0", "--database", "sqlite:////no/such/folder/x.db"], "Cannot open"),
    ],
)
def test_bad_use_is_one_line_and_exit_2(sqlite_server, arguments, expected):
    done = sqlite_server.onward(*(each.replace("{port}", str(free_port())) for each in arguments))
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    assert expected in done.stderr


@pytest.mark.slow
def test_the_demo_plays_to_its_end():
    done = subprocess.run([*ONWARD, "demo"], env=clean_environment(), capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "One task, run once" in done.stdout

"""No token, sign-in code or database password reaches a log, an error or a script."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import psycopg
import pytest

from onward.cli.main import main
from onward.engine.commands.access import new_secret
from support.postgres import throwaway_cluster
from support.servers import ONWARD, clean_environment
from support.waiting import until

SECRET = "hunter2"
URL = f"postgresql://ann:{SECRET}@127.0.0.1:1/db"
TOKEN = new_secret()


@pytest.mark.parametrize(
    "arguments",
    [
        ["serve", URL],
        ["serve", f"host=127.0.0.1 password={SECRET}"],
        ["serve", "--port", URL],
        ["serve", "--lease", URL],
        ["serve", f"--databse={URL}"],
        ["serve", "--help"],
        ["list", "--help"],
        [URL],
        ["list", TOKEN],
        ["list", "--queue", "--token", SECRET],
        ["list", f"--tokn={SECRET}"],
        ["list", "--url", f"http://ann:{SECRET}@127.0.0.1:1"],
        ["list", "--url", URL],
        ["list", "--token", f"{SECRET}\n\x01"],
        ["verify"],
        ["verify", "--database", f"ann:{SECRET}@127.0.0.1:1/db"],
        ["verify", "--database", f"postgresql:/ann:{SECRET}@127.0.0.1:1/db"],
        ["verify", "--database", f"postgresql+psycopg://ann:{SECRET}@127.0.0.1:1/db"],
        ["verify", "--database", f"host=127.0.0.1 port=1 password=my {SECRET}"],
        ["verify", "--database", f"Host=127.0.0.1;Password={SECRET}"],
        ["verify", "--database", f"postgresql://127.0.0.1:1/db?password={SECRET}&sslmode=nope"],
    ],
    ids=lambda arguments: " ".join(arguments).replace(TOKEN, "TOKEN"),
)
def test_a_mistake_on_the_command_line_repeats_no_secret(arguments, monkeypatch, capsys):
    for name, value in {"DATABASE": URL, "TOKEN": SECRET, "ADMIN_TOKEN": SECRET, "URL": "http://127.0.0.1:1"}.items():
        monkeypatch.setenv(f"ONWARD_{name}", value)
    monkeypatch.setattr(sys, "argv", ["onward", *arguments])
    with pytest.raises(SystemExit) as ended:
        main()
    said = "".join(capsys.readouterr())
    assert ended.value.code == (0 if "--help" in arguments else 2)
    assert said and SECRET not in said and TOKEN not in said


@pytest.mark.slow
def test_a_server_logs_an_outage_once_and_no_secret_ever(cleanup, start_process):
    cluster = cleanup.enter_context(throwaway_cluster())
    with psycopg.connect(cluster.url, autocommit=True) as raw:
        raw.execute(f"ALTER ROLE onward PASSWORD '{SECRET}'")
        (cluster.folder / "data/pg_hba.conf").write_text("host all all 127.0.0.1/32 scram-sha-256\n")
        raw.execute("SELECT pg_reload_conf()")
    server = start_process(cluster.url.replace("onward@", f"onward:{SECRET}@"), options=["--log-format", "json"])
    wrong = cluster.url.replace("onward@", f"onward:not-{SECRET}@")
    refused = subprocess.run(
        [*ONWARD, "serve", "--port", "0"], env=clean_environment(ONWARD_DATABASE=wrong), capture_output=True, text=True
    )
    assert (refused.returncode, "password authentication failed" in refused.stderr) == (2, True)
    token, link = server.client.create_token("ann", "viewer").token, server.client.sign_in_link().path
    replies = [
        server.http.get(link),
        server.http.get(link),
        server.http.post("/console/sign-in", data={"token": TOKEN}),
    ]

    cluster.stop()
    with ThreadPoolExecutor(6) as pool:
        calls = [
            pool.submit(server.http.get, "/healthz"),
            pool.submit(server.http.get, link),
            pool.submit(server.http.get, "/v1/tasks", headers={"Authorization": f"Bearer {token}"}),
            *(pool.submit(server.http.post, "/v1/tasks", json={"kind": "job"}) for _ in range(3)),
        ]
    assert [each.result().status_code for each in calls] == [503] * 6
    cluster.start()
    until(lambda: server.is_healthy() and "The database is back" in server.log.read_text())

    log = server.log.read_text()
    assert [json.loads(line)["level"] for line in log.splitlines()] == ["info", "error", "info"], log
    replies += [each.result() for each in calls]
    said = "".join([log, refused.stdout, refused.stderr, *(each.text for each in replies)])
    assert [each for each in (SECRET, TOKEN, token, server.token, httpx.URL(link).params["code"]) if each in said] == []


def test_a_banner_that_goes_to_a_file_has_no_credential(start_process):
    server = start_process()
    log = until(lambda: "console" in (text := server.log.read_text()) and text)
    assert "code=" not in log and server.token not in log


def test_an_agent_shows_its_token_to_no_script_and_no_journal(sqlite_server, tmp_path, cleanup):
    client, journal = sqlite_server.client, tmp_path / "journal"
    token = client.create_token("worker", "agent").token
    client.submit("job", id="a")
    secrets = {"ONWARD_TOKEN": token, "ONWARD_ADMIN_TOKEN": sqlite_server.token, "ONWARD_DATABASE": URL}
    shows_all = (
        f'job="{sys.executable}" -c "import os; print(os.environ, open(os.environ[\'ONWARD_CONTEXT_FILE\']).read())"'
    )
    with journal.open("w") as file:
        command = [*ONWARD, "agent", "--run", shows_all]
        agent = subprocess.Popen(command, env=sqlite_server.environment | secrets, stdout=file, stderr=file)
    cleanup.enter_context(agent)
    cleanup.callback(agent.kill)
    assert client.wait("a", 30).status == "succeeded"
    client.revoke_token("worker")
    client.submit("job", id="b")  # Ends the claim that is waiting.
    assert agent.wait(60) == 2
    said = (
        journal.read_text()
        + sqlite_server.http.get("/v1/tasks/a/logs").text
        + sqlite_server.http.get("/v1/events").text
    )
    assert "ONWARD_TASK_ID" in said and "revoked" in said
    assert [each for each in (token, sqlite_server.token, SECRET) if each in said] == []

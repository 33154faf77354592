"""Through real servers and the real commands."""

import io
import json
import os
import signal
import subprocess

import pytest

from onward.client import Client, Refused
from support.object_store import MINIO, minio
from support.servers import ONWARD
from support.sql import sql
from support.waiting import until, until_status

LARGE = os.urandom(5 * 1024 * 1024)


def run(server, name, file=b"file", **fields):
    server.client.submit("job", f"secret of {name}", id=name, **fields)
    item = server.start_one()
    server.client.send_log(name, item.attempt_id, f"output of {name}")
    server.client.upload_artifact(name, item.attempt_id, "a.bin", io.BytesIO(file))
    server.client.finish(name, item.attempt_id, result=7)


def until_archived(server, name):
    until(lambda: sql(server.database_url, f"SELECT 1 FROM onward_archived_tasks WHERE id = '{name}'"))


def direct(server, *arguments, **environment):
    return server.onward(*arguments, "--database", server.database_url, **environment)


def test_a_server_archives_by_itself_and_every_read_goes_through_the_archive(start_server, database_url, tmp_path):
    server = start_server(database_url, lease=3, archive=str(tmp_path / "archive"))
    run(server, "a", LARGE)
    paths = [f"/v1/tasks/a{each}" for each in ("/history", "/logs", "/why", "/artifacts", "/artifacts/1/a.bin")]
    paths += ["/v1/tasks/a?version=2", "/v1/audit?task=a"]
    before, task = [server.http.get(each).content for each in paths], server.client.get("a")
    assert server.onward("queue", "set", "default", "--retain", "1s").returncode == 0
    until_archived(server, "a")
    until(lambda: not sql(database_url, "SELECT 1 FROM onward_artifact_chunks"))

    assert [server.http.get(each).content == seen for each, seen in zip(paths, before, strict=True)] == [True] * 7
    assert server.client.get("a").model_dump() == task.model_dump() | {"archived": True}
    assert server.client.submit("job", "secret of a", id="a").result == 7
    batch = server.client.submit_many({"kind": "job", "id": "a", "payload": each} for each in ("secret of a", 1))
    assert [each.status for each in batch] == [200, 409] and list(server.client.tasks()) == []
    assert server.client.standings(["a"]).items[0].status == "succeeded"
    assert "output of a" in server.onward("logs", "a").stdout and "archived" in server.onward("show", "a").stdout
    assert "did not cover the archive" in server.onward("audit").stderr
    assert "4 events are archived" in server.onward("doctor").stdout
    server.http.get(server.client.sign_in_link().path)
    assert "secret of a" in server.http.get("/console/find?q=a", follow_redirects=True).text
    assert server.http.get("/console/task/log.txt?id=a").text == "output of a"

    assert direct(server, "purge", "a", "--yes").returncode == 0
    assert server.client.get("a").purged and server.http.get(paths[4]).status_code == 404


def test_an_archive_that_is_out_of_reach_stops_no_task_and_raises_an_alert(start_server, tmp_path):
    server = start_server(lease=1, retain=0.2, archive=str(folder := tmp_path / "archive"))
    run(server, "a"), until_archived(server, "a")
    away = folder.rename(tmp_path / "away")
    run(server, "b")
    [alert] = until(lambda: [each for each in server.client.alerts().items if each.reason == "archive_behind"])
    assert str(folder) in alert.message and "FAIL Archiving keeps up" in server.onward("doctor").stdout
    shown = server.onward("show", "a")
    assert (
        shown.returncode == 1
        and f"ended as succeeded, and is archived, but cannot be read now. {folder}" in shown.stderr
    )
    task = {"id": "a", "kind": "job", "payload": "secret of a"}
    repeat = server.http.post("/v1/tasks", json=task)
    assert repeat.status_code == 503 and "exists, and ended as succeeded" in repeat.json()["detail"]
    assert [each.status for each in server.client.submit_many([task])] == [200]
    away.rename(folder)
    until_archived(server, "b"), until(lambda: not server.client.alerts().items)


HANDLERS = """
import pathlib, time
from onward.agent import Agent
agent = Agent()

@agent.task("slow")
def slow():
    while not pathlib.Path("go").exists():
        time.sleep(0.01)

@agent.workflow("parent")
def parent(ctx):
    ctx.spawn("child", "slow", id="old")
"""


def test_an_agent_goes_on_after_a_late_report_or_a_spawn_meets_an_archived_task(start_server, tmp_path, cleanup):
    server = start_server(lease=60, archive=str(tmp_path / "archive"))
    (tmp_path / "jobs.py").write_text(HANDLERS)
    agent = subprocess.Popen([*ONWARD, "agent", "jobs:agent"], env=server.environment, cwd=tmp_path)
    cleanup.callback(lambda: (agent.kill(), agent.wait()))
    client = server.client
    client.submit("slow", id="old"), until_status(client, "old", "running")
    client.cancel("old"), sql(server.database_url, "DELETE FROM onward_leases")
    direct(server, "archive", "--before", "0s", "--archive", tmp_path / "archive", "--yes")
    (tmp_path / "go").touch()
    client.submit("parent", id="p"), client.submit("slow", id="next")
    until_status(client, "next", "succeeded"), until_status(client, "p", "failed")
    assert "is archived" in client.get("p").attempts[-1].error.message
    assert [each.code for each in client.act("hold", ["old", "p"]).results] == ["archived", "wrong_state"]


def test_a_queue_with_retain_and_a_server_with_no_archive_delete_nothing(start_server):
    server = start_server(lease=1)
    server.client.set_queue("default", retain=0.1), run(server, "a")
    until(lambda: any("start the server with --archive" in each.message for each in server.client.alerts().items))
    assert not server.client.get("a").archived


@pytest.mark.parametrize("scope", [{}, {"queues": ["default"]}])
def test_a_reader_of_the_feed_is_told_of_a_gap(sqlite_server, tmp_path, cleanup, scope):
    server = sqlite_server
    reader = cleanup.enter_context(Client(server.url, server.client.create_token("r", "viewer", **scope).token))
    server.client.submit("job", id="first", labels=["gpu"]), run(server, "a"), server.client.submit("job", id="last")
    direct(server, "archive", "--before", "0s", "--archive", tmp_path / "archive", "--yes")
    page = reader.events()
    assert ([each.position for each in page.items], page.next_cursor) == ([1], "1")
    for after in (1, 4):
        with pytest.raises(Refused) as refused:
            reader.events(after=after)
        assert (refused.value.status, refused.value.problem.resume_after) == (410, 5)
    assert reader.events(after=5).items[0].stream == "task/last"
    assert [each.position for each in reader.events(skip_archived=True).items][:2] == [1, 6]
    headers = reader.connection.authorization() | {"Accept": "text/event-stream"}
    assert [line for line in server.http.get("/v1/events", headers=headers).text.split("\n") if "id:" in line[:3]] == [
        "id: 1"
    ]
    assert server.http.get("/v1/events", headers=headers | {"Last-Event-ID": "1"}).status_code == 410


def test_a_scope_holds_for_archived_tasks(sqlite_server, tmp_path):
    server = sqlite_server
    run(server, "acme:ours", group="acme", priority=5), run(server, "acme:theirs", group="rival")
    direct(server, "archive", "--before", "0s", "--archive", folder := tmp_path / "archive", "--yes")
    headers = {"Authorization": f"Bearer {server.client.create_token('t', 'operator', group='acme').token}"}

    def answers(name):
        reads = [f"/v1/tasks/{name}{each}" for each in ("", "/history", "/logs", "/why", "/diff", "/artifacts/1/a.bin")]
        writes = [(f"/v1/tasks/{name}/cancel", {}), ("/v1/tasks", {"kind": "job", "after": [name]})]
        replies = [server.http.get(each, headers=headers) for each in (*reads, f"/v1/audit?task={name}")]
        replies += [server.http.post(path, json=body, headers=headers) for path, body in writes]
        replies.append(server.http.post("/v1/tasks:standings", json={"ids": [name]}, headers=headers))
        return [(each.status_code, each.text.replace(name, "")) for each in replies]

    assert answers("acme:theirs") == answers("acme:unborn")
    repeat = server.http.post("/v1/tasks", json={"kind": "job", "id": "acme:theirs"}, headers=headers)
    assert repeat.status_code == 409 and "archived" not in repeat.text
    away = folder.rename(tmp_path / "away")
    assert (found := answers("acme:ours")[0])[0] == 410 and str(folder) not in found[1]
    away.rename(folder)
    assert [status for status, _ in answers("acme:ours")] == [200, 200, 200, 200, 409, 200, 200, 409, 201, 200]


def test_the_commands_ask_first_and_refuse_what_is_unsafe(sqlite_server, tmp_path):
    server, folder = sqlite_server, tmp_path / "archive"
    server.client.set_queue("kept", retain=3600), run(server, "a"), run(server, "b", queue="kept")
    point = direct(server, "checkpoint").stdout
    for arguments, words in (
        (("serve", "--retain", "1d"), "--archive"),
        (("archive", "--before", "0s", "--yes"), "--archive"),
        (("archive", "--before", "0s", "--archive", "s3://key:hunter2@bucket"), "credentials in the environment"),
        (("verify", "--checkpoint", "12"), "POSITION:DIGEST"),
    ):
        refused = direct(server, *arguments)
        assert refused.returncode == 2 and words in refused.stderr and "hunter2" not in refused.stderr
    preview = direct(server, "archive", "--before", "0s", "--archive", "none").stdout
    assert "delete for good up to 1 task" in preview and not server.client.get("a").archived
    done = json.loads(direct(server, "archive", "--before", "0s", "-y", "--json", ONWARD_ARCHIVE=str(folder)).stdout)
    assert (done["tasks"], server.client.get("a").archived, server.client.get("b").archived) == (1, True, False)
    assert "agrees with the checkpoint" in direct(server, "verify", "--checkpoint", point).stdout
    (missing := next(folder.rglob("*.events.*"))).unlink()
    assert (found := direct(server, "verify", "--archive", folder)).returncode == 1 and str(missing) in found.stdout


@pytest.mark.skipif(not MINIO and not os.environ.get("CI"), reason="needs minio")
def test_an_object_store_serves_as_the_archive_and_blocks_nothing_when_it_hangs(start_process, tmp_path, cleanup):
    store, environment = cleanup.enter_context(minio(tmp_path / "minio"))
    environment |= {"ONWARD_ARCHIVE": "s3://archive/onward"}
    server = start_process(options=["--retain", "0.2s"], lease=3, environment=environment)
    run(server, "a", LARGE + LARGE), until_archived(server, "a")
    assert server.http.get("/v1/tasks/a/artifacts/1/a.bin").content == LARGE + LARGE
    direct(server, "export", backup := tmp_path / "backup")

    store.send_signal(signal.SIGSTOP)
    run(server, "b")
    until(lambda: sql(server.database_url, "SELECT 1 FROM onward_marks WHERE name LIKE 'draft/%'"))
    run(server, "c")
    store.send_signal(signal.SIGCONT)
    until_archived(server, "b"), until_archived(server, "c")

    assert direct(server, "purge", "a", "--yes", **environment).returncode == 0
    assert (
        "12 events proven"
        in (proof := direct(server, "verify", "--archive", "s3://archive/onward", **environment)).stdout
    )
    assert proof.returncode == 0 and server.client.get("b").payload == "secret of b"
    assert "is missing" in direct(server, "verify", "--archive", "s3://archive/other", **environment).stdout
    restored = server.onward("restore", backup, "--database", f"sqlite:///{tmp_path}/new.db", "--json", **environment)
    assert sorted(json.loads(restored.stdout)["strays"]["later_tasks"]) == ["b", "c"]

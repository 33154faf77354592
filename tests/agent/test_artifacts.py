import asyncio
import threading
from pathlib import Path

import pytest

from onward.agent import Agent, Script
from onward.client import AsyncClient, Unavailable
from onward.domain.task.artifacts import MAX_FILE_BYTES
from onward.testing import serving
from support.waiting import until, until_status

LEAVE = 'echo kept > "$ONWARD_ARTIFACT_DIR/report"'


def names(server):
    return [each.name for each in server.client.list_artifacts("t").items]


@pytest.mark.parametrize(("end", "status"), [("true", "succeeded"), ("false", "failed"), ("sleep 60", "in_doubt")])
def test_a_scripts_files_are_kept_on_any_outcome(run_script, sqlite_server, tmp_path, end, status):
    task = run_script(f'{LEAVE}; printf %s "$ONWARD_ARTIFACT_DIR" > where; {end}', timeout=1)
    assert (task.status, names(sqlite_server)) == (status, ["report"])
    assert not Path((tmp_path / "where").read_text()).parent.exists()


def test_what_is_skipped_is_named_in_the_log(run_script, python, sqlite_server, log_of, tmp_path):
    (tmp_path / "private").write_text("not an artifact")
    source = f"""
        outside = os.getcwd()
        os.chdir(os.environ["ONWARD_ARTIFACT_DIR"])
        os.mkdir("截图"), os.mkfifo("pipe")
        os.symlink(outside + "/private", "file-link"), os.symlink(outside, "folder-link")
        for name in ("截图/1.png", "back\\\\slash", b"latin-\\xe9"):
            open(name, "w")
        open("huge", "w").truncate({MAX_FILE_BYTES + 1})
    """
    assert (run_script(python(source)).status, names(sqlite_server)) == ("succeeded", ["截图/1.png"])
    lines = log_of(sqlite_server, "t").splitlines()
    expected = ["backslash", "is a link", "is a link", "over the limit", "must be UTF-8", "not a regular file"]
    assert all(why in line for why, line in zip(expected, lines, strict=True)), lines


def test_a_folder_swapped_for_a_link_is_not_followed(run_script, sqlite_server, log_of):
    run_script('rmdir "$ONWARD_ARTIFACT_DIR"; touch private; ln -s "$PWD" "$ONWARD_ARTIFACT_DIR"')
    assert (names(sqlite_server), "is a link" in log_of(sqlite_server, "t")) == ([], True)


def test_a_handlers_files_are_kept_when_it_raises():
    agent = Agent()

    @agent.task("job")
    def job(context):
        (context.artifact_dir / "trace").write_bytes(b"x" * 700_000)
        raise ValueError

    with serving(agent) as onward:
        task = onward.run("job")
        assert (task.status, onward.artifact(task.id, "trace")) == ("failed", b"x" * 700_000)


class Dropping(AsyncClient):
    async def upload_artifact(self, *_):
        raise Unavailable("The connection was reset.")


class Hanging(AsyncClient):
    async def upload_artifact(self, *_):
        await asyncio.Event().wait()


@pytest.mark.parametrize(("client", "why"), [(Dropping, "3 uploads of it failed"), (Hanging, "still being sent")])
def test_a_broken_upload_does_not_cost_the_outcome(start_server, start_worker, log_of, client, why):
    server = start_server(lease=2)
    start_worker(server, {"job": Script(LEAVE)}, client)
    server.client.submit("job", id="t", timeout=1)
    until_status(server.client, "t", "succeeded")
    assert why in log_of(server, "t") and "Reaped" not in server.types("t")


def test_an_upload_outlasts_the_timeout_and_a_stop(start_server, start_worker):
    class Slow(AsyncClient):
        async def upload_artifact(self, *arguments):
            await asyncio.to_thread(reported.wait, 30)
            return await super().upload_artifact(*arguments)

    server, reported = start_server(lease=2), threading.Event()
    thread = start_worker(server, {"job": Script(LEAVE)}, Slow)
    server.client.submit("job", id="t", timeout=1)
    until_status(server.client, "t", "succeeded")
    thread.call(thread.worker.stop)
    until(lambda: thread.worker.stopping)
    reported.set()
    thread.ended.result(30)
    assert names(server) == ["report"] and "Reaped" not in server.types("t")


def test_an_agent_that_must_leave_gives_up_its_uploads_and_reports(sqlite_server, start_worker):
    class Noting(Hanging):
        async def upload_artifact(self, *_):
            began.append(True)
            await super().upload_artifact()

    began = []
    thread = start_worker(sqlite_server, {"job": Script(LEAVE)}, Noting, parting=2)
    sqlite_server.client.submit("job", id="t")
    until(lambda: began)
    thread.call(thread.worker.abort)
    until_status(sqlite_server.client, "t", "succeeded")


def test_files_outlast_an_outage(start_process, start_worker, tmp_path, caplog):
    server = start_process()
    start_worker(
        server, {"job": Script(f"cd '{tmp_path}'; touch began; until [ -e go ]; do sleep 0.02; done; {LEAVE}")}
    )
    server.client.submit("job", id="t")
    until((tmp_path / "began").exists)
    server.kill()
    (tmp_path / "go").touch()
    until(lambda: "Trying again" in caplog.text)
    server.start()
    until_status(server.client, "t", "succeeded")
    assert names(server) == ["report"]

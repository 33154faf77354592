"""A real Django project. Each case runs in its `manage.py shell`."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict

from support.waiting import until

MANAGE = Path(__file__).with_name("project") / "manage.py"
PRELUDE = """
import asyncio, datetime, time
from django.db import connection, transaction
from django.utils import timezone
from onward.client import AsyncClient, Client
from onward.django.framework import TaskResultDoesNotExist
from shop.models import Note
from shop.tasks import *

def until(result, *statuses):
    deadline = time.monotonic() + 60
    while result.refresh() or result.status not in statuses:
        assert time.monotonic() < deadline, result
        time.sleep(0.02)
    return result

def ended(result):
    return until(result, "SUCCESSFUL", "FAILED")
"""


class Project:
    def __init__(self, database_url, server, folder):
        if database_url.startswith("sqlite"):
            database = {"ENGINE": "django.db.backends.sqlite3", "NAME": database_url.removeprefix("sqlite:///")}
        else:
            options = conninfo_to_dict(database_url)
            database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname"), "OPTIONS": options}
        tokens = {role: server.client.create_token(role, role).token for role in ("submitter", "agent")}
        own = {
            "DATABASE": json.dumps(database),
            "SUBMITTER_TOKEN": tokens["submitter"],
            "ONWARD_TOKEN": tokens["agent"],
        }
        self.options = {"env": server.environment | own, "cwd": folder}
        self.manage("migrate", "--run-syncdb")

    def manage(self, *arguments, status=0):
        done = subprocess.run([sys.executable, MANAGE, *arguments], capture_output=True, text=True, **self.options)
        assert done.returncode == status, done.stderr
        return done

    def check(self, source):
        self.manage("shell", "--command", PRELUDE + textwrap.dedent(source))

    def start_agent(self, cleanup):
        cleanup.enter_context(agent := subprocess.Popen([sys.executable, MANAGE, "onward_agent"], **self.options))
        cleanup.callback(agent.kill)


@pytest.fixture
def project(database_url, sqlite_server, tmp_path):
    return Project(database_url, sqlite_server, tmp_path)


def test_tasks_commit_with_atomic_run_and_give_their_results(project, sqlite_server, cleanup):
    project.start_agent(cleanup)
    project.check("""
        with transaction.atomic():
            kept = note.enqueue("a", times=2)
            with transaction.atomic():
                lost = note.enqueue("rolled back")
                transaction.set_rollback(True)
            assert note.get_result(kept.id).status == "READY"
        assert (ended(kept).return_value, kept.args, kept.kwargs, kept.attempts) == ("aa", ["a"], {"times": 2}, 1)
        assert kept.enqueued_at < kept.started_at < kept.finished_at and heard == ["enqueued"] * 2
        for task_id in (lost.id, "a/b", "x" * 300, "\\0"):
            try:
                assert not note.get_result(task_id)
            except TaskResultDoesNotExist:
                pass

        assert ended(asyncio.run(count_notes.aenqueue())).return_value == 1
        [error] = ended(failed := divide.enqueue(0)).errors
        assert error.exception_class_path == "shop.models.Note.DoesNotExist", error
        assert error.traceback.count("Traceback") == 2 and "No such share" in error.traceback, error

        again = ended(flaky.enqueue())
        assert again.return_value == [2, again.id, ["started", "finished", "started"], 1], again
        assert [each.exception_class for each in again.errors] == [ConnectionResetError]

        ended(break_connection.enqueue())
        assert ended(note.enqueue("b")).return_value == "b"
        assert [ended(note_once.enqueue("c")).return_value for _ in range(2)] == ["c", None]
        wrong = Client().submit("shop.tasks.note", {"order": 1}, connection=connection)
        assert "fit shop.tasks.note. payload.order" in ended(note.get_result(wrong.id)).errors[0].traceback
        assert [each.text for each in Note.objects.order_by("id")] == ["aa", "b", "c"]

        note.using(run_after=timezone.now() + datetime.timedelta(days=1), priority=-3, queue_name="mail").enqueue("x")
        Client().submit("plain", id="plain", connection=connection)
        asyncio.run(AsyncClient().submit("plain", id="async", connection=connection))
        until(crash.enqueue(), "RUNNING")
    """)
    client = sqlite_server.client
    [later] = client.tasks(kind="shop.tasks.note", status="pending")
    assert (later.queue, later.priority, client.why(later.id).reasons[0].code) == ("mail", -3, "not_due")
    assert client.count(kind="plain").total == 2
    [doubted] = until(lambda: list(client.tasks(status="in_doubt")))
    client.cancel(later.id)
    project.check(f"""
        assert crash.get_result("{doubted.id}").status == "RUNNING"
        assert "ancelled" in note.get_result("{later.id}").errors[0].traceback
    """)


@pytest.mark.parametrize("dialect", ["sqlite"])
def test_it_enqueues_while_the_server_is_down_and_with_local_times(project, sqlite_server, database_url):
    project.options["env"] |= {"USE_TZ": "no", "ONWARD_URL": sqlite_server.url.replace("127.0.0.1", "127.0.0.2")}
    project.check("""
        result = note.using(run_after=datetime.datetime(2100, 1, 1, 9)).enqueue("a")
        assert (note.get_result(result.id).status, result.enqueued_at.tzinfo) == ("READY", None)
        try:
            assert not note.enqueue(Note())
        except TypeError:
            pass
    """)
    sqlite_server.onward("relay", database_url, "--once")
    assert [task.not_before.isoformat() for task in sqlite_server.client.tasks()] == ["2100-01-01T00:00:00+00:00"]
    assert "TASKS['other']" in project.manage("onward_agent", "--backend", "other", status=1).stderr


def test_no_agent_starts_with_a_read_back_that_forgot_its_return(project):
    project.options["env"]["READ_BACK"] = "shop.tasks.forgets_to_return"
    assert "forgets_to_return never returns evidence" in project.manage("onward_agent", status=1).stderr


def test_it_does_not_need_the_classes_to_be_generic_as_only_the_backports_are():
    source = """
        from onward.django import framework
        framework.Task.__class_getitem__ = framework.TaskResult.__class_getitem__ = None
        for name in ("discovery", "results", "backend", "handlers"):
            importlib.reload(importlib.import_module(f"onward.django.{name}"))
    """
    subprocess.run([sys.executable, "-P", "-c", "import importlib" + textwrap.dedent(source)], check=True)

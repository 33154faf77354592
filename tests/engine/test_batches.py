from onward.domain.errors import TaskExists
from onward.engine.commands.tasks import Submit
from onward.engine.writer.unit_of_work import Command
from onward.store.database import Rejected
from support.sql import sql


def submit(task_id, kind="job"):
    return Submit(task_id, {"kind": kind}, "admin")


class BreaksHalfWay(Command):
    def run(self, batch):
        submit("half-done").run(batch)
        raise RuntimeError("a bug")


class UpsetsTheDatabase(Command):
    def run(self, batch):
        batch.db.run("INSERT INTO onward_head (id) VALUES (2)")


def test_a_refused_or_broken_command_fails_alone(bench):
    commands = [submit("a"), BreaksHalfWay(), submit("a", "other"), submit("b"), UpsetsTheDatabase(), submit("c")]
    results = bench.committer.commit(commands)
    failures = {index: type(each) for index, each in enumerate(results) if isinstance(each, Exception)}
    assert failures == {1: RuntimeError, 2: TaskExists, 4: Rejected}
    logged = sql(bench.url, "SELECT position, stream FROM onward_events ORDER BY position")
    assert logged == [(1, "task/a"), (2, "task/b"), (3, "task/c")]
    assert bench.run(submit("half-done", "other")).is_new


def test_twins_in_one_batch_make_one_task(bench):
    first, second = bench.committer.commit([submit("a"), submit("a")])
    assert (first.is_new, second.is_new, bench.types("a")) == (True, False, ["Submitted"])

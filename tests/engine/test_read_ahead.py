from contextlib import closing
from datetime import timedelta
from random import Random

import pytest

from onward.domain.dispatch.queues import Rate
from onward.domain.task import actions
from onward.engine.commands.tasks import Submit
from onward.engine.dispatch import claims
from onward.engine.writer.committer import Committer
from onward.store.database import Connection, DatabaseUnavailable
from onward.store.times import instant
from support.workbench import Workbench, exchange


def refill(bench, *finished, agent="worker"):
    return bench.committer.commit(exchange(*finished, limit=len(finished), agent=agent))[-1]


@pytest.fixture
def busy(bench):
    """The task that is running, once the writer has read the backlog behind it."""
    bench.committer.run_all([Submit(f"t{n:03}", {"kind": "job"}, "admin") for n in range(300)])
    [task] = refill(bench, bench.start_next())
    return task


def test_a_drain_reads_the_views_once_for_many_tasks(bench, busy, monkeypatch):
    queries, rows = [], Connection.rows
    monkeypatch.setattr(Connection, "rows", lambda db, sql, *given: queries.append(sql) or rows(db, sql, *given))
    for number in range(2, 250):
        [busy] = refill(bench, busy)
        assert busy.id == f"t{number:03}"
    assert len([sql for sql in queries if "onward_head" not in sql]) < 10


def test_another_servers_urgent_task_comes_first(bench, busy):
    Committer.on(bench.database).run(Submit("urgent", {"kind": "job", "priority": 1}, "admin"))
    assert refill(bench, busy)[0].id == "urgent"


def test_a_commit_that_fails_loses_no_task_its_place(bench, busy, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("onward.store.log.write_head", lambda *_: (_ for _ in ()).throw(DatabaseUnavailable("gone")))
        assert isinstance(refill(bench, busy), DatabaseUnavailable)
    assert refill(bench, busy)[0].id == "t002"


def test_the_first_task_that_waits_for_another_is_told(bench, busy):
    bench.submit("next", after=(busy.id,), priority=1)
    assert refill(bench, busy)[0].id == "next"


def history(bench, seed):
    """The order in which two agents get tasks, while all that can change the order happens."""
    random, order, waiting = Random(seed), [], []
    held = {"one": [], "two": []}

    def submit():
        fields = random.choice(
            [
                *[{}] * 12,
                {"priority": random.choice([-1, 1])},
                {"assignee": "one"},
                {"not_before": instant(bench.clock()) + timedelta(seconds=random.uniform(-0.5, 0.2))},
                {"not_before": instant(bench.clock()) + timedelta(seconds=0.05), "priority": 2},
                {"after": tuple(waiting[-1:])},
                {"group": "g"} if seed % 3 == 0 else {},
            ]
        )
        waiting.append(bench.submit(f"t{len(waiting)}", queue=random.choice("aab"), **fields).id)

    def disturb():
        task = bench.task(random.choice(waiting[-40:]))
        if task.status == "pending":
            bench.operate(task.id, actions.release if task.hold else random.choice([actions.hold, actions.cancel]))

    def configure():
        closed = random.random() < 0.3
        limits = {"paused": closed}, {"concurrency": 1 if closed else None}, {"rate": Rate(limit=2, per=0.1)}
        bench.configure("b", **random.choice(limits))

    def work():
        agent = random.choice(list(held))
        tasks = refill(bench, *held[agent], agent=agent) if held[agent] else bench.claim(agent, random.randint(1, 3))
        held[agent] = [each if each.status == "running" else bench.start(each) for each in tasks]
        order.extend((agent, each.id) for each in tasks)

    for _ in range(30):
        submit()
    for step in random.choices([submit, work, disturb, configure], [14, 10, 2, 1], k=300):
        bench.clock.advance(0.004)
        step()
    return order


@pytest.mark.parametrize("seed", range(6))
def test_it_gives_the_tasks_that_a_search_would(new_database, monkeypatch, seed):
    with closing(Workbench(new_database("sqlite"))) as bench:
        read_ahead = history(bench, seed)
    monkeypatch.setattr(claims, "MOST_WANTED", 0)
    with closing(Workbench(new_database("sqlite"))) as bench:
        assert history(bench, seed) == read_ahead
    assert len(read_ahead) > 80

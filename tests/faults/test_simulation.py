"""A failure names its seed, and `ONWARD_SEED=N pytest tests/faults/test_simulation.py` runs that one again."""

import os
import sys
from collections import Counter
from contextlib import contextmanager, suppress

import pytest

from onward.domain import attempts, matching, retrying
from onward.domain.task_events import Decision
from onward.engine import survey
from onward.projections import projecting, tasks
from support import simulation
from support.simulation import World
from support.soak import sized
from support.sql import sql

STEPS = 150
SEEDS = [int(os.environ["ONWARD_SEED"])] if "ONWARD_SEED" in os.environ else range(sized(3, 100))


def test_the_promises_hold_through_storms(new_database, dialect):
    faults, tasks, refills = Counter(), 0, 0
    for seed in SEEDS if dialect == "sqlite" else SEEDS[: sized(1, 20)]:
        world = World(new_database(dialect), seed)
        assert world.run(STEPS) == [], f"seed {seed}"
        faults, tasks, refills = faults + world.faults, tasks + len(world.task_ids), refills + world.refills
    print(f"{dialect}: {tasks} tasks, {refills} refills, {faults.total()} faults: {dict(faults)}")
    assert len(faults) >= 8 and refills


def test_a_seed_gives_the_same_history_again(new_database):
    def history():
        World(url := new_database("sqlite"), 7).run(50)
        return sql(url, "SELECT stream, version, type, at, data FROM onward_events ORDER BY position")

    assert history() == history()


def no_fencing(monkeypatch):
    real = attempts.start
    monkeypatch.setattr(
        attempts, "start", lambda t, a, s: real(t, a, s) if t.attempt(a) and not t.attempt(a).ended_at else []
    )


def reply_before_the_commit(monkeypatch):
    real = simulation.FlakyDatabase.write

    @contextmanager
    def write(self, **options):
        with suppress(simulation.DatabaseUnavailable), real(self, **options) as db:
            yield db

    monkeypatch.setattr(simulation.FlakyDatabase, "write", write)


def rerun_of_unsafe_work(monkeypatch):
    monkeypatch.setattr(retrying, "_doubt", lambda setback: Decision(status="retrying"))


def no_limits(monkeypatch):
    monkeypatch.setattr(matching, "_room", lambda limit, used: sys.maxsize)


def no_alerts(monkeypatch):
    monkeypatch.setattr(survey, "_stuck_findings", lambda outlook, stuck: [])


def a_wrong_view(monkeypatch):
    def task_row(task):
        task_id, version, status, *rest = tasks.task_row(task)
        return (task_id, version, status.replace("failed", "succeeded"), *rest)

    monkeypatch.setattr(projecting, "task_row", task_row)


@pytest.mark.parametrize(
    ("plant", "kind"),
    [
        (no_fencing, "holder"),
        (reply_before_the_commit, "lost"),
        (rerun_of_unsafe_work, "twice"),
        (no_limits, "limit"),
        (no_alerts, "silent"),
        (a_wrong_view, "view"),
    ],
)
def test_the_checker_catches_a_planted_fault(new_database, monkeypatch, plant, kind):
    plant(monkeypatch)
    assert any(each.startswith(kind) for seed in range(10) for each in World(new_database("sqlite"), seed).run(80))

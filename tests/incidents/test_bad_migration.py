"""A migration damages the views while agents work."""

import json
import threading
from collections import Counter
from contextlib import suppress

from onward.client import Client, Unavailable
from onward.engine.maintenance import rebuild
from onward.projections.verify import verify
from support.sql import DatabaseError, sql
from support.waiting import until

DAMAGE = [
    "UPDATE onward_tasks SET queue = NULL, lane = NULL",
    "UPDATE onward_tasks SET status = 'pending', due_at = 0, lane = (SELECT max(id) FROM onward_lanes)",
    "DELETE FROM onward_tasks",
    "INSERT INTO onward_tasks (id, status, queue, kind) VALUES ('invented', 'pending', 'default', 'job')",
]


def damage(server, statement):
    def done():
        with suppress(*DatabaseError):  # A bulk update can lose a deadlock to the server.
            return sql(server.database_url, statement) is not None

    until(done)


def test_each_damage_is_found_and_cured_while_agents_work(start_server, database_url, cleanup):
    server = start_server(database_url, scrub=False)
    database, runs, submitted, stop = server.engine.database, Counter(), [], threading.Event()

    def work(name):
        with Client(server.url, server.token) as client:
            while not stop.is_set():
                with suppress(Unavailable):
                    for item in client.claim(name, wait=0.1).items:
                        client.start(item.id, item.attempt_id)
                        runs.update([item.id])
                        client.finish(item.id, item.attempt_id)

    def submit_some():
        submitted.extend(each.id for each in server.client.submit_many({"kind": "job"} for _ in range(15)))

    def is_sound():
        with database.read() as db:
            return verify(db, lambda _: None).ok

    for agent in (threading.Thread(target=work, args=(name,)) for name in "ab"):
        agent.start()
        cleanup.callback(agent.join)
    cleanup.callback(stop.set)
    submit_some()
    until(lambda: len(runs) == 15)
    for statement in DAMAGE:
        submit_some()
        damage(server, statement)
        assert not is_sound(), statement
        rebuild.rebuild(database)
        assert is_sound(), statement

    damage(server, "DROP TABLE onward_tasks")
    submit_some()
    until(lambda: len(runs) == len(submitted), what="the server to rebuild by itself")
    assert runs == Counter(submitted) and is_sound()


def test_the_scrubber_is_on_by_default(start_server, database_url):
    server = start_server(database_url, lease=0.5)
    server.client.submit("job", id="hidden")
    damage(server, "DELETE FROM onward_tasks")
    server.run_one("hidden")
    until(lambda: [each.type for each in server.client.alerts().items] == ["projection_repaired"])


def test_the_runbook_from_the_command_line(start_server, new_database, tmp_path):
    server = start_server(scrub=False)
    server.client.submit("job", {"card": "SECRET"}, id="a"), server.run_one(), server.client.submit("job", id="b")

    def onward(*arguments, exits=0, database=server.database_url):
        done = server.onward(*arguments, "--database", database)
        assert done.returncode == exits, done.stdout + done.stderr
        return done.stdout + done.stderr

    damage(server, "UPDATE onward_tasks SET kind = NULL")
    assert "would change 2 rows" in onward("rebuild", "--dry-run")
    assert json.loads(onward("verify", "--json", exits=1))["difference_counts"] == {"wrong": 2}
    onward("rebuild")
    assert "Nothing was changed" in onward("purge", "a")
    onward("purge", "a", "--yes")
    onward("export", tmp_path / "backup.jsonl")
    assert "SECRET" not in (tmp_path / "backup.jsonl").read_text()
    assert "left alone" in onward("export", server.database_url.removeprefix("sqlite:///"), exits=2)
    postgres = new_database("postgres")
    assert "hold, since they may have run after the backup: 1 task" in onward(
        "restore", tmp_path / "backup.jsonl", database=postgres
    )
    assert "The log is whole" in onward("verify", database=postgres)
    assert "no database" in onward("verify", exits=2, database=f"sqlite:///{tmp_path}/typo.db")

from datetime import datetime

from onward.engine.maintenance import rebuild
from onward.projections.verify import verify
from support.waiting import until

NINE, TEN, ELEVEN = (f"2026-08-05T{hour}:00:00+08:00" for hour in ("09", "10", "11"))
STAGES = [{"name": "dev"}, {"name": "test"}, {"name": "review"}]


def take_in(server, preview=False, **task):
    task = {"id": "t", "kind": "job", "status": "pending", "created_at": NINE, **task}
    body = {
        "source": "old.db",
        "preview": preview,
        "tasks": [{"source_rows": [task["status"], task.get("earlier")], **task}],
    }
    (result,) = server.http.post("/v1/imports", json=body).json()["results"]
    return result.get("change") or result["detail"]


def test_an_import_keeps_its_times_and_arrives_on_hold(server):
    assert [take_in(server, preview=True), take_in(server), take_in(server)] == ["created", "created", "unchanged"]
    task = server.client.get("t")
    assert (task.created_at, task.reason, task.imported_from) == (datetime.fromisoformat(NINE), "on_hold", "old.db")
    assert (server.types("t"), server.client.claim("a").items) == (["Imported"], [])
    server.client.release("t")
    server.start_one()
    assert "has claimed" in take_in(server, status="succeeded")
    server.client.submit("job", id="ours")
    assert "not imported" in take_in(server, id="ours")


def test_a_repeat_moves_a_task_only_forward_and_changes_no_time(server):
    dev, test = {"name": "dev", "finished_at": TEN}, {"name": "test", "finished_at": ELEVEN}
    take_in(server, stages=STAGES, earlier=[dev])
    assert take_in(server, stages=STAGES, earlier=[]) == "updated"
    assert server.client.get("t").stage == "test"
    take_in(server, stages=STAGES, earlier=[{**dev, "finished_at": NINE}, test], created_at=TEN)
    assert server.client.get("t").stage == "review"
    take_in(server, stages=STAGES, earlier=[dev, test, {"name": "review"}], status="succeeded", finished_at=ELEVEN)
    take_in(server, stages=STAGES, status="failed", finished_at=NINE)
    task = server.client.get("t")
    assert (task.status, task.created_at.hour, task.finished_at.hour) == ("succeeded", 1, 3)
    assert [(run.name, run.finished_at and run.finished_at.hour) for run in task.stage_runs] == [
        ("dev", 2),
        ("test", 3),
        ("review", None),
    ]
    with server.engine.database.read() as db:
        assert verify(db, lambda _: None).ok
    assert rebuild.rebuild(server.engine.database).damage == []


def test_a_damaged_record_alerts_at_once_and_is_freed_by_a_backfill(start_server, database_url):
    server = start_server(database_url, lease=2)
    take_in(server, id="a", kind=None, stages=STAGES)
    take_in(server, id="b", damaged={"labels": ["linux"]})
    until(lambda: [each.count for each in server.client.alerts().items if each.type == "task_damaged"] == [2])
    assert [server.client.why(each).reasons[0].fix for each in "ab"] == [
        "onward amend a --kind KIND",
        "onward amend b --label linux",
    ]
    server.client.act("release", ["a", "b"])
    assert server.client.claim("x", labels=["linux"]).items == []
    assert [stage.kind for stage in server.client.amend("a", {"kind": "job"}).stages] == ["job"] * 3
    assert take_in(server, id="b", labels=["linux"]) == "updated"
    assert len(server.client.claim("x", labels=["linux"], limit=2).items) == 2

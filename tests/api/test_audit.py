from onward.client import Client
from onward.engine.queries import audit


def test_history_says_what_each_event_changed(server):
    server.client.submit("job", id="a")
    server.client.amend("a", {"priority": 2})
    server.run_one()
    first = server.client.history("a", limit=1)
    changes = [each.changed for each in first.items + server.client.history("a", cursor=first.next_cursor).items]
    assert changes[:2] == [{"status": {"from": None, "to": "pending"}}, {"priority": {"from": 0, "to": 2}}]
    assert changes[4] == {"status": {"from": "running", "to": "succeeded"}}


def test_the_log_is_searched_by_actor_type_task_and_time(server, monkeypatch):
    monkeypatch.setattr(audit, "SEARCHED_AT_ONCE", 3)
    server.client.submit_many({"id": n, "kind": "job"} for n in range(8))
    with Client(server.url, server.client.create_token("ann", "operator").token) as ann:
        cancelled = ann.cancel(2).finished_at
        ann.hold(3)

    def positions(**wanted):
        found, cursor = [], None
        while True:
            page = server.client.audit(limit=2, cursor=cursor, **wanted)
            found += [each.position for each in page.items]
            if not (cursor := page.next_cursor):
                return found

    assert positions() == list(range(10, 0, -1))
    assert positions(actor="ann") == positions(since=cancelled) == [10, 9]
    assert positions(type="cancelled") == [9]
    assert positions(task="2") == [9, 3]
    assert positions(task="2", until=cancelled) == [3]
    assert "did you mean Cancelled" in server.onward("audit", "--type", "Canceled").stderr

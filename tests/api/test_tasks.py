import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from onward.client import RawJson, Refused
from onward.store.tables import output
from support.waiting import until

EXACT = [
    "1e400",
    "0.1234567890123456789012345678901234567890",
    "9" * 5000,
    '"\\u0000 \\ud800 \\udfff 漢字 😀"',
    '{"b": 1,\n "a": {"payload": -0.0, "result": []}, "b": 2}',
    '"{\\"payload\\": NaN}"',
    "[" * 64 + "]" * 64,
    "false",
]


def test_a_task_from_end_to_end(server):
    client = server.client
    task = client.submit("job", {"n": 1}, id=42, labels=[" GPU", "gpu"], tags=["build:812"])
    assert (task.id, task.key, task.status, task.labels, task.version) == ("42", "42", "pending", ["gpu"], 1)
    assert task.message
    assert set(server.http.get("/v1/tasks/42").json()) == set(task.model_dump(by_alias=True))
    item = server.start_one(labels=["ＧＰＵ"])
    assert (item.payload, item.attempt) == ({"n": 1}, 1)
    client.send_progress("42", item.attempt_id, {"done": 3})
    assert client.start("42", item.attempt_id).version == 3
    done = client.finish("42", item.attempt_id, result=[1, 2])
    assert done.created_at < done.attempts[0].claimed_at < done.started_at < done.finished_at
    assert (client.get("42").result, client.get("42").progress) == ([1, 2], {"done": 3})
    assert server.types("42") == ["Submitted", "Claimed", "Started", "Finished"]
    assert client.get("42", version=2).status == "claimed"
    assert client.get("42", at=done.started_at).status == "running"


def test_any_json_value_comes_back_exactly(server):
    for index, text in enumerate(EXACT):
        server.client.submit("job", RawJson(text), id=index)
        item = server.start_one()
        server.client.finish(item.id, item.attempt_id, result=RawJson(text))
        task, events = server.client.get(index), server.client.history(index).items
        seen = [item.payload_json, task.payload_json, task.result_json, events[0].data["payload"]]
        assert [each.text for each in seen] == [text] * 4
        assert server.client.submit("job", RawJson(text), id=index).status == "succeeded"


@pytest.mark.parametrize("task_id", ["a b", "100%", "%2F", "a?b#c", "任务:一", "...", "a\\b", "😀" * 200])
def test_odd_ids_are_found_again(sqlite_server, task_id):
    sqlite_server.client.submit("job", id=task_id)
    assert sqlite_server.run_one(task_id).id == sqlite_server.client.get(task_id).id == task_id


def test_a_known_id_with_other_content_names_the_fields(server):
    body = {"id": "a", "kind": "job", "payload": {"x": 1, "y": 2}}
    assert server.http.post("/v1/tasks", json=body).status_code == 201
    assert server.http.post("/v1/tasks", json={**body, "payload": {"y": 2, "x": 1}, "priority": 0}).status_code == 200
    refused = server.http.post("/v1/tasks", json={**body, "payload": 1, "queue": "other"})
    assert (refused.status_code, refused.json()["code"]) == (409, "task_exists")
    assert refused.json()["fields"] == ["payload", "queue"]


def test_each_task_of_a_batch_has_its_own_status(server):
    tasks = [{"id": "a", "kind": "job"}, {"id": "b"}, 7, {"id": "a", "kind": "job"}, {"id": "a", "kind": "x"}]
    tasks += [{"id": "c\0", "kind": "job"}, {"kind": "job", "payload": "\0"}]
    results = server.http.post("/v1/tasks:batch", json={"tasks": tasks}).json()["results"]
    assert [each["status"] for each in results] == [201, 422, 422, 200, 409, 422, 201]
    assert (results[1]["id"], results[1]["detail"]) == ("b", "kind: is required")
    assert len(server.client.list_tasks().items) == 2


def test_lists_filter_and_page(server):
    client = server.client
    client.submit_many({"id": n, "kind": f"k{n % 2}", "queue": f"q{n % 3}", "tags": [f"t{n % 4}"]} for n in range(12))
    server.run_one("0", agent="ann")

    def ids(**filters):
        found, cursor = [], None
        while True:
            page = client.list_tasks(limit=2, cursor=cursor, **filters)
            found += [int(task.id) for task in page.items]
            if not (cursor := page.next_cursor):
                return found

    assert ids() == list(range(11, -1, -1))
    assert ids(kind="k1", queue="q0") == [9, 3]
    assert ids(tag="t0") == [8, 4, 0]
    assert ids(tag="t0", never_claimed=True) == [8, 4]
    assert ids(status=["succeeded", "failed"]) == ids(agent="ann") == ids(never_claimed=False) == [0]


def test_replies_stay_bounded_with_large_payloads(server):
    server.client.submit_many({"kind": "job", "payload": "x" * 1_000_000} for _ in range(12))
    pages = [server.client.list_tasks(), server.client.events(), server.client.claim("a", limit=12)]
    assert [len(page.items) for page in pages] == [5, 5, 5]
    assert len(list(server.client.tasks())) == 12


def test_a_waiting_claim_gets_a_task_from_another_server(start_server, new_database):
    url = new_database("postgres")
    one, two = start_server(url), start_server(url)
    with ThreadPoolExecutor() as pool:
        claim = pool.submit(one.client.claim, "a", wait=50)
        until(lambda: one.engine._writer._waiting)
        two.client.submit("job", id="x")
        assert [item.id for item in claim.result().items] == ["x"]


def test_a_claim_that_hung_up_gets_nothing(server):
    with pytest.raises(Exception, match="timed out"):
        server.http.post("/v1/claims", json={"agent": "gone", "wait": 50}, timeout=0.2)
    until(lambda: not server.engine._writer._waiting)
    server.client.submit("job", id="x")
    assert server.run_one("x").attempts[0].agent == "worker"


def test_logs_are_stored_once_and_capped_with_a_mark(server, monkeypatch):
    monkeypatch.setattr(output, "MAX_LOG_BYTES", 20)
    client = server.client
    client.submit("job", id="a")
    item = server.start_one()
    writes = [(0, "one\0"), (0, "one\0"), (1, "二" * 9), (2, "lost")]
    assert [client.send_log("a", item.attempt_id, text, sequence=n).full for n, text in writes] == [0, 0, 1, 1]
    client.finish("a", item.attempt_id)
    page = client.logs("a", follow=True)
    assert "".join(chunk.text for chunk in page.items) == "one\\x00" + "二" * 4 + output.CUT_MARK
    assert page.done and not client.logs("a", cursor=page.next_cursor).items
    with pytest.raises(Refused, match="not running"):
        client.send_log("a", item.attempt_id, "late")


def test_an_error_message_never_costs_the_report(server):
    server.client.submit("job", id="a")
    task = server.run_one(outcome="failed", error={"message": "\0\ud800" + "x" * 50_000 + "the end"})
    message = task.attempts[0].error.message
    assert task.status == "failed"
    assert message.startswith("\\x00\\ud800") and message.endswith("the end") and "[cut]" in message


def test_cancel_checks_the_version_and_records_who_and_why(server):
    server.client.submit("job", id="a")
    with pytest.raises(Refused) as refused:
        server.client.cancel("a", expected_version=2)
    assert refused.value.code == "version_conflict"
    assert server.client.cancel("a", "not needed", expected_version=1).message == "Cancelled by admin: not needed"
    assert server.http.post("/v1/tasks/a/cancel").json()["version"] == 2


def test_the_feed_can_be_followed_as_server_sent_events(server):
    server.client.submit("job", id="seen")
    headers = {"Accept": "text/event-stream", "Last-Event-ID": "1"}
    with server.http.stream("GET", "/v1/events", headers=headers) as stream:
        server.client.submit("job", RawJson("[1,\n2]"), id="new")
        event = next(json.loads(line[6:]) for line in stream.iter_lines() if line.startswith("data: "))
    assert (event["position"], event["stream"], event["data"]["payload"]) == (2, "task/new", [1, 2])


def test_retry_after_in_both_its_forms(sqlite_server):
    later = datetime.now(UTC) + timedelta(seconds=1000)
    for form in (1000, "1000", format_datetime(later, usegmt=True), later.ctime()):
        sqlite_server.client.submit("job", idempotent=True)
        item = sqlite_server.start_one()
        body = {"attempt_id": item.attempt_id, "outcome": "failed"}
        body["error"] = {"message": "busy", "http_status": 429, "retry_after": form}
        task = sqlite_server.http.post(f"/v1/tasks/{item.id}/finish", json=body).json()
        assert (task["status"], 800 < task["attempts"][0]["error"]["retry_after"] <= 1000) == ("retrying", True)


def test_a_route_with_a_slash_takes_probes(sqlite_server):
    route = sqlite_server.client.report_probe("api/v1", False, {"message": "no", "http_status": 403})
    assert (route.name, route.verdict, route.signs["repeats"].value) == ("api/v1", "local_fault", False)
    assert "local_fault" in sqlite_server.onward("routes", "show", "api/v1").stdout


@pytest.mark.parametrize("other_lanes", [0, 60])
def test_a_waiting_claim_is_served_in_the_commit_that_submits(server, other_lanes):
    server.client.submit_many({"kind": f"unserved-{n}"} for n in range(other_lanes))
    with ThreadPoolExecutor() as pool:
        claim = pool.submit(server.client.claim, "a", wait=50, kinds=["job"])
        until(lambda: server.engine._writer._waiting)
        server.client.submit("job", id="x")
        assert server.client.get("x").status == "claimed"
        assert [item.id for item in claim.result().items] == ["x"]

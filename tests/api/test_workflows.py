"""Workflows over HTTP, as an agent in any language would run them."""

import pytest

from onward.client import Client

POLICIES = {"job": {"workflow": True}}


def begin(server, task_id):
    server.client.submit("job", id=task_id)
    [item] = server.client.claim("worker", policies=POLICIES, start_idempotent=True).items
    return item


def call(client, item, **asked):
    [result] = client.call_steps([{"id": item.id, "attempt_id": item.attempt_id, **asked}]).results
    return result


def test_a_workflow_runs_with_plain_requests_and_its_json_stays_exact(server):
    item = begin(server, "t")
    assert call(server.client, item, start={"name": "a"}).step.status == "running"
    ids = f'"id":"t","attempt_id":"{item.attempt_id}"'
    server.http.post(
        "/v1/steps", content=f'{{"calls":[{{{ids},"finish":{{"name":"a","outcome":"succeeded","result":1e400}}}}]}}'
    )
    assert call(server.client, item, wait={"name": "go#1", "signal": "go"}).step.status == "waiting"
    assert server.client.finish("t", item.attempt_id, "suspended", waits=["go#1"]).status == "suspended"

    body = '{"name": "go", "key": "k", "data": {"payload": 0.10, "n": 12345678901234567890.5}}'
    assert [server.http.post("/v1/tasks/t/signals", content=body).status_code for _ in range(2)] == [201, 200]

    [again] = server.client.claim("worker", policies=POLICIES, start_idempotent=True).items
    found = {each.name: each.result_json.text for each in again.steps}
    assert found == {"a": "1e400", "go#1": '{"payload": 0.10, "n": 12345678901234567890.5}'}
    server.client.finish("t", again.attempt_id)
    assert [server.http.post(f"/v1/tasks/{id}/signals", json={"name": "go"}).status_code for id in "tx"] == [409, 404]
    assert [each.status for each in server.client.get("t", version=4).steps] == ["running"]


def test_an_attempts_token_reaches_only_its_own_steps_and_delivers_a_late_result(sqlite_server):
    mine, other = begin(sqlite_server, "mine"), begin(sqlite_server, "other")
    with Client(sqlite_server.url, mine.token) as client:
        assert call(client, other, start={"name": "a"}).status == 403
        assert (
            sqlite_server.http.post(
                "/v1/tasks/other/signals", json={"name": "go"}, headers={"Authorization": f"Bearer {mine.token}"}
            ).status_code
            == 403
        )
        call(client, mine, start={"name": "a"})
        sqlite_server.client.cancel("mine")

        assert call(client, mine, start={"name": "b"}).code == "stale_attempt"
        assert call(client, mine, finish={"name": "a", "outcome": "succeeded"}).is_late


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({}, "give exactly one of"),
        ({"start": {"name": "a"}, "join": []}, "give exactly one of"),
        ({"finish": {"name": "a", "outcome": "rejected"}}, "succeeded or failed"),
        ({"sleep": {"name": "a", "secnds": 1}}, "did you mean seconds"),
        ({"join": ["nobody"]}, "has no child named nobody"),
    ],
)
def test_a_wrong_call_is_refused_alone(sqlite_server, asked, words):
    item = begin(sqlite_server, "t")
    ids = {"id": "t", "attempt_id": item.attempt_id}

    wrong, right = sqlite_server.client.call_steps([ids | asked, ids | {"start": {"name": "b"}}]).results

    assert (wrong.status, right.status) == (422, 200) and words in wrong.detail


def test_a_wait_on_a_long_workflow_ends_when_it_does(sqlite_server):
    item = begin(sqlite_server, "t")
    ids = {"id": "t", "attempt_id": item.attempt_id}
    for call, fields in (("start", {}), ("finish", {"outcome": "succeeded"})):
        sqlite_server.client.call_steps([ids | {call: fields | {"name": f"s{n}"}} for n in range(150)])

    assert len(sqlite_server.client.await_settled("t", 0.01).steps) == 150
    assert not sqlite_server.client.logs("t", attempt=1).done
    sqlite_server.client.finish("t", item.attempt_id)
    assert sqlite_server.client.await_settled("t", 30).status == "succeeded" and sqlite_server.client.logs("t").done

import json
import re
import socket

import httpx

from onward.api import replies
from onward.protocol import limits
from support.waiting import until


def task(**fields):
    return json.dumps({"kind": "job", **fields}).encode()


BAD_SUBMISSIONS = [
    (b"", "body"),
    (b"[]", "body: must be an object"),
    (b'{"kind": "job",', "not valid JSON"),
    (b'{"kind": "\xff"}', "not UTF-8"),
    (b'{"priority": NaN, "kind": "job", "payload": 1}', "NaN"),
    (b'{"kind": "job", "payload": [NaN]}', "payload"),
    (b'{"kind": "job", "payload": ' + b"[" * 65 + b"]" * 65 + b"}", "payload: is nested"),
    (b'{"kind": "job", "payload": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "payload: it is nested"),
    (b'{"kind": "job", "timeout": 1e400}', "timeout"),
    (b'{"kind": "job", "priority": ' + b"9" * 5000 + b"}", "body"),
    (b'{"kind": "job", "\\ud800": 1}', "unknown field"),
    (b"{}", "kind: is required"),
    (task(lables=["x"]), "lables: unknown field; did you mean labels?"),
    (task(retry={"max_atempts": 1}), "retry.max_atempts: unknown field; did you mean max_attempts?"),
    (task(timeout=1e12), "timeout: must be at most 3660d"),
    *((task(id=bad), "id:") for bad in ("", " ", "a/b", "..", "a\0", "a\nb", "\ud800", "x" * 201, 1.5, True)),
    *((task(assignee=bad), "assignee:") for bad in ("", "  ", 7)),
    *((task(labels=bad), "labels") for bad in ("gpu", [""], [1], ["x"] * 33)),
    *((task(priority=bad), "priority:") for bad in ("1", 1.5, 2**31, True)),
    *((task(not_before=bad), "not_before:") for bad in ("2027-01-01T00:00:00", 0, "1", "0001-01-01T00:00:00+08:00")),
    *((task(timeout=bad), "timeout:") for bad in (0, -1, 1e300, "10m")),
    (task(idempotent="no"), "idempotent:"),
]


def test_a_bad_submission_names_the_field_and_stores_nothing(server):
    for body, expected in BAD_SUBMISSIONS:
        response = server.http.post("/v1/tasks", content=body)
        assert (response.status_code, response.headers["content-type"]) == (422, "application/problem+json"), body[:80]
        assert expected in response.json()["detail"], (body[:80], response.text)
    assert server.client.events().items == []


def test_every_call_refuses_an_unknown_query_parameter(sqlite_server):
    paths = sqlite_server.http.get("/openapi.json").json()["paths"]
    calls = [(method, path) for path in paths if path.startswith("/v1/") for method in paths[path]]
    assert len(calls) > 50
    for method, path in calls:
        answer = sqlite_server.http.request(method, re.sub(r"{\w+}", "1", path) + "?preview=true", json={})
        assert answer.status_code == 422 and "preview: unknown" in answer.json()["detail"], (method, path)


def test_bad_queries_and_paths(server):
    server.client.submit("job", id="a")
    for path, status, expected in [
        ("/v1/tasks?status=done", 422, "status"),
        ("/v1/tasks?statu=failed", 422, "did you mean status?"),
        ("/v1/tasks?limit=1001", 422, "limit"),
        ("/v1/tasks?cursor=%00é", 422, "cursor"),
        ("/v1/tasks?queue=%00", 422, "queue"),
        ("/v1/tasks/%00", 422, "id"),
        ("/v1/tasks/never", 404, "never submitted"),
        ("/v1/tasks/never/history", 404, "never submitted"),
        ("/v1/tasks/never/logs", 404, "never submitted"),
        ("/v1/tasks/a?version=2", 404, "latest is 1"),
        ("/v1/tasks/a?at=2000-01-01T00:00:00Z", 404, "2000-01-01"),
        (f"/v1/events?after={2**63}", 422, "after"),
        ("/v2", 404, "openapi.json"),
    ]:
        response = server.http.get(path)
        assert (response.status_code, expected in response.json()["detail"]) == (status, True), (path, response.text)


def test_the_busiest_routes_fail_as_the_others_do(sqlite_server, monkeypatch, caplog):
    def problem(method, path, **request):
        found = sqlite_server.http.request(method, path, **request).json()
        return found["status"], found["detail"]

    for name, body in [("%00", b"{}"), ("a", b""), ("a", b"null"), ("a", b"7"), ("%20", b"[]")]:
        exchange, heartbeat = (f"/v1/agents/{name}/{action}" for action in ("exchange", "heartbeat"))
        assert problem("POST", exchange, content=body) == problem("POST", heartbeat, content=body)
    assert problem("PUT", "/v1/claims")[0] == 405
    monkeypatch.setattr(replies, "task", None)
    assert problem("POST", "/v1/tasks", content=task())[0] == 500
    until(lambda: "TypeError" in caplog.text)


def test_a_wrong_method_is_told_every_right_one(sqlite_server):
    for path, operations in sqlite_server.http.get("/openapi.json").json()["paths"].items():
        response = sqlite_server.http.request("PATCH", re.sub(r"{.*?}", "1", path))
        assert response.status_code == 405, path
        assert set(map(str.upper, operations)) <= set(response.headers["Allow"].split(", ")), path
    response = sqlite_server.http.put("/v1/tasks")
    assert response.headers["Allow"] == "GET, POST" and "GET, POST" in response.json()["detail"]


def test_a_body_is_json_whatever_it_is_called(sqlite_server):
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    assert sqlite_server.http.post("/v1/tasks", content=b"\xef\xbb\xbf" + task(), headers=headers).status_code == 201


def test_an_oversized_payload_is_413(sqlite_server):
    assert sqlite_server.http.post("/v1/tasks", content=task(payload="x" * (limits.MIB - 2))).status_code == 201
    response = sqlite_server.http.post("/v1/tasks", content=task(payload="x" * limits.MIB))
    assert (response.status_code, response.json()["errors"][0]["field"]) == (413, "payload")


def test_an_oversized_body_is_refused_before_it_has_all_been_sent(sqlite_server):
    chunk = b"100000\r\n" + b" " * 0x100000 + b"\r\n"
    for framing, sent in [("Content-Length: 1000000000", b""), ("Transfer-Encoding: chunked", chunk * 3 + b"1\r\n ")]:
        with socket.create_connection(("127.0.0.1", httpx.URL(sqlite_server.url).port)) as connection:
            head = f"POST /v1/tasks HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {sqlite_server.token}\r\n{framing}"
            connection.sendall(head.encode() + b"\r\n\r\n" + sent)
            assert connection.recv(100).startswith(b"HTTP/1.1 413")

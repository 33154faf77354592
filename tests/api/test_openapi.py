"""Schemathesis against a real server: no request gives a 5xx, and each reply is as the spec says.

For a long run, on both databases: ONWARD_TEST_EXAMPLES=100 pytest tests/api/test_openapi.py --timeout 0"""

import os
from contextlib import closing

import pytest
import requests
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from support.busy_site import fill

EXAMPLES = int(os.environ.get("ONWARD_TEST_EXAMPLES", 0))
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
TASKS = ["running", "521", "red", "DEV-011", "post-0", "517", "tomorrow"]


@pytest.fixture(params=["sqlite", "postgres"] if EXAMPLES else ["sqlite"])
def dialect(request):
    return request.param


def spec_of(server):
    return schemathesis.openapi.from_dict(server.http.get("/openapi.json").json())


def test_generated_requests(server):
    running = fill(server)
    known = {"id": TASKS, "name": ["nightly", "blog", "report.html"], "attempt": [1]}
    # A webhook would make the server call whatever address was generated.
    operations = [each.ok() for each in spec_of(server).exclude(path_regex="^/v1/webhooks/").get_all_operations()]
    assert len(operations) > 55
    with closing(requests.Session()) as session:
        session.trust_env = False
        for operation in sorted(operations, key=lambda each: each.method != "get"):

            @settings(max_examples=EXAMPLES or 2, phases=[Phase.generate])
            @given(st.one_of([operation.as_strategy(mode) for mode in GenerationMode]), st.randoms())
            def check(case, random):
                if random.random() < 0.7:  # A made-up name mostly ends at a 404.
                    case.path_parameters = {name: random.choice(known[name]) for name in case.path_parameters or {}}
                for given_fields in (case.query, case.body):
                    if isinstance(given_fields, dict):
                        given_fields.pop("wait", None), given_fields.pop("follow", None)
                        if "attempt_id" in given_fields and random.random() < 0.7:
                            given_fields["attempt_id"] = running.attempt_id
                headers = {"Authorization": f"Bearer {server.token}", "Accept": "application/json"}
                response = case.call(server.url, session, headers, allow_redirects=False)
                case.validate_response(response, checks=CHECKS)

            check()


def test_the_replies_that_chance_seldom_reaches(server):
    """Most are built as plain dicts, so nothing else holds them to their models."""
    spec = spec_of(server)
    fill(server)

    def call(label, body=None, query=None, **names):
        method, path = label.split()
        response = server.http.request(method, path.format(**names), json=body, params=query)
        assert response.is_success, response.text
        spec[path][method].Case(path_parameters=names).validate_response(response, checks=CHECKS)
        return response.json()

    window = {"start": "00:00", "end": "00:00", "timezone": "UTC"}
    stages = [{"name": "one", "on_failure": "one"}, {"name": "two", "manual": True}]
    whole = {"id": "t", "kind": "k", "after": ["521"], "stages": stages, "window": window, "retry": {"max_requests": 5}}
    call("POST /v1/tasks", whole)
    call("POST /v1/tasks:batch", {"tasks": [whole, {"id": "u", "kind": "k"}, {"id": "u", "kind": "other"}, 7]})
    first, second = call("POST /v1/claims", {"agent": "a", "kinds": ["k"], "limit": 2})["items"]
    attempt = {"attempt_id": first["attempt_id"]}
    call("POST /v1/tasks/{id}/start", attempt, id="t")
    call("POST /v1/tasks/{id}/progress", {**attempt, "progress": 1}, id="t")
    call("POST /v1/tasks/{id}/logs", {**attempt, "text": "x"}, id="t")
    for _ in range(2):
        call("POST /v1/tasks/{id}/artifacts", "file", {**attempt, "name": "f"}, id="t")
    call("POST /v1/agents/{name}/heartbeat", {"attempts": ["gone"], "host": "h"}, name="a")
    call("POST /v1/tasks/{id}/finish", {**attempt, "outcome": "succeeded", "result": [1]}, id="t")
    call("POST /v1/tasks/{id}/reject", {"redo": "one", "reason": "no"}, id="t")
    starts = [{"id": "u", "attempt_id": second["attempt_id"]}, {}]
    assert call("POST /v1/agents/{name}/exchange", {"starts": starts, "claim": {"kinds": ["k"]}}, name="a")["items"]
    failure = {"attempt_id": second["attempt_id"], "outcome": "failed", "error": {"message": "?", "retry_after": 1}}
    call("POST /v1/tasks/{id}/finish", failure, id="u")
    call("POST /v1/tasks:act", {"action": "cancel", "ids": ["u", "none"]})
    call("POST /v1/tasks/{id}/resubmit", {"force": True}, id="u")
    call("POST /v1/imports", {"source": "old", "tasks": [{"id": "old", "status": "pending", "source_rows": []}]})
    call("POST /v1/schedules/{name}/run", name="nightly")
    call("PUT /v1/schedules/{name}", {"cron": "0 9 * * 1", "task": {"kind": "k"}}, name="weekly")
    call("POST /v1/schedules:preview", {"cron": "0 9 * * 1", "timezone": "Asia/Tokyo"})
    for task_id in (*TASKS, "t", "old"):
        for part in ("", "/history", "/why", "/diff", "/logs", "/artifacts"):
            call(f"GET /v1/tasks/{{id}}{part}", id=task_id)
    call("GET /v1/tasks/{id}", query={"version": 1}, id="t")
    for path in ("tasks", "events", "pending", "doctor", "agents", "alerts", "routes", "queues", "schedules"):
        call(f"GET /v1/{path}")

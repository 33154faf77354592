import json
import re

import httpx
import pytest

from onward.client import Client
from support.sql import drop_guards, sql
from support.workbench import FakeClock


@pytest.fixture
def visitor(cleanup):
    return lambda server: cleanup.enter_context(httpx.Client(base_url=server.url, trust_env=False))


def signed_in(visitor, server, token=None):
    http = visitor(server)
    assert http.post("/console/sign-in", data={"token": token or server.token}).status_code == 303
    return http, re.search(r'name="csrf" value="(\w+)"', http.get("/console/").text)[1]


def test_a_link_works_once_and_only_for_a_while(start_server, database_url, visitor):
    server = start_server(database_url, clock := FakeClock())
    link, late = json.loads(server.onward("open", "--json").stdout)["url"], server.client.sign_in_link().path
    http = visitor(server)
    cookie = http.get(link).headers["set-cookie"].lower()
    assert "httponly" in cookie and "samesite=lax" in cookie and server.token.lower() not in cookie
    assert "default-src 'none'" in http.get("/console/").headers["content-security-policy"]
    assert http.get("/v1/tasks").status_code == visitor(server).get(link).status_code == 401
    clock.advance(601)
    assert (visitor(server).get(late).status_code, http.get("/console/").status_code) == (401, 200)
    clock.advance(12 * 3600)
    assert http.get("/console/").status_code == 303


def test_a_session_ends_with_its_token_or_a_sign_out(sqlite_server, visitor):
    http, _ = signed_in(visitor, sqlite_server, sqlite_server.client.create_token("ann", "operator").token)
    sqlite_server.client.revoke_token("ann")
    assert http.get("/console/tasks?queue=q").headers["location"].endswith("next=%2Fconsole%2Ftasks%3Fqueue%3Dq")
    http, csrf = signed_in(visitor, sqlite_server)
    stolen = dict(http.cookies)
    http.post("/console/sign-out", data={"csrf": csrf})
    http.cookies = stolen
    assert http.get("/console/").status_code == 303


def test_signing_in_needs_a_token_that_can_read_and_leads_only_inward(sqlite_server, visitor):
    http, agent = visitor(sqlite_server), sqlite_server.client.create_token("worker", "agent").token
    assert [http.post("/console/sign-in", data={"token": each}).status_code for each in ("", "wrong", agent)] == [
        401
    ] * 3
    for outside in ("//elsewhere.example", "https://elsewhere.example/console/", "/console/../v1", "/console/\r\nX: y"):
        response = http.post("/console/sign-in", data={"token": sqlite_server.token, "next": outside})
        assert response.headers["location"] == "/console/"


def test_a_form_needs_this_sessions_token_and_this_site(sqlite_server, visitor):
    sqlite_server.client.submit("job", id="a")
    (http, csrf), (_, other) = signed_in(visitor, sqlite_server), signed_in(visitor, sqlite_server)
    form = {"action": "cancel", "id": "a"}
    for token, site in [("", "same-origin"), (other, "same-origin"), (csrf, "same-site")]:
        assert (
            http.post("/console/act", data={**form, "csrf": token}, headers={"Sec-Fetch-Site": site}).status_code == 403
        )
    assert sqlite_server.client.get("a").version == 1
    assert http.post("/console/act", data={**form, "csrf": csrf}).status_code == 303


def test_settings_are_changed_as_the_signed_in_token(sqlite_server, visitor):
    secret = sqlite_server.client.create_token("ann", "operator").token
    http, csrf = signed_in(visitor, sqlite_server, secret)
    http.post(
        "/console/queues",
        data={"csrf": csrf, "name": "q", "concurrency": "2", "rate": "5", "per": "60", "paused": "true"},
    )
    http.post("/console/queues", data={"csrf": csrf, "name": "q", "concurrency": ""})
    http.post("/console/routes", data={"csrf": csrf, "name": "a/b", "breaker": "true"})
    with Client(sqlite_server.url, secret) as ann:
        queue = ann.queue("q")
        assert (queue.concurrency, queue.rate.per, queue.paused, ann.route("a/b").breaker) == (None, 60, True, True)
        assert len(ann.audit(actor="ann").items) == 3
    refused = http.post("/console/queues", data={"csrf": csrf, "name": "q", "concurrency": "many"})
    assert (refused.status_code, "concurrency: must be a number" in refused.text) == (422, True)


def test_a_long_history_is_paged_and_a_damaged_one_is_shown(sqlite_server, visitor):
    sqlite_server.client.submit("job", id="a")
    for _ in range(60):
        sqlite_server.client.hold("a"), sqlite_server.client.release("a")
    http, _ = signed_in(visitor, sqlite_server)
    page = http.get("/console/task?id=a").text
    assert (page.count('id="event-'), "Earlier events" in page) == (100, True)
    drop_guards(sqlite_server.database_url)
    sql(sqlite_server.database_url, "UPDATE onward_events SET actor = 'eve' WHERE position = 2")
    assert "damaged at position 2" in http.get("/console/task?id=a").text
    assert "gone or changed" in http.get("/console/log").text

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from onward.client import Client, Refused
from support.sql import sql
from support.waiting import until


def status_of(call):
    with pytest.raises(Refused) as refused:
        call()
    return refused.value.status


def test_no_request_works_without_a_token(sqlite_server):
    paths = sqlite_server.http.get("/openapi.json").json()["paths"]
    calls = [(method, re.sub(r"{\w+}", "x", path)) for path in paths for method in paths[path] if path != "/healthz"]
    assert len(calls) > 15
    for header in ("", "Bearer", "Bearer wrong", f"Basic {sqlite_server.token}"):
        for method, path in [*calls, ("get", "/openapi.json")]:
            response = sqlite_server.http.request(method, path, headers={"Authorization": header})
            assert (response.status_code, response.json()["code"]) == (401, "unauthorized"), path
    assert sqlite_server.http.get("/healthz", headers={"Authorization": ""}).status_code == 200


def test_a_token_is_the_actor_is_hashed_at_rest_and_can_be_revoked(server):
    secret = server.client.create_token("ci", "submitter").token
    with Client(server.url, secret) as ci:
        assert ci.submit("job", id="a").submitted_by == "ci"
        assert status_of(lambda: ci.hold("a")) == status_of(lambda: ci.claim("x")) == status_of(ci.tokens) == 403
        assert secret not in str(sql(server.database_url, "SELECT * FROM onward_tokens"))
        server.client.revoke_token("ci")
        assert status_of(lambda: ci.get("a")) == 401
    for taken in ("ci", "admin", "Onward"):
        assert status_of(lambda taken=taken: server.client.create_token(taken, "viewer")) == 409


def test_a_bound_token_acts_only_as_its_agent(server):
    server.client.submit("job", id="a")
    item = server.start_one("ann")
    with Client(server.url, server.client.create_token("bob-key", "agent", agent="bob").token) as bob:
        assert bob.claim("bob").items == []
        for call in (
            lambda: bob.claim("ann"),
            lambda: bob.heartbeat("ann"),
            lambda: bob.exchange("ann"),
            lambda: bob.start("a", item.attempt_id),
            lambda: bob.finish("a", item.attempt_id),
            lambda: bob.send_log("a", item.attempt_id, "x"),
        ):
            assert status_of(call) == 403


def test_a_long_poll_whose_token_is_revoked_gets_no_task(server):
    with Client(server.url, server.client.create_token("key", "agent").token) as bob, ThreadPoolExecutor() as pool:
        claim = pool.submit(status_of, lambda: bob.claim("bob", wait=50))
        until(lambda: server.client.agents().items)
        server.client.revoke_token("key")
        server.client.submit("job", id="a")
        assert (claim.result(), server.types("a")) == (403, ["Submitted"])
    assert "key" in server.client.why("a").reasons[0].message


def test_an_attempts_token_ends_with_its_agents(server):
    server.client.submit("job", id="t", idempotent=True)
    with Client(server.url, server.client.create_token("key", "agent").token) as agent:
        [item] = agent.claim("bob", start_idempotent=True).items
    with Client(server.url, item.token) as attempt:
        assert attempt.submit("job", id="before").status == "pending"
        server.client.revoke_token("key")
        assert [status_of(lambda: attempt.submit("job")), status_of(lambda: attempt.get("t"))] == [401, 401]

"""Scoped tokens against every route. A new route is tried here with no change, and may show nothing of the others."""

import io
import json
import re
from datetime import UTC, datetime, timedelta
from itertools import permutations, product

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onward.client import Client, Refused
from onward.domain.scopes import Placement, Scope, prefix_for
from onward.projections.scopes import visible
from support.routes import declared
from support.sql import sql
from support.waiting import until, until_status
from support.workbench import FakeClock

MARK = "alien"
"""It is in every name and text that belongs to the others."""
OURS = {"queue": "ours", "kind": "job", "group": "acme"}
TASKS = ("our-1", "alien-running", "alien-failed")
SCOPES = {
    "queue": ({"queues": ["ours"]}, {"queue": "alien-queue"}),
    "kind": ({"kinds": ["job"]}, {"kind": "alien-kind"}),
    "stage": ({"kinds": ["job"]}, {"stages": [{"name": "a", "kind": "alien-kind"}]}),
    "group": ({"group": "acme"}, {"group": "alien-group"}),
    "prefix": ({"id_prefix": "our-"}, {}),
}


def populate(server, theirs):
    """Their tasks hold the slots that ours waits for, and have output, files, alerts and a schedule."""
    client, fields = server.client, OURS | theirs | {"payload": "alien payload", "tags": ["alien-tag"]}
    attempts = {}
    for name in ("alien-done", "alien-failed", "alien-running"):
        client.submit(**fields, id=name)
        item = server.start_one("worker")
        client.send_log(name, item.attempt_id, "alien output")
        client.upload_artifact(name, item.attempt_id, "alien.txt", io.BytesIO(b"alien file"))
        attempts[name] = item.attempt_id
    client.finish("alien-done", attempts["alien-done"], result="alien result")
    client.finish("alien-failed", attempts["alien-failed"], "failed", error={"message": "alien", "kind": "permanent"})
    client.set_limits(1)
    for queue in {"ours", fields["queue"]}:
        client.set_queue(queue, alert_after=0, group_concurrency=1)
    client.set_queue(
        fields["queue"], group="alien-group", group_concurrency=5
    ) if "queue" in theirs or "group" in theirs else None
    client.publish_kinds(
        "worker", [{"kind": "alien-kind", "queue": "alien-queue"}] * ("queue" in theirs or "kind" in theirs)
    )
    client.set_schedule("alien-schedule", "0 0 1 1 *", fields)
    client.submit(**fields, id="alien-waiting"), client.submit(**OURS, id="our-1")
    until(lambda: {"Flagged"} <= set(server.types("our-1")) & set(server.types("alien-waiting")))
    until(lambda: {"task_failed", "task_overdue"} <= {each.type for each in client.alerts().items})
    return attempts["alien-running"]


def requests_for(method, path, attempt_id, subjects):
    """Each parameter gets each subject, and each body every set of fields that some route takes."""
    bodies = [None]
    for subject in subjects:
        on_attempt = {"attempt_id": attempt_id}
        if method != "GET":
            bodies = [
                *({}, {"outcome": "failed"}, {"changes": {"priority": 1}}, {"name": "go"}, {"paused": True}),
                *(on_attempt | each for each in ({}, {"outcome": "succeeded"}, {"text": "x"}, {"progress": 1})),
                *({"ids": [subject]}, {"action": "cancel", "ids": [subject]}, {"agent": "worker", "limit": 9}),
                {"calls": [on_attempt | {"id": subject, "sleep": {"name": "a", "seconds": 1}}]},
                {"finishes": [on_attempt | {"id": subject, "outcome": "succeeded"}], "claim": {"limit": 9}},
                {"source": "old", "tasks": [{"id": subject, "kind": "job", "status": "succeeded"}]},
                {"kind": "job", "queue": "ours", "id": subject if subject in TASKS else None, "payload": "other"},
                {"cron": "0 0 1 1 *", "task": {"kind": "job", "queue": "ours"}},
                {"breaker": True}, {"ok": False}, {"concurrency": 7},
            ]  # fmt: skip
        queries = ["", f"task={subject}", f"other={subject}", f"parent={subject}", f"id={subject}", f"q={subject}"]
        queries += [f"id={subject}&attempt=1&name=alien.txt", "why=concurrency_limit", "closed=true", "expire_after=1"]
        queries = (
            queries if method == "GET" else ["", f"attempt_id={attempt_id}&name=x"][: 1 + path.endswith("artifacts")]
        )
        filled = re.sub("{.*?}", subject, path.replace("{attempt}/{name:path}", "1/alien.txt"))
        yield from ((subject, f"{filled}?{query}", body) for query, body in product(queries, bodies))


def state_of_theirs(server):
    theirs = " OR ".join(f"stream LIKE '{each}%'" for each in ("%alien", "limits/", "route/"))
    events = f"SELECT stream, version FROM onward_events WHERE actor <> 'onward' AND ({theirs})"
    tables = [f"SELECT count(*) FROM onward_{name}" for name in ("logs", "progress", "artifacts", "probes")]
    return [sorted(sql(server.database_url, each)) for each in (events, *tables)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dialect", "limit", "role"),
    [
        *(("sqlite", limit, "operator") for limit in SCOPES),
        *(("sqlite", limit, "agent") for limit in ("queue", "stage")),
        ("postgres", "stage", "operator"),
    ],
)
def test_no_route_shows_or_changes_what_is_outside_the_scope(start_server, database_url, limit, role):
    server, (scope, theirs) = start_server(database_url, lease=300), SCOPES[limit]
    attempt_id = populate(server, theirs)
    secret, before = server.client.create_token("ours", role, **scope).token, state_of_theirs(server)
    # With no default prefix, so that each limit has to hold alone.
    sql(database_url, f"UPDATE onward_tokens SET scope = '{json.dumps(scope)}'")
    subjects = [*TASKS, "alien-schedule", *filter(None, [theirs.get("queue")])]
    routes = [
        *declared("onward.api.routes"),
        *((m, f"/console{p}") for m, p in declared("onward.api.console") if m == "GET"),
    ]
    answered = set()
    with httpx.Client(
        base_url=server.url, headers={"Authorization": f"Bearer {secret}"}, trust_env=False, verify=False
    ) as http:
        http.post("/console/sign-in", data={"token": secret})
        # Reads go first, since the writes end the task that waits.
        for method, path in sorted(routes, key=lambda route: (route[0] != "GET", route)):
            for subject, url, body in dict.fromkeys(
                (s, u, json.dumps(b)) for s, u, b in requests_for(method, path, attempt_id, subjects)
            ):
                if (
                    path.endswith("/schedules/{name}")
                    and method == "PUT"
                    and subject != "alien-schedule"
                    and MARK in subject
                ):
                    continue  # That would make a schedule of ours with such a name.
                response = http.request(method, url, content=None if body == "null" else body)
                shown = (
                    response.text.replace(subject, "").replace("alien.txt", "") if MARK in url + body else response.text
                )
                assert MARK not in shown and response.status_code < 500, (method, url, body, response.text)
                answered |= {path} if response.is_success else set()
    assert state_of_theirs(server) == before
    expected = {"/v1/tasks", "/v1/events", "/v1/audit", "/v1/alerts", "/v1/tasks/{id}/why", "/console/task", "/metrics"}
    assert answered >= (expected if role == "operator" else {"/v1/claims", "/v1/agents/{name}/exchange"})


def test_the_rule_in_sql_is_the_rule_in_python(bench):
    tasks = [
        bench.submit(f"{prefix}{number}", queue=queue, kind=kind, group=group, stages=stages)
        for number, (prefix, queue, kind, group, stages) in enumerate(
            product("aé", "qr", "kl", ("g", None), (None, [{"name": "s"}, {"name": "t", "kind": "l"}]))
        )
    ]
    for queues, kinds, group, prefix in product(
        ((), ("q",)), ((), ("k",), ("l",), ("k", "l")), (None, "g"), (None, "é")
    ):
        with bench.database.read() as db:
            db.scope = scope = Scope(queues=queues, kinds=kinds, group=group, id_prefix=prefix)
            assert visible(db, [t.id for t in tasks]) == {
                t.id for t in tasks if scope.covers(t.id, Placement.of(t.plan))
            }


@pytest.fixture
def with_token(sqlite_server, cleanup):
    def connect(role, name=None, **limits):
        secret = sqlite_server.client.create_token(name or role, role, **limits).token
        return cleanup.enter_context(Client(sqlite_server.url, secret, retry_for=0))

    return connect


def refusal(call, *arguments, **options):
    with pytest.raises(Refused) as refused:
        call(*arguments, **options)
    return refused.value


def test_a_tenants_token_fixes_the_group_and_the_prefix(sqlite_server, with_token):
    tenant = with_token("submitter", group="acme", id_prefix="acme-", kinds=["job"])
    first = tenant.submit("job")
    [second] = tenant.submit_many([{"kind": "job", "after": [first.id.removeprefix("acme-")]}])
    assert [(t.id[:5], t.group) for t in tenant.tasks()] == [("acme-", "acme")] * 2
    assert tenant.get(second.id.removeprefix("acme-")).after == [first.id]
    assert {each.stream for each in tenant.audit(task=first.id.removeprefix("acme-")).items} == {f"task/{first.id}"}

    sqlite_server.client.submit("job", 1, id="acme-taken"), sqlite_server.client.submit("job", id="other")
    for task_id in ("acme-taken", "other", "unused"):
        error = refusal(tenant.submit, "job", id=task_id)
        assert (error.status, error.problem.model_extra, "payload" in str(error)) == (409, {}, False)
    assert str(refusal(tenant.get, "other")) == str(refusal(tenant.get, "unborn")).replace("unborn", "other")
    assert str(refusal(tenant.submit, "job", after=["other"])) == str(
        refusal(tenant.submit, "job", after=["unborn"])
    ).replace("unborn", "other")
    for fields in ({"group": "rival"}, {"stages": [{"name": "a", "kind": "pay"}]}):
        assert refusal(tenant.submit, "job", **fields).status == 403


@pytest.mark.parametrize("role", ["submitter", "operator"])
def test_tenants_share_no_ids_by_default(server, cleanup, role):
    made = [server.client.create_token(str(n), role, group=group) for n, group in enumerate(["a", "a-b", "a:b", "a/b"])]
    tenants = [cleanup.enter_context(Client(server.url, each.token, retry_for=0)) for each in made]
    assert [each.id_prefix for each in made[:2]] == ["a:", "a-b:"]
    for token, tenant in zip(made, tenants, strict=True):
        assert tenant.get(tenant.submit("job", id=f"{token.id_prefix}1").id).group == token.group
        assert tenant.submit("job").id.startswith(token.id_prefix)
        assert refusal(tenant.submit, "job", id="plain").status == 409
    for (token, _), (_, other) in permutations(zip(made, tenants, strict=True), 2):
        taken, free = (str(refusal(other.submit, "job", id=token.id_prefix + end)) for end in "12")
        assert taken.replace(":1", ":2") == free


@given(st.text(min_size=1, max_size=200), st.text(min_size=1, max_size=3))
def test_no_groups_prefix_begins_with_that_of_another(group, more):
    assert not any(prefix_for(group + each).startswith(prefix_for(group)) for each in (more, ":", f":{more}"))


def test_a_tenant_cannot_go_before_the_turns_of_others(sqlite_server, with_token):
    tenant = with_token("operator", group="a")
    tenant.submit("job", id="a:1", priority=-1)
    assert refusal(tenant.submit, "job", priority=1).status == 403
    assert refusal(tenant.amend, "a:1", {"priority": 1}).status == 403
    assert refusal(tenant.set_schedule, "a:s", "@daily", {"kind": "job", "priority": 1}).status == 403
    tenant.cancel("a:1")
    assert refusal(tenant.resubmit, "a:1", changes={"priority": 1}).status == 403
    sqlite_server.client.submit("job", id="a:urgent", group="a", priority=5)
    assert tenant.cancel("a:urgent").priority == 5


def test_two_groups_cannot_have_prefixes_that_overlap(server):
    create = server.client.create_token
    create("a", "submitter", group="acme", id_prefix="acme-"), create("b", "operator", group="acme", id_prefix="acme-")
    for prefix in ("acme-eu-", "acme-", "ac"):
        assert refusal(create, "c", "submitter", group="eu", id_prefix=prefix).status == 409
    server.client.revoke_token("a"), server.client.revoke_token("b")
    create("c", "submitter", group="eu", id_prefix="acme-eu-")


def test_what_a_handler_submits_for_one_tenant_is_hidden_from_another(sqlite_server, with_token, cleanup):
    ours, theirs = with_token("submitter", "a", group="a"), with_token("operator", "b", group="b")
    ours.submit("job", id="a:1")
    attempt = cleanup.enter_context(Client(sqlite_server.url, sqlite_server.start_one("worker").token))
    made = [attempt.submit("job", id=each).id for each in (None, "plain", "b:1")]
    assert [refusal(theirs.get, each).status for each in made] == [404] * 3
    assert (list(theirs.tasks()), theirs.events().items) == ([], [])
    assert {each.id for each in with_token("viewer", group="a").tasks()} == {"a:1", *made}


def test_a_scoped_agent_cannot_speak_for_another(server, cleanup):
    admin = server.client
    other = cleanup.enter_context(Client(server.url, admin.create_token("other", "agent", queues=["theirs"]).token))
    admin.submit("job", id="t")
    other.heartbeat("worker")  # It comes first, so that its queues would be taken for those of the real one.
    item = server.start_one("worker")
    assert cleanup.enter_context(Client(server.url, item.token)).submit("job").queue == "default"
    admin.cancel("t")
    assert admin.heartbeat("worker", [item.attempt_id]).stop == [item.attempt_id]
    other.heartbeat("worker")  # From the real one, this would say that the work has stopped.
    assert sql(server.database_url, "SELECT agent, state FROM onward_leases") == [("worker", "told")]
    assert {each.name for each in admin.agents().items} == {"worker", "worker@other"}

    admin.submit("job", id="assigned", queue="theirs", assignee="worker@other")
    [own] = other.claim("worker").items
    other.start(own.id, own.attempt_id)
    assert other.heartbeat("worker", [own.attempt_id]).stop == []


def test_an_operator_cannot_move_a_task_out_of_its_scope(sqlite_server, with_token):
    operator = with_token("operator", queues=["ours"])
    operator.submit("job", id="t", queue="ours"), sqlite_server.client.submit("job", id="theirs")
    assert refusal(operator.amend, "t", {"queue": "finance"}).status == 403
    assert refusal(operator.amend, "t", {"after": ["theirs"]}).status == 422
    assert refusal(operator.set_schedule, "s", "@daily", {"kind": "job", "queue": "finance"}).status == 403
    assert (
        refusal(operator.set_schedule, "s", "@daily", {"kind": "job", "queue": "ours", "after": ["theirs"]}).status
        == 422
    )
    operator.cancel("t")
    assert refusal(operator.resubmit, "t", changes={"queue": "finance"}).status == 403
    assert (operator.resubmit("t").id, operator.set_queue("ours", concurrency=1).concurrency) == ("t~2", 1)


def test_an_agent_and_its_attempts_stay_in_the_scope_of_its_token(sqlite_server, with_token, cleanup):
    admin, agent = sqlite_server.client, with_token("agent", queues=["ours"], kinds=["job"])
    admin.submit("job", id="pay", queue="finance"), sqlite_server.run_one(result="the amount")
    admin.submit("job", queue="finance"), admin.submit("other", queue="ours")
    admin.submit("job", id="t", queue="ours", group="acme", after=["pay"])
    assert refusal(agent.claim, "a", queues=["finance"]).status == 403
    assert "does not hold all the queues" in admin.doctor().model_dump_json()

    admin.heartbeat("a")  # Another agent with its name serves every queue.
    [item] = agent.claim("a", limit=9, policies={"job": {"workflow": True}}, start_idempotent=True, process="p").items
    assert (item.id, item.after[0].omitted, item.after[0].result_json) == ("t", True, None)
    attempt = cleanup.enter_context(Client(sqlite_server.url, item.token))
    for fields in ({"kind": "other", "queue": "ours"}, {"kind": "job", "queue": "finance"}):
        assert refusal(attempt.submit, **fields).status == 403
        spawn = {"id": "t", "attempt_id": item.attempt_id, "spawn": {"name": "c", "task": fields}}
        assert [each.call_steps([spawn]).results[0].status for each in (agent, attempt)] == [403, 403]
    assert attempt.submit("job", queue="ours").group == "acme"


def test_an_agent_for_one_stage_works_on_it(sqlite_server, with_token):
    agent = with_token("agent", kinds=["review"])
    sqlite_server.client.submit("job", id="t", stages=[{"name": "a", "kind": "review"}, {"name": "b"}])
    [item] = agent.claim("a").items
    agent.start("t", item.attempt_id)
    assert (agent.finish("t", item.attempt_id).stage, agent.claim("a").items) == ("b", [])


def test_a_submitter_cancels_its_own_tasks_and_nothing_else(sqlite_server, with_token):
    ann, bob = with_token("submitter", "ann"), with_token("submitter", "bob")
    for name in "abc":
        ann.submit("job", id=name)
    assert (refusal(bob.cancel, "a").status, bob.act("cancel", ["a"]).results[0].status) == (403, 403)
    assert refusal(ann.act, "hold", ["a"]).status == 403
    assert (ann.cancel("a").status, ann.act("cancel", ["b"]).results[0].ok) == ("cancelled", True)
    assert (
        sqlite_server.onward("cancel", "c", ONWARD_TOKEN=ann.connection.authorization()["Authorization"][7:]).returncode
        == 0
    )
    until_status(ann, "c", "cancelled")


def test_the_feed_passes_what_it_may_not_show(sqlite_server, with_token):
    viewer = with_token("viewer", queues=["ours"])
    sqlite_server.client.submit_many(
        {"kind": "job", "id": str(n), "queue": "ours" if n == 1 else "other"} for n in range(4)
    )
    page = viewer.events()
    assert ([each.stream for each in page.items], page.next_cursor, viewer.events(after=4).next_cursor) == (
        ["task/1"],
        "4",
        None,
    )


def test_a_token_expires(start_server):
    server = start_server(clock=(clock := FakeClock()))
    soon = datetime.fromtimestamp(clock.now / 1e6, UTC) + timedelta(hours=1)
    made = server.client.create_token("short", "viewer", expires_at=soon)
    assert refusal(server.client.create_token, "past", "viewer", expires_at=soon - timedelta(hours=2)).status == 422

    def answer():
        return server.http.get("/v1/tasks", headers={"Authorization": f"Bearer {made.token}"})

    assert answer().status_code == 200
    clock.advance(3600)
    assert "expired at" in until(lambda: answer().json().get("detail"))


@pytest.mark.parametrize(
    ("role", "limits"), [("admin", {"queues": ["a"]}), ("agent", {"group": "a"}), ("viewer", {"kinds": []})]
)
def test_a_limit_that_would_not_hold_is_refused(sqlite_server, role, limits):
    assert refusal(sqlite_server.client.create_token, "t", role, **limits).status == 422


def test_the_commands_make_and_list_a_scoped_token(sqlite_server):
    options = ("--queue", "a", "--kind", "k", "--group", "g", "--id-prefix", "g-", "--expires", "30d")
    assert sqlite_server.onward("token", "create", "t", "--role", "submitter", *options).returncode == 0
    assert "queues a; kinds k; group g; ids g-" in sqlite_server.onward("token", "list").stdout

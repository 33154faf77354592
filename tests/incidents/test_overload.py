"""The overload that was not an outage, played against a blog that counts its writes."""

from datetime import datetime, timedelta
from urllib.request import ProxyHandler, build_opener

import pytest

from onward.agent import Agent
from onward.cli.demo.blog import Blog, Refusal
from onward.testing import serving
from support.forking import Forked
from support.waiting import until

JOBS = """
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener
from onward.agent import Agent

agent, fetch = Agent(), build_opener(ProxyHandler({})).open

def find(blog, context):
    try:
        return fetch(f"{blog}/posts/{context.key}").read().decode()
    except HTTPError as error:
        if error.code != 404:
            raise
        return False

@agent.task("publish", verify=find)
def publish(blog, context):
    fetch(f"{blog}/posts/{context.key}", b"")
"""
fetch = build_opener(ProxyHandler({})).open


@pytest.fixture
def blog():
    with Blog() as blog:
        yield blog


@pytest.fixture
def onward(blog):
    jobs = {}
    exec(JOBS, jobs)
    with serving(jobs["agent"]) as harness:
        yield harness


def route_alerts(client, closed=False):
    return [each for each in client.alerts(closed=closed).items if each.route]


def test_a_503_with_retry_after_recovers_on_the_same_route_with_no_outage_alert(onward, blog):
    blog.refusals.append(Refusal(503, retry_after="1"))

    task = onward.run("publish", blog.url, id="t", route="blog", verify=True)

    first, second = task.attempts
    assert (task.status, task.route, blog.requests["t"], blog.writes["t"]) == ("succeeded", "blog", 2, 1)
    assert (first.error.kind, first.error.http_status, first.error.retry_after) == ("transient", 503, 1)
    assert second.claimed_at - first.ended_at >= timedelta(seconds=1)
    assert first.attempt_id != second.attempt_id
    assert (onward.client.route("blog").verdict, route_alerts(onward.client, closed=True)) == ("healthy", [])


@pytest.mark.parametrize("safety", [{}, {"idempotent": True}, {"verify": True}], ids=str)
def test_a_401_is_tried_once(onward, blog, safety):
    blog.refusals.append(Refusal(401))
    task = onward.run("publish", blog.url, id="t", **safety)
    assert (task.status, len(task.attempts), blog.requests["t"], blog.writes["t"]) == ("failed", 1, 1, 0)
    assert onward.client.route("publish").verdict == "local_fault"


@pytest.mark.parametrize(("verify", "status"), [(True, "succeeded"), (False, "in_doubt")])
def test_a_write_whose_reply_is_lost_happens_once(onward, blog, verify, status):
    blog.loses_replies = True
    task = onward.run("publish", blog.url, id="t", verify=verify)
    assert (task.status, blog.writes["t"], task.evidence is not None) == (status, 1, verify)


@pytest.mark.parametrize(("verify", "status"), [(True, "succeeded"), (False, "in_doubt")])
def test_an_agent_killed_just_after_its_write_leaves_one(start_server, blog, tmp_path, cleanup, verify, status):
    server = start_server(lease=1.5)
    (tmp_path / "jobs.py").write_text(JOBS)

    def start_agent():
        return cleanup.enter_context(Forked(["agent", "jobs:agent", "--quiet"], server.environment, cwd=tmp_path))

    blog.answering.clear()
    doomed = start_agent()
    server.client.submit("publish", blog.url, id="t", verify=verify, verify_delay=0.1, retry={"backoff": 0})
    until(lambda: blog.writes["t"])
    doomed.kill()
    doomed.wait()
    blog.answering.set()
    start_agent()

    task = server.client.wait("t", 30)
    assert server.client.wait(server.client.submit("publish", blog.url).id, 30).status == "succeeded"
    assert (task.status, task.attempts[0].outcome, blog.writes["t"]) == (status, "reaped", 1)


@pytest.mark.parametrize("loses_replies", [True, False])
def test_a_target_that_shows_its_writes_late_gets_one(onward, blog, loses_replies):
    blog.lag, blog.loses_replies = 1, loses_replies

    task = onward.run("publish", blog.url, id="t", verify=True, verify_delay=1.1)

    assert (task.status, len(task.attempts), blog.writes["t"]) == ("succeeded", 2, 1)
    assert "after the run: absent" in onward.log("t")


def test_a_resubmission_finds_the_first_tasks_write_by_its_key(onward, blog):
    blog.loses_replies = True
    assert onward.run("publish", blog.url, id="t", verify=False).status == "in_doubt"
    onward.client.resolve("t", "failed", "It looked lost.")

    again = onward.wait(onward.client.resubmit("t", changes={"verify": True, "verify_delay": 0}).id)

    assert (again.id != "t", again.key, again.status, blog.writes) == (True, "t", "succeeded", {"t": 1})


def test_200_tasks_that_fail_together_spread_their_retries(blog):
    agent = Agent(slots=50)
    agent.task("publish")(lambda context: fetch(f"{blog.url}/posts/{context.key}", b"").close())
    blog.outage = Refusal(503)

    with serving(agent) as onward:
        client = onward.client
        client.submit_many({"kind": "publish", "idempotent": True, "retry": {"backoff": 600}} for _ in range(200))
        until(lambda: len(list(client.tasks(status="retrying"))) == 200)
        events = client.events(limit=1000).items

    finishes = [each for each in events if each.type == "Finished"]
    delays = [(datetime.fromisoformat(each.data["retry_at"]) - each.at).total_seconds() for each in finishes]
    assert (len(delays), blog.requests.total()) == (200, 200)
    assert {int(delay // 30) for delay in delays} == set(range(10, 20))


def test_a_lasting_outage_opens_one_alert_and_closes_it_on_recovery(onward, blog):
    client = onward.client
    blog.outage = Refusal(503)
    retry = {"backoff": 0.2, "max_backoff": 0.2, "max_attempts": 500}
    for task_id in "abc":
        onward.submit("publish", blog.url, id=task_id, route="blog", idempotent=True, verify=False, retry=retry)

    [alert] = until(lambda: route_alerts(client))
    seen = blog.requests.total()
    until(lambda: blog.requests.total() >= seen + 9)
    assert (alert.type, client.route("blog").verdict) == ("route_outage", "outage")
    blog.outage = None

    assert [onward.wait(task_id).status for task_id in "abc"] == ["succeeded"] * 3
    until(lambda: not route_alerts(client))
    assert [each.id for each in route_alerts(client, closed=True)] == [alert.id]
    assert blog.writes == dict.fromkeys("abc", 1)


def test_a_target_that_is_down_puts_nothing_in_doubt_and_its_route_in_outage(blog):
    exec(JOBS, jobs := {})
    agent = Agent(slots=20)
    agent.task("publish", verify=jobs["find"], retry={"max_attempts": 1})(jobs["publish"])
    blog.outage = Refusal(503)

    with serving(agent) as onward:
        client = onward.client
        client.set_breaker("publish", True, probe_interval=0.2)
        ids = [onward.submit("publish", blog.url).id for _ in range(100)]
        until(lambda: client.route("publish").held_since)
        until(
            lambda: (
                {each.reason or each.type for each in client.alerts().items} >= {"read_back_failing", "route_outage"}
            )
        )
        assert (client.route("publish").verdict, list(client.tasks(status="in_doubt")), blog.writes) == (
            "outage",
            [],
            {},
        )
        blog.outage = None

        assert {onward.wait(each).status for each in ids} == {"succeeded"}
        until(lambda: not client.alerts().items)
    assert blog.writes == dict.fromkeys(ids, 1)

import runpy
from pathlib import Path

import pytest

from onward.cli.demo.blog import Blog, Refusal
from onward.testing import serving
from support.waiting import until

EXAMPLE = Path(__file__).parents[2] / "examples" / "publish.py"
ARTICLE = {"title": "Launch", "body": "It is out."}


@pytest.fixture
def blog(monkeypatch):
    with Blog() as blog:
        monkeypatch.setenv("BLOG_URL", blog.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield blog


@pytest.fixture
def onward(blog):
    with serving(runpy.run_path(str(EXAMPLE))["agent"]) as harness:
        yield harness


def test_it_publishes_once_through_an_overload_and_a_lost_reply(onward, blog):
    blog.refusals.append(Refusal(503))
    blog.loses_replies = True

    task = onward.run("publish", ARTICLE, id="发布 #1", verify=True)

    assert (task.status, task.evidence) == ("succeeded", {"published": "发布 #1"})
    assert (blog.requests, blog.writes) == ({"发布 #1": 2}, {"发布 #1": 1})
    assert "publishing Launch" in onward.log(task.id)


def test_it_publishes_nothing_without_a_body_or_a_read_back(onward, blog):
    incomplete = onward.run("publish", {"title": "Launch"}, verify=True)
    blog.outage = Refusal(500)
    blind = onward.submit("publish", ARTICLE).id
    until(lambda: any(each.error for each in onward.client.get(blind).attempts))

    assert (incomplete.status, blog.requests) == ("failed", {})
    blog.outage = None
    assert (onward.wait(blind).status, blog.writes) == ("succeeded", {blind: 1})
    assert "payload.body: is required" in incomplete.attempts[0].error.message

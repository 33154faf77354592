"""Scene: the overload that was not an outage."""

from ..common import say
from .blog import Blog, Refusal
from .stage import Stage


def play(stage: Stage) -> None:
    stage.title("The overload that was not an outage")
    stage.tell(
        'A scheduled job met one "overloaded" reply and wrote nothing. The next run, on the same route, worked.\n'
        "Here a blog answers 503 once, and asks for a second's wait."
    )
    stage.agent("publisher", "publish", options=(f"--verify=publish={stage.script('find-post')}",))
    with Blog() as blog:
        _overload(stage, blog)
        _lost_reply(stage, blog)


def _overload(stage: Stage, blog: Blog) -> None:
    client = stage.client
    blog.refusals.append(Refusal(503, retry_after="1"))
    client.submit("publish", {"blog": blog.url}, id="monday", route="blog", verify=False, retry={"backoff": 0.1})
    stage.until(lambda: client.get("monday").status == "retrying" or blog.writes, "the blog refuses")
    route = client.route("blog")
    say(f"Route blog: {route.verdict}. {route.message}")
    stage.check(client.wait("monday", 60).status == "succeeded", "the retry should succeed")
    stage.onward("history", "monday")
    stage.check(not any(each.route for each in client.alerts(closed=True).items), "one failure is no outage")
    stage.tell("One retry, on the same route, and no outage alert.")


def _lost_reply(stage: Stage, blog: Blog) -> None:
    client = stage.client
    stage.tell(
        "Now the blog publishes, but its reply is lost. A blind retry would publish twice.\n"
        "The task tuesday reads its target back, and wednesday does not."
    )
    blog.loses_replies = True
    client.submit("publish", {"blog": blog.url}, id="tuesday", route="blog")
    client.submit("publish", {"blog": blog.url}, id="wednesday", route="blog", verify=False)
    ended = [client.wait(each, 60) for each in ("tuesday", "wednesday")]
    stage.check([task.status for task in ended] == ["succeeded", "in_doubt"], "only a read-back should settle it")
    say(f"tuesday succeeded, on the evidence {ended[0].evidence_json.text}")
    stage.onward("why", "wednesday")
    stage.onward("resolve", "wednesday", "--outcome", "succeeded", "--reason", "the post is on the blog")
    stage.check(blog.writes == {"monday": 1, "tuesday": 1, "wednesday": 1}, "each should be published once")
    stage.tell("Three posts, each published once.")

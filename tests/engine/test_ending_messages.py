import json

from standardwebhooks import Webhook

from onward.domain.alerts.endings import TaskSelection
from onward.domain.alerts.webhooks import MAX_PENDING, RETRY, DeliveryResult
from onward.domain.task import actions
from onward.engine.commands import alerts
from onward.engine.commands.tasks import Operate, Submit
from onward.engine.queries.alerts import list_webhooks
from support.receivers import Receiver
from support.waiting import until
from support.workbench import send_messages


def subscribe(bench, **selection):
    bench.run(
        alerts.set_webhook("app", "http://receiver.invalid/", "standard", None, (), "a", TaskSelection(**selection))
    )


def heard(bench, result=DeliveryResult()):  # noqa: B008
    return [(each["data"]["id"], each["type"]) for each in send_messages(bench, "app", lambda: result)]


def test_each_way_to_end_is_told_once_and_no_stage_or_doubt_is(bench):
    bench.finish(bench.running("before"))
    subscribe(bench)
    bench.finish(bench.running("staged", stages=[{"name": "a"}, {"name": "b"}]))
    assert heard(bench) == []
    bench.finish(bench.start_next())
    bench.fail(bench.running("failed"), "permanent")
    bench.running("doubted"), bench.lose_leases()
    bench.submit("expired", queue="nobody", expire_after=1), bench.clock.advance(2), bench.watch()
    assert heard(bench) == [("staged", "task.succeeded"), ("failed", "task.failed"), ("expired", "task.reaped")]
    bench.operate("doubted", actions.cancel)
    assert (heard(bench), heard(bench)) == ([("doubted", "task.cancelled")], [])


def test_it_selects_by_queue_kind_and_status_and_keeps_its_place_when_it_is_set_again(bench):
    subscribe(bench, queues=["a"])
    for task_id, queue, kind in [("t", "a", "x"), ("other queue", "b", "x"), ("other kind", "a", "y")]:
        bench.finish(bench.running(task_id, queue=queue, kind=kind))
    bench.fail(bench.running("other status", queue="a", kind="x"), "permanent")
    subscribe(bench, queues=["a"], kinds=["x"], statuses=["succeeded"])
    bench.watch()  # It opens an alert, which is not for this webhook.
    assert heard(bench) == [("t", "task.succeeded")]


def test_a_long_outage_raises_an_alert_and_loses_nothing(bench):
    subscribe(bench)
    ids = [f"t{number}" for number in range(MAX_PENDING + 200)]
    for commands in (
        [Submit(each, {"kind": "job"}, "a") for each in ids],
        [Operate(each, actions.cancel, "a", None, {"reason": None}) for each in ids],
    ):
        for start in range(0, len(ids), 20):
            bench.committer.commit(commands[start : start + 20])
    for _ in range(32):
        heard(bench, DeliveryResult("It is down.")), bench.clock.advance(1.5 * RETRY.max_backoff)
    assert [each.reason for each in bench.watch()] == ["webhook_failing"]
    assert bench.read(list_webhooks)[0].pending <= 300
    assert sorted(task_id for task_id, _ in heard(bench)) == sorted(ids)
    assert bench.watch() == []


def test_from_the_command_to_a_signed_message_without_content(server):
    with Receiver() as receiver:
        secret = server.onward("webhook", "set", "app", receiver.url, "--kind", "job").stdout.strip()
        server.client.submit("job", "a payload", id="t")
        task = server.run_one(result="a result")
        (message,) = receiver.wait_for(1)
        until(lambda: server.client.webhooks().items[0].last_success_at)
    data = Webhook(secret).verify(message.body, message.headers)["data"]
    assert data == {
        "id": "t",
        "queue": "default",
        "kind": "job",
        "status": "succeeded",
        "finished_at": data["finished_at"],
    }
    assert data["finished_at"][:19] == task.finished_at.isoformat()[:19] and b"a result" not in message.body
    assert "tasks; kinds job" in server.onward("webhook", "list").stdout
    assert "standard" in server.onward("webhook", "set", "bot", receiver.url, "--tasks", "--format", "slack").stderr
    assert json.loads(server.onward("webhook", "list", "--json").stdout)["items"][0]["tasks"]["kinds"] == ["job"]

"""The outbox, one commit at a time. Nothing here sends a request."""

import asyncio
import json

import pytest

from onward.domain.alerts.alert import Finding
from onward.domain.alerts.webhooks import MAX_PENDING, MAX_WEBHOOKS, RETRY, DeliveryResult
from onward.domain.errors import Conflict
from onward.domain.event import Stamp
from onward.engine.commands import alerts
from onward.engine.commands.alerts import remove_webhook
from onward.engine.engine import Engine
from onward.engine.maintenance import watchdog
from onward.engine.maintenance.deliveries import LEASE, deliver, settle_deliveries, take_deliveries
from onward.engine.queries.alerts import list_webhooks
from onward.engine.writer.unit_of_work import command
from onward.store.times import instant

DOWN = DeliveryResult("It is down.")


def set_webhook(bench, name="ops", url="http://receiver.invalid/"):
    bench.run(alerts.set_webhook(name, url, "standard", None, (), "admin"))


@pytest.fixture(autouse=True)
def ops(bench):
    set_webhook(bench)


def reconciling(bench, *causes):
    bench.clock.advance(0.1)
    findings = [Finding(type="task_failed", cause=cause, count=1, message=cause) for cause in causes]
    changes = bench.read(lambda db: list(watchdog.alert_changes(db, findings, Stamp(instant(db.now), "onward"))))
    return watchdog.carry_out(watchdog.Work([watchdog.Proposal(each) for each in changes]))


def alerting(bench, *causes):
    bench.run(reconciling(bench, *causes))


def send(bench, result=DeliveryResult()):  # noqa: B008
    if taken := bench.run(take_deliveries("ops")):
        bench.run(settle_deliveries(taken, [result]))
        message = json.loads(taken.deliveries[0].message)
        return f"{message['data']['message']} {message['type']}"
    return None


def drain(bench):
    return list(iter(lambda: send(bench), None))


def tally(bench):
    (listed,) = bench.read(list_webhooks)
    return listed.pending, listed.webhook.dropped


def test_a_failing_message_holds_back_only_its_own_alert(bench):
    alerting(bench, "a")
    alerting(bench, "b")
    assert send(bench, DOWN) == "a alert.opened"
    bench.clock.advance(1.5)
    assert [send(bench), send(bench)] == ["b alert.opened", None]
    bench.clock.advance(RETRY.backoff)
    assert [send(bench), send(bench), send(bench)] == ["a alert.opened", "a alert.closed", None]


def test_retry_after_rests_the_whole_webhook_until_it_is_set_again(bench):
    alerting(bench, "a", "b")
    send(bench, DeliveryResult("Slow down.", retry_after=100))
    bench.clock.advance(99)
    assert send(bench) is None
    bench.clock.advance(2)
    assert send(bench, DeliveryResult("Slow down.", retry_after=100)) == "a alert.opened"
    set_webhook(bench)
    assert send(bench) == "a alert.opened"


def test_a_message_is_never_given_up_and_its_failure_raises_an_alert(bench):
    alerting(bench, "a")
    for _ in range(40):
        assert send(bench, DOWN)
        bench.clock.advance(RETRY.max_backoff + 1)
    assert (send(bench, DOWN), tally(bench)) == ("a alert.opened", (1, 0))
    assert [each.reason for each in bench.watch()] == ["webhook_failing"]


def test_a_lease_keeps_others_off_until_it_lapses(bench):
    alerting(bench, "a", "b")
    lost = bench.run(take_deliveries("ops"))
    set_webhook(bench)
    assert bench.run(take_deliveries("ops")) is None
    bench.clock.advance(LEASE + 1)
    assert bench.run(take_deliveries("ops")).deliveries[0].id == lost.deliveries[0].id
    bench.run(settle_deliveries(lost, [DeliveryResult("Gone.", final=True)]))
    assert (bench.run(take_deliveries("ops")), tally(bench)) == (None, (2, 0))


def test_a_disabled_webhook_gets_what_it_missed_when_it_is_set_again(bench):
    alerting(bench, "a")
    send(bench)
    alerting(bench, "a", "b")
    send(bench, DeliveryResult("Gone.", final=True))
    alerting(bench, "b")
    bench.clock.advance(RETRY.max_backoff)
    assert (send(bench), tally(bench)) == (None, (2, 0))
    set_webhook(bench)
    assert drain(bench) == ["b alert.opened", "a alert.closed"]


def test_a_new_receiver_is_told_once_of_what_is_open(bench):
    bench.run(remove_webhook("ops"))
    alerting(bench, "over", "a")
    alerting(bench, "a")
    set_webhook(bench), set_webhook(bench, url="http://second.invalid/")
    assert drain(bench) == ["a alert.opened"]
    set_webhook(bench, url="http://second.invalid/")
    assert drain(bench) == []
    set_webhook(bench)
    assert drain(bench) == ["a alert.opened"]


def test_a_webhook_that_is_set_again_in_mid_try_is_not_disabled_by_that_try(bench):
    alerting(bench, "a")
    taken = bench.run(take_deliveries("ops"))
    set_webhook(bench)
    bench.run(settle_deliveries(taken, [DeliveryResult("Gone.", final=True)]))
    bench.clock.advance(RETRY.backoff + 1)
    assert send(bench) == "a alert.opened"


def test_a_clock_set_far_back_strands_no_message(bench):
    alerting(bench, "a")
    send(bench, DOWN)
    bench.clock.advance(-86400)
    assert send(bench) == "a alert.opened"


def test_a_full_outbox_drops_only_alerts_that_came_and_went_unheard(bench):
    alerting(bench, "told")
    send(bench)
    alerting(bench, "open")
    for outage in range(3):
        alerting(bench, "open", *(f"{outage} {number}" for number in range(MAX_PENDING // 2)))
        alerting(bench, "open")
    assert tally(bench) == (MAX_PENDING, 2 * MAX_PENDING + 2)
    assert [send(bench), send(bench)] == ["open alert.opened", "told alert.closed"]


def test_a_full_outbox_keeps_every_open_alert_and_the_end_of_one_that_is_on_its_way(bench):
    alerting(bench, "on its way")
    taken = bench.run(take_deliveries("ops"))
    alerting(bench, *map(str, range(MAX_PENDING + 2)))
    bench.run(settle_deliveries(taken, [DeliveryResult()]))
    assert tally(bench) == (MAX_PENDING + 3, 0)


def test_a_message_commits_with_its_alert_or_not_at_all(bench):
    @command
    def breaking(uow):
        reconciling(bench, "a").run(uow)
        raise RuntimeError

    with pytest.raises(RuntimeError):
        bench.run(breaking())
    assert tally(bench) == (0, 0)


def test_losing_the_view_of_alerts_sends_nothing_again(bench):
    alerting(bench, "a")
    send(bench)
    with bench.database.write() as db:
        db.run("DELETE FROM onward_alerts")
    alerting(bench, "a")
    assert send(bench) is None


def test_removing_a_webhook_drops_its_messages_even_in_mid_try(bench):
    alerting(bench, "a")
    taken = bench.run(take_deliveries("ops"))
    assert bench.run(remove_webhook("ops")).pending == 1
    bench.run(settle_deliveries(taken, [DOWN]))
    assert bench.read(list_webhooks) == []
    alerting(bench)
    set_webhook(bench)
    assert tally(bench) == (0, 0)


def test_webhooks_are_limited_in_number(bench):
    for number in range(1, MAX_WEBHOOKS):
        set_webhook(bench, str(number))
    with pytest.raises(Conflict):
        set_webhook(bench, "one more")
    set_webhook(bench)


def test_the_duty_does_not_write_when_nothing_is_due(bench):
    alerting(bench, "a")
    send(bench, DOWN)

    class Unwritable(Engine):
        async def run(self, command):
            raise AssertionError(command)

    async def one_round():
        engine = Unwritable(bench.database, bench.settings)
        async with engine.running():
            return await deliver(engine)

    assert asyncio.run(one_round()) == bench.settings.tick

import asyncio
import hashlib
import hmac
import logging
import time
from base64 import b64encode
from datetime import UTC, datetime
from itertools import repeat
from urllib.parse import parse_qs, urlsplit

import pytest
from standardwebhooks import Webhook

from onward.client import Client, Refused
from onward.engine.maintenance.deliveries import post
from onward.store.tables.webhooks import WebhookRow
from support.receivers import URL_TOKEN, Receiver
from support.sql import reading_role, sql
from support.waiting import until


@pytest.fixture
def receiver(cleanup):
    return lambda *arguments, **options: cleanup.enter_context(Receiver(*arguments, **options))


def open_alert(server, task_id="stuck"):
    server.client.submit("job", id=task_id, alert_after=0.01)


def state(server, name="ops"):
    return next(each for each in server.client.webhooks().items if each.name == name)


def test_an_alert_is_delivered_signed_as_it_opens_and_closes(start_server, database_url, receiver, caplog):
    caplog.set_level(logging.DEBUG)
    server, ops, other = start_server(database_url, lease=1), receiver(), receiver()
    secret = server.client.set_webhook("ops", ops.url).secret
    server.client.set_webhook("other", other.url, types=["task_failed"])
    open_alert(server)
    ops.wait_for(1)
    (alert,) = server.client.alerts().items
    server.client.cancel("stuck")
    requests = ops.wait_for(2)
    opened, closed = (Webhook(secret).verify(each.body, each.headers) for each in requests)
    assert (opened["type"], closed["type"]) == ("alert.opened", "alert.closed")
    assert opened["data"]["id"] == closed["data"]["id"] == alert.id
    assert (opened["data"]["type"], opened["data"]["tasks"]) == ("task_overdue", ["stuck"])
    assert requests[0].headers["webhook-id"] != requests[1].headers["webhook-id"]
    until(lambda: 'deliveries_total{outcome="delivered"} 2.0' in server.http.get("/metrics").text)
    assert (state(server).pending, state(server).origin, other.received) == (0, "http://127.0.0.1", [])
    assert state(server).last_success_at
    shown = server.http.get("/v1/webhooks").text + caplog.text + str(sql(database_url, "SELECT * FROM onward_events"))
    assert URL_TOKEN not in shown and secret not in shown


def test_a_pending_message_survives_a_kill_and_keeps_its_id(start_process, start_server, database_url, receiver):
    ops, first = receiver(503, headers={"Retry-After": "120"}), start_process(database_url, lease=1)
    secret = first.client.set_webhook("ops", ops.url).secret
    open_alert(first)
    assert until(lambda: state(first).last_error) == "The receiver answered HTTP 503."
    first.client.cancel("stuck")
    until(lambda: state(first).pending == 2)
    first.kill()
    assert URL_TOKEN not in first.log.read_text()
    ops.status = 200
    second = start_server(database_url, clock=lambda: time.time_ns() // 1000 + 121_000_000, lease=1)
    until(lambda: state(second).pending == 0)
    sent = [(each.headers["webhook-id"], Webhook(secret).verify(each.body, each.headers)) for each in ops.received]
    assert [message["type"] for _, message in sent] == ["alert.opened", "alert.opened", "alert.closed"]
    assert sent[0] == sent[1]


def test_a_hung_receiver_delays_neither_dispatch_nor_other_webhooks(start_server, database_url, receiver):
    server, hung, ops = start_server(database_url, lease=2), receiver(), receiver()
    hung.answering.clear()
    server.client.set_webhook("hung", hung.url)
    server.client.set_webhook("ops", ops.url)
    open_alert(server)
    hung.wait_for(1)
    assert server.run_one("stuck").status == "succeeded"
    assert ops.wait_for(2)[1].json["type"] == "alert.closed"
    assert (len(hung.received), state(server, "hung").pending, state(server, "hung").last_error) == (1, 2, None)


def test_two_servers_send_each_message_once(start_server, new_database, receiver):
    url, ops = new_database("postgres"), receiver()
    one, two = start_server(url, lease=1), start_server(url, lease=1)
    one.client.set_webhook("ops", ops.url)
    for number in range(3):
        open_alert(two, number)
        ops.wait_for(2 * number + 1)
        one.client.cancel(number)
        ops.wait_for(2 * number + 2)
    until(lambda: state(one).pending == 0)
    assert [each.json["type"] for each in ops.received] == ["alert.opened", "alert.closed"] * 3


def test_a_receiver_that_is_gone_disables_its_webhook_until_it_is_set_again(start_server, database_url, receiver):
    one, gone = start_server(database_url, lease=1), receiver(410)
    two = one if database_url.startswith("sqlite") else start_server(database_url, lease=1)
    one.client.set_webhook("ops", gone.url)
    open_alert(one)
    until(lambda: state(two).disabled)
    two.client.cancel("stuck")
    until(lambda: [each.reason for each in two.client.alerts().items] == ["webhook_failing"])
    assert (state(one).pending, state(one).disabled_reason) == (3, "The receiver answered HTTP 410.")
    assert "disabled" in two.client.test_webhook("ops").error
    assert "onward_webhooks_disabled 1.0" in two.http.get("/metrics").text
    listed = two.onward("webhook", "list").stdout
    assert (listed.splitlines()[1].split()[:2], "410" in listed, len(gone.received)) == (["ops", "disabled"], True, 1)
    gone.status = 200
    assert not two.client.set_webhook("ops", gone.url).disabled
    missed = [each.json["type"] for each in gone.wait_for(5)[1:] if each.json["data"]["tasks"] == ["stuck"]]
    assert missed == ["alert.opened", "alert.closed"]


def signature(key, text):
    return b64encode(hmac.new(key.encode(), text.encode(), hashlib.sha256).digest()).decode()


def test_each_bot_gets_its_own_body_and_signature(start_server, database_url, receiver):
    server = start_server(database_url, lease=1)
    slack, feishu, dingtalk = receiver(body=b"ok"), receiver(body=b'{"code":0}'), receiver(body=b'{"errcode":0}')
    server.client.set_webhook("slack", slack.url, format="slack")
    server.client.set_webhook("feishu", feishu.url, format="feishu", secret="abc")
    server.client.set_webhook("dingtalk", dingtalk.url, format="dingtalk", secret="SECabc")
    server.client.submit("job", queue="夜间", alert_after=0.01)
    until(lambda: all(each.last_success_at for each in server.client.webhooks().items))

    assert "夜间" in slack.received[0].json["blocks"][0]["text"]["text"]
    card = feishu.received[0].json
    assert "夜间" in card["card"]["elements"][0]["text"]["content"]
    assert card["sign"] == signature(f"{card['timestamp']}\nabc", "")
    assert abs(int(card["timestamp"]) - time.time()) < 3600
    query = {name: value for name, (value,) in parse_qs(urlsplit(dingtalk.received[0].path).query).items()}
    assert "夜间" in dingtalk.received[0].json["text"]["content"]
    assert (query["access_token"], query["sign"]) == (URL_TOKEN, signature("SECabc", f"{query['timestamp']}\nSECabc"))
    assert abs(int(query["timestamp"]) / 1000 - time.time()) < 3600


def test_a_failure_is_named_without_quoting_the_reply(sqlite_server, receiver):
    elsewhere = receiver()
    for format, target, expected in (
        ("feishu", receiver(body=b'{"code":19021,"msg":"%s"}' % URL_TOKEN.encode()), "code 19021: check the secret"),
        ("dingtalk", receiver(body=b'{"errcode":310000}'), "code 310000"),
        ("dingtalk", receiver(body=b'{"errcode":410100}'), "code 410100: too many messages"),
        ("dingtalk", receiver(body=b"[]"), "not a dingtalk bot's"),
        ("feishu", receiver(body=repeat(b" " * 4096)), "not a feishu bot's"),
        ("standard", receiver(307, headers={"Location": elsewhere.url}), "Redirects are not followed"),
        ("slack", receiver(404, URL_TOKEN.encode()), "HTTP 404"),
    ):
        sqlite_server.client.set_webhook("ops", target.url, format=format)
        trial = sqlite_server.client.test_webhook("ops")
        assert not trial.ok and expected in trial.error and URL_TOKEN not in trial.error
    assert elsewhere.received == []
    sqlite_server.client.set_webhook("ops", elsewhere.url.replace("http:", "https:"))
    assert "Cannot connect" in sqlite_server.client.test_webhook("ops").error


def test_a_try_ends_at_its_timeout(receiver):
    hung = receiver()
    hung.answering.clear()
    message = '{"type":"webhook.test","data":{"message":"hello"}}'
    sending = post(WebhookRow("ops", hung.url, "slack", None, "", 0, "admin"), "id", message, datetime.now(UTC), 0.1)
    assert asyncio.run(sending).error == "The receiver did not answer within 0.1s."


def test_only_an_admin_manages_webhooks_and_bad_input_is_not_repeated(sqlite_server, receiver):
    server, url = sqlite_server, receiver().url
    with Client(server.url, server.client.create_token("oncall", "operator").token) as oncall:
        for call in (
            lambda: oncall.set_webhook("ops", url),
            oncall.webhooks,
            lambda: oncall.test_webhook("ops"),
            lambda: oncall.remove_webhook("ops"),
        ):
            with pytest.raises(Refused) as refused:
                call()
            assert refused.value.status == 403
    for field, body in (
        ("url", {"url": url.replace("http:", "ftp:")}),
        ("url", {"url": url.removeprefix("http://")}),
        ("url", {"url": url + "\n x"}),
        ("secret", {"url": url, "secret": URL_TOKEN}),
        ("secret", {"url": url, "secret": URL_TOKEN, "format": "slack"}),
        ("format", {"url": url, "format": "teams"}),
        ("types.0", {"url": url, "types": ["overdue"]}),
    ):
        response = server.http.put("/v1/webhooks/ops", json=body)
        assert (response.status_code, response.json()["errors"][0]["field"]) == (422, field)
        assert URL_TOKEN not in response.text
    assert server.client.webhooks().items == []


def test_the_commands(sqlite_server, receiver):
    onward, ops = sqlite_server.onward, receiver()
    secret = onward("webhook", "set", "ops", ONWARD_WEBHOOK_URL=f" {ops.url}\r\n").stdout.strip()
    again = onward("webhook", "set", "ops", ops.url, "--type", "task_failed")
    assert again.returncode == 0 and "whsec_" not in again.stdout
    assert onward("webhook", "test", "ops").returncode == 0
    assert Webhook(secret).verify(ops.received[0].body, ops.received[0].headers)["type"] == "webhook.test"
    ops.status = 500
    failed = onward("webhook", "test", "ops")
    assert (failed.returncode, failed.stdout) == (1, "The receiver answered HTTP 500.\n")
    listed = onward("webhook", "list").stdout
    assert "task_failed" in listed and URL_TOKEN not in listed
    assert onward("webhook", "remove", "ops").returncode == 0
    assert sqlite_server.http.delete("/v1/webhooks/ops").status_code == 404


def test_no_reader_gets_a_webhooks_credentials(start_server, database_url, dialect, receiver):
    server, ops = start_server(database_url, lease=1), receiver(500)
    secret = server.client.set_webhook("ops", ops.url).secret
    open_alert(server)
    until(lambda: state(server).last_error)
    exported = server.onward("export", "-", "--database", database_url).stdout
    shown = [exported, *(server.http.get(path).text for path in ("/v1/webhooks", "/v1/events", "/v1/alerts"))]
    if dialect == "postgres":
        with reading_role(database_url) as (role, read):
            [(schema,)] = sql(database_url, "SELECT current_schema()")
            sql(database_url, f"GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO {role}")
            tables = read("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
            shown += [str(read(f"SELECT * FROM {name}")) for (name,) in tables]
            assert read("SELECT * FROM onward_keys") == []
            sql(database_url, f"GRANT INSERT ON onward_webhooks TO {role}")  # As a server under another role has.
            assert read("SELECT secret FROM onward_webhooks") == [(secret,)]
    assert "AlertOpened" in exported and not any(secret in each or URL_TOKEN in each for each in shown)


def test_a_server_closes_a_copied_file_to_other_users(start_server, tmp_path):
    (copy := tmp_path / "copy.db").touch()
    copy.chmod(0o644)
    start_server(f"sqlite:///{copy}")
    assert [each.stat().st_mode & 0o777 for each in tmp_path.glob("copy.db*")] == [0o640] * 3

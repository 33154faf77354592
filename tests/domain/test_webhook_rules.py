"""Pure rules: the hosts here are only text, and nothing is looked up or sent."""

import json
from datetime import UTC, datetime

import pytest

from onward.domain.alerts.alert import Alert, Finding
from onward.domain.alerts.webhook_formats import compose, judge
from onward.domain.alerts.webhooks import alert_message, asked_wait, check_host, retry_in

NOW = datetime(2027, 1, 1, tzinfo=UTC)


def body(format, text):
    alert = Alert("abc", 1, NOW, Finding(type="task_overdue", cause="x", count=1, message=text), NOW)
    return compose(format, None, "msg_1", alert_message(alert), NOW).body


@pytest.mark.parametrize(
    "host",
    [
        "169.254.0.1",
        "169.254.0.1.",
        "fe80::1%eth0",
        "::ffff:169.254.0.1",
        "2851995649",
        "0xa9fe0001",
        "0251.254.0.1",
        "64:ff9b::a9fe:1",
        "fd00:ec2::254",
        "100.100.100.200",
        "Metadata.Google.Internal.",
    ],
)
def test_link_local_and_metadata_hosts_are_refused_however_they_are_written(host):
    with pytest.raises(ValueError):
        check_host(host)


def test_loopback_private_and_named_hosts_are_allowed():
    assert all(check_host(host) is None for host in ("127.0.0.1", "::1", "10.0.0.5", "localhost", "1.example.com"))


def test_users_text_is_no_mention_and_no_link():
    text = '<!channel> <at user_id="all"></at> [pay](https://example.com) www.example.com'
    shown = '<!channel> <at user_id="all"></at> [pay](https[:]//example.com) www[.]example.com'
    slack, feishu, dingtalk = (json.loads(body(format, text)) for format in ("slack", "feishu", "dingtalk"))
    section = slack["blocks"][0]["text"]
    assert slack["text"] == "Onward alert abc opened: task_overdue"
    assert section["type"] == "plain_text"
    assert section["text"].endswith(shown.replace("<", "&lt;").replace(">", "&gt;"))
    assert feishu["card"]["elements"][0]["text"] == {"tag": "plain_text", "content": shown}
    assert (dingtalk["msgtype"], dingtalk["at"]) == ("text", {"isAtAll": False})
    assert dingtalk["text"]["content"].endswith(shown)


@pytest.mark.parametrize("character", ["&", "😀", "\x01", '"', "\n"])
def test_long_text_fits_each_bot(character):
    text = character * 30_000
    assert len(json.loads(body("slack", text))["blocks"][0]["text"]["text"]) <= 3000
    assert max(len(body("feishu", text)), len(body("dingtalk", text))) < 20_000


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("30", 30),
        ("Fri, 01 Jan 2027 00:02:00 GMT", 120),
        ("Fri Jan  1 00:02:00 2027", 120),
        ("9" * 999, 3600),
        ("Thu, 31 Dec 2026 00:00:00 GMT", 0),
        ("-5", 0),
        ("nan", 0),
        ("", 0),
    ],
)
def test_retry_after(header, seconds):
    assert asked_wait(header, NOW) == seconds


def test_only_a_receiver_that_is_gone_is_given_up_at_once():
    assert [judge("standard", status, b"", 0).final for status in (410, 404)] == [True, False]
    assert [retry_in(judge("standard", 401, b"", 0), 2, jitter) for jitter in (0, 1)] == [5, 10]
    assert retry_in(judge("dingtalk", 200, b'{"errcode":130101}', 0), 1, 0) == 600
    assert retry_in(judge("dingtalk", 200, b'{"errcode":410100}', 0), 1, 0) == 600

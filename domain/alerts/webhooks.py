"""Webhooks: what they are told, where they may point, and when a delivery is tried again."""

import json
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Literal, NamedTuple

from ..task.policy import RetryPolicy
from ..task.retries import backoff
from ..text import moment
from .alert import Alert

Format = Literal["standard", "slack", "feishu", "dingtalk"]

MAX_WEBHOOKS = 50
MAX_PENDING = 1000
"""For each webhook. Past it, the messages of alerts that came and went unheard are dropped."""
RETRY = RetryPolicy(backoff=5, max_backoff=3600)
"""Only its waits apply. A message is tried until it is accepted."""
OPENED = '{"type":"alert.opened"'
"""How a message about an alert that has opened begins."""
TIMEOUT = 20
"""Seconds for one try. Standard Webhooks asks for 15 to 30."""

# Each bot's own limit: about 1 a second, 100 a minute, and 20 a minute.
_GAP: dict[Format, float] = {"standard": 0, "slack": 1, "feishu": 0.7, "dingtalk": 3.2}
_GAP_AFTER_FAILURE = 1

_METADATA_NAMES = ("metadata", "metadata.google.internal", "metadata.goog", "metadata.tencentyun.com", "instance-data")
_METADATA_ADDRESSES = frozenset(map(ip_address, ("fd00:ec2::254", "100.100.100.200", "168.63.129.16", "192.0.0.192")))
_CARRY_IPV4 = tuple(map(ip_network, ("::ffff:0:0/96", "64:ff9b::/96")))


class DeliveryResult(NamedTuple):
    """How one try went. `error` is in our own words, since a reply or an exception may quote the URL."""

    error: str | None = None
    retry_after: float = 0
    final: bool = False
    """The receiver wants no more messages."""


class Pending(NamedTuple):
    id: str
    alert: str
    opens: bool
    attempts: int


def dispensable(pending: Sequence[Pending]) -> list[str]:
    """The messages to drop from a full outbox. The receiver still ends up with the right state of every alert.

    An opening goes only together with its closing. Those that were tried go last, since they may have arrived."""
    unclosed: dict[str, list[Pending]] = {}
    unheard: list[list[Pending]] = []
    for each in pending:
        if each.opens:
            unclosed.setdefault(each.alert, []).append(each)
        elif each.alert in unclosed:
            unheard.append([*unclosed.pop(each.alert), each])
    dropped: list[str] = []
    for messages in sorted(unheard, key=lambda messages: messages[0].attempts > 0):
        if len(pending) - len(dropped) > MAX_PENDING:
            dropped += (each.id for each in messages)
    return dropped


def check_host(host: str) -> None:
    """Raises ValueError. It judges the host as written, and looks nothing up."""
    name = host.lower().rstrip(".")
    try:
        address = ip_address(name.partition("%")[0])
    except ValueError:
        # Resolvers also accept decimal, octal and hex numbers, which could hide a refused address.
        if re.fullmatch(r"\d+|0x[0-9a-f]*", name.rpartition(".")[2]):
            raise ValueError("must write an IPv4 address as four decimal numbers, such as 10.0.0.5") from None
        refused = name in _METADATA_NAMES
    else:
        if isinstance(address, IPv6Address) and any(address in network for network in _CARRY_IPV4):
            address = IPv4Address(address.packed[-4:])
        refused = address.is_link_local or address in _METADATA_ADDRESSES
    if refused:
        raise ValueError("must not point at a link-local or cloud metadata address; give the receiver's own")


def alert_message(alert: Alert) -> str:
    """The standard body for an alert that is open, or has just closed. Bots' bodies are made from it."""
    data = {
        "id": alert.id,
        **alert.finding.model_dump(exclude={"cause"}),
        "opened_at": moment(alert.opened_at),
        "closed_at": alert.closed_at and moment(alert.closed_at),
    }
    return message("alert.opened" if alert.is_open else "alert.closed", alert.closed_at or alert.opened_at, data)


def trial_message(now: datetime) -> str:
    return message("webhook.test", now, {"message": "This webhook works. Messages will arrive here."})


def message(kind: str, at: datetime, data: object) -> str:
    return json.dumps({"type": kind, "timestamp": moment(at), "data": data}, separators=(",", ":"))


def asked_wait(retry_after: str, now: datetime) -> float:
    """The seconds that a Retry-After header asks for, up to our longest wait. 0 if it cannot be read."""
    try:
        if retry_after.strip().isdecimal():
            seconds = float(retry_after)
        else:
            at = parsedate_to_datetime(retry_after)
            seconds = (at.replace(tzinfo=at.tzinfo or UTC) - now).total_seconds()
    except (ValueError, OverflowError):
        return 0
    return min(max(seconds, 0), RETRY.max_backoff)


def retry_in(result: DeliveryResult, attempts: int, jitter: float) -> float:
    """Seconds until a message that failed is tried again."""
    return max(backoff(RETRY, attempts, jitter), result.retry_after)


def disabled_error(reason: str) -> str:
    return f"{reason} The webhook is disabled. Enable it again with `onward webhook set`."


def rest(format: Format, result: DeliveryResult) -> float:
    """Seconds for which the webhook is sent nothing else."""
    return max(_GAP[format], result.retry_after, _GAP_AFTER_FAILURE if result.error else 0)

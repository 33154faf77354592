"""Follows the log for the webhooks that hear of tasks that end.

Each has its own place in the log, which moves only as its outbox has room. So a slow receiver loses nothing, and
a task's own commit does no work for it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from ...domain.alerts.endings import MAY_END, TaskSelection, ended_as, ending_message
from ...domain.task.aggregate import TASK_PREFIX
from ...domain.task.events import Status
from ...projections import tasks as task_view
from ...store import log
from ...store.database import Connection
from ...store.tables import outbox, webhooks
from ...store.tables.outbox import Delivery
from ...store.tables.webhooks import WebhookRow
from ...store.times import instant
from ..repository import load_tasks
from ..writer.unit_of_work import UnitOfWork, command

_EVENTS_AT_ONCE = 4000
_MESSAGES_AT_ONCE = 200


class _Move(msgspec.Struct):
    status: Status | None = None


class Ending(NamedTuple):
    position: int
    stream: str
    message: str


class News(NamedTuple):
    webhook: WebhookRow
    endings: Sequence[Ending]
    position: int
    has_more: bool


def news(db: Connection) -> list[News]:
    following = [each for each in webhooks.every(db) if each.tasks and not each.disabled_reason]
    head = log.read_head(db) if following else None
    found: list[News] = []
    for webhook in following:
        assert head
        if webhook.position < head.position and not head.views_broken and outbox.untried(db, webhook.name) < 100:
            up_to = min(webhook.position + _EVENTS_AT_ONCE, head.position)
            endings = list(_endings(db, webhook, up_to))[: _MESSAGES_AT_ONCE + 1]
            up_to = endings.pop().position - 1 if len(endings) > _MESSAGES_AT_ONCE else up_to
            found.append(News(webhook, endings, up_to, up_to < head.position))
    return found


@command
def queue_news(uow: UnitOfWork, news: News) -> None:
    webhook, read = webhooks.named(uow.db, news.webhook.name), news.webhook
    if webhook and (webhook.position, webhook.tasks, webhook.disabled_reason) == (read.position, read.tasks, None):
        messages = [Delivery(f"msg_{uow.ids.sortable()}", each.stream, each.message) for each in news.endings]
        outbox.add(uow.db, webhook.name, messages)
        webhooks.put(uow.db, webhook._replace(position=news.position))
        uow.spend(len(messages))


def _endings(db: Connection, webhook: WebhookRow, up_to: int) -> Iterator[Ending]:
    wanted = TaskSelection.model_validate_json(webhook.tasks or "{}")
    ended: list[tuple[int, int, str, Status]] = []
    for position, at, stream, event_type, data in log.without_content(db, webhook.position, up_to, MAY_END):
        if stream.startswith(TASK_PREFIX) and (status := ended_as(event_type, _status_in(data))):
            ended.append((position, at, stream.removeprefix(TASK_PREFIX), status))
    routing = task_view.routing(db, ids := [each[2] for each in ended])
    routing |= {each.id: (each.spec.queue, each.plan.kind) for each in load_tasks(db, list(set(ids) - set(routing)))}
    for position, at, task_id, status in ended:
        if task_id in routing and wanted.matches(*routing[task_id], status):
            message = ending_message(task_id, *routing[task_id], status, instant(at))
            yield Ending(position, TASK_PREFIX + task_id, message)


def _status_in(data: str) -> Status | None:
    try:
        return msgspec.json.decode(data, type=_Move).status
    except msgspec.DecodeError:
        return None  # The scrubber reports a damaged event. It must not stop the messages after it.

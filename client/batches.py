"""Cuts any number of submissions into requests that the server's limits allow."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..protocol import limits, wire
from ..protocol.problems import Results
from ..protocol.submissions import Submission
from .connection import Call, given

Submissions = Iterable[Submission | Mapping[str, Any]]


def batch_calls(tasks: Submissions) -> Iterator[Call[Results]]:
    return map(_call, in_batches(_encoded(given(task) if isinstance(task, Submission) else task) for task in tasks))


def in_batches(items: Iterable[wire.RawJson]) -> Iterator[list[wire.RawJson]]:
    batch: list[wire.RawJson] = []
    size = values = 0
    for item in items:
        text = item.text.encode()
        item_values = 1 + len(text) - len(text.translate(None, b",[{"))  # No fewer than the server counts.
        size, values = size + len(text), values + item_values
        too_much = size > limits.MAX_BULK_BODY_BYTES // 2 or values > limits.MAX_BODY_VALUES // 2
        if batch and (too_much or len(batch) == limits.MAX_BATCH):
            yield batch
            batch, size, values = [], len(text), item_values
        batch.append(item)
    if batch:
        yield batch


def _encoded(task: Mapping[str, Any]) -> wire.RawJson:
    payload = task.get("payload")
    if not isinstance(payload, wire.RawJson):
        return wire.RawJson.of(task)
    # An exact payload is spliced in, where `of` would parse it.
    rest = wire.RawJson.of({name: value for name, value in task.items() if name != "payload"}).text[1:-1]
    return wire.RawJson(f'{{{rest}{"," if rest else ""}"payload":{payload.text}}}')


def _call(batch: list[wire.RawJson]) -> Call[Results]:
    return Call("POST", "/v1/tasks:batch", Results, {"tasks": batch})

"""From aggregates and records to replies."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import asdict

from ..domain import task as domain
from ..domain.event import Event as DomainEvent
from ..domain.json_text import NULL, OPAQUE_FIELDS
from ..domain.messages import own_message
from ..domain.task_events import FINAL
from ..engine.auditing import Changed
from ..engine.handover import Upstream
from ..engine.loading import Shown
from ..protocol import tasks, work
from ..protocol.wire import RawJson
from ..store.codec import to_event
from ..store.log import Record
from ..store.streams import describe
from ..store.times import instant

_HEADER = set(DomainEvent.model_fields)


def task(shown: Shown) -> tasks.Task:
    of = shown.task
    fields: dict[str, Any] = {
        **vars(of.plan),
        "id": of.id,
        "key": of.key,
        "status": of.status,
        "message": shown.waits_for.message if shown.waits_for else own_message(of),
        "reason": shown.waits_for and shown.waits_for.code,
        "held": of.hold is not None and of.status not in FINAL,
        "imported_from": getattr(of.submitted, "source", None),
        "purged": of.purged,
        "resubmits": of.submitted.resubmits,
        "resubmitted_as": of.successor,
        "window": of.spec.window and vars(of.spec.window),
        "alert_after": shown.rules.alert_after if of.spec.alert_after is None else of.spec.alert_after,
        "expire_after": of.spec.expire_after or shown.rules.expire_after,
        "version": of.version,
        "payload": RawJson(of.spec.payload),
        "route": of.plan.route or of.plan.kind,
        "retry": vars(of.plan.retry),
        "submitted_by": of.submitted.actor,
        "created_at": of.created_at,
        "started_at": of.started_at,
        "finished_at": of.finished_at,
        "progress": RawJson(shown.progress or NULL),
        "result": RawJson(of.result or NULL),
        "evidence": RawJson(of.evidence or NULL),
        "scheduled_for": of.submitted.scheduled_for,
        "stages": [stage.model_dump() for stage in of.plan.stages],
        "stage": of.stage,
        "round": of.run.round if of.run else 1,
        "stage_runs": [_stage_run(run) for run in of.runs],
        "attempts": [_attempt(each) for each in of.attempts],
    }
    return tasks.Task.model_validate(fields)


def _attempt(attempt: domain.Attempt) -> tasks.Attempt:
    report = attempt.report
    error = tasks.AttemptError(message=report.message, **vars(report.error)) if report and report.error else None
    return tasks.Attempt(
        number=attempt.number,
        attempt_id=attempt.attempt_id,
        agent=attempt.agent,
        claimed_at=attempt.claimed_at,
        started_at=attempt.started_at,
        ended_at=attempt.ended_at,
        stage=attempt.stage,
        round=attempt.round,
        outcome=attempt.outcome,
        error=error,
        decision=report and report.reason,
    )


def _stage_run(run: domain.Run) -> tasks.StageRun:
    return tasks.StageRun.model_validate(asdict(run) | {"result": RawJson(run.result or NULL)})


def assignment(of: domain.Task, upstream: Sequence[Upstream] = ()) -> work.Assignment:
    attempt, spec = of.attempts[-1], of.spec
    return work.Assignment(
        id=of.id,
        key=of.work_key,
        attempt_id=attempt.attempt_id,
        attempt=attempt.number,
        kind=spec.kind,
        queue=spec.queue,
        payload=RawJson(spec.payload),
        route=attempt.route,
        timeout=spec.timeout,
        verify=spec.verify,
        may_run=of.if_absent is None,
        requests_left=of.requests_left,
        stage=attempt.stage,
        round=attempt.round,
        results=[_stage_run(run) for run in of.latest_runs],
        rejection=(sender := of.sent_back_by) and _stage_run(sender),
        after=[
            work.Upstream(id=each.id, status=each.status, result=RawJson(each.result or NULL), omitted=each.omitted)
            for each in upstream
        ],
        scheduled_for=of.submitted.scheduled_for,
    )


def event(record: Record, changed: Changed | None = None) -> tasks.Event:
    try:
        data = _with_raw_json(to_event(record).model_dump(exclude=_HEADER))
    except ValueError as error:
        data = {"damaged": describe(error)}  # One bad event must not stop a reader of the log.
    return tasks.Event(
        position=record.position,
        stream=record.stream,
        version=record.version,
        type=record.type,
        at=instant(record.at),
        actor=record.actor,
        data=data,
        changed=changed,
    )


def _with_raw_json(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        name: RawJson(value) if name in OPAQUE_FIELDS and isinstance(value, str) else value
        for name, value in fields.items()
    }

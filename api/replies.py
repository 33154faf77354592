"""From aggregates and records to replies."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from msgspec.structs import asdict

from ..domain.event import Event as DomainEvent
from ..domain.json_text import NULL, OPAQUE_FIELDS
from ..domain.scopes import Scope
from ..domain.task import aggregate as domain
from ..domain.task.credentials import token_for
from ..domain.task.events import FINAL, Imported
from ..domain.task.policy import Policy
from ..domain.task.spec import spec_values
from ..domain.why.privacy import plain_words
from ..domain.why.reasons import own_message
from ..domain.workflow.journal import EMPTY, Journal, Step
from ..domain.workflow.steps import as_task, scope_of
from ..engine.queries.audit import Changed
from ..engine.queries.tasks import Upstream
from ..engine.repository import Shown
from ..protocol import tasks
from ..protocol.wire import RawJson
from ..store.log import Record
from ..store.recorder import to_event
from ..store.streams import describe
from ..store.times import instant

_ATTEMPT_FIELDS = tuple(name for name in tasks.Attempt.model_fields if name not in ("error", "decision"))
_NO_JOURNAL: dict[str, Any] = dict.fromkeys(("steps", "waits", "children", "signals"), ())
_HEADER = set(DomainEvent.model_fields)


def task(shown: Shown) -> dict[str, Any]:
    """A `tasks.Task`. Building the model would cost more than all the rest of a submit."""
    of, plan = shown.task, shown.task.plan
    return {
        "id": of.id,
        "key": of.key,
        "status": of.status,
        "message": shown.waits_for.message if shown.waits_for else own_message(of),
        "reason": shown.waits_for and shown.waits_for.code,
        "held": of.hold is not None and of.status not in FINAL,
        "purged": of.purged,
        "archived": shown.archived,
        "imported_from": of.submitted.source if isinstance(of.submitted, Imported) else None,
        "version": of.version,
        **spec_values(plan),
        "payload": RawJson(plan.payload),
        **_policy(of.policy_for(plan, None) if of.runs else of.policy),
        "stages": [vars(each) | _policy(of.policy_for(each, of.effect_of(each.name).declared)) for each in plan.stages],
        "followed": dict(of.followed),
        "route": plan.route or plan.kind,
        "alert_after": shown.rules.alert_after if plan.alert_after is None else plan.alert_after,
        "expire_after": plan.expire_after or shown.rules.expire_after,
        "submitted_by": of.submitted.actor,
        "resubmits": of.submitted.resubmits,
        "resubmitted_as": of.successor,
        "scheduled_for": of.submitted.scheduled_for,
        "created_at": of.created_at,
        "started_at": of.started_at,
        "finished_at": of.finished_at,
        "progress": RawJson(shown.progress or NULL),
        "result": RawJson(of.result or NULL),
        "evidence": RawJson(of.evidence or NULL),
        "stage": of.stage,
        "round": of.round,
        "stage_runs": [_stage_run(run) for run in of.runs],
        "attempts": [_attempt(each) for each in of.attempts],
        "parent": of.parent and of.parent.id,
        **(_NO_JOURNAL if of.journal is EMPTY else _journal(of, of.journal)),
    }


def _journal(of: domain.Task, journal: Journal) -> dict[str, Any]:
    found: dict[str, list[Any]] = {"steps": [], "waits": [], "children": []}
    for each in journal.in_order():
        found["steps" if each.type == "step" else "children" if each.type == "child" else "waits"].append(
            step(of, each)
        )
    signals = [asdict(each) | {"payload": RawJson(each.payload or NULL)} for each in journal.signals_in_order()]
    return found | {"signals": signals}


def step(of: domain.Task, step: Step, now: datetime | None = None) -> dict[str, Any]:
    """A `tasks.Step`. There may be thousands, so it has only the fields that apply."""
    error = step.error and step.status != "running" and tasks.AttemptError(message=step.message, **vars(step.error))
    fields: dict[str, Any] = {
        "key": step.effect.key,
        "tries": step.tries,
        "started_at": step.started_at,
        "finished_at": step.finished_at,
        "evidence": step.evidence and RawJson(step.evidence),
        "error": error,
        "decision": step.reason,
        "due_at": step.due_at,
        "verify": step.policy.verify,
        "arguments": step.arguments,
        "signal": step.signal,
        "child": step.child,
        "ended_as": step.ended_as,
    }
    fields = {name: value for name, value in fields.items() if value}
    if now and step.status == "running":
        fields.update(may_run=step.if_absent is None, requests_left=as_task(of, step).requests_left)
    elif now and step.due_at:
        fields["due_in"] = max((step.due_at - now).total_seconds(), 0)
    result = RawJson(step.result or NULL)
    return {"name": step.name, "type": step.type, "status": step.shown_status, "result": result, **fields}


def _policy(policy: Policy) -> dict[str, Any]:
    return asdict(policy) | {"retry": vars(policy.retry)}


def _attempt(attempt: domain.Attempt) -> dict[str, Any]:
    report = attempt.report
    return {
        **{name: getattr(attempt, name) for name in _ATTEMPT_FIELDS},
        "error": report and report.error and tasks.AttemptError(message=report.message, **vars(report.error)),
        "decision": report and report.reason,
    }


def _stage_run(run: domain.Run) -> dict[str, Any]:
    return asdict(run) | {"result": RawJson(run.result or NULL)}


def assignment(of: domain.Task, key: bytes, upstream: Sequence[Upstream] = ()) -> dict[str, Any]:
    """A `work.Assignment`. There is one for every task run, so it is a plain dict of the fields that apply."""
    attempt, spec, policy = of.attempts[-1], of.spec, of.policy
    fields: dict[str, Any] = {
        "id": of.id,
        "key": attempt.key,
        "attempt_id": attempt.attempt_id,
        "token": token_for(key, of.id, attempt.attempt_id),
        "attempt": attempt.number,
        "kind": spec.kind,
        "queue": spec.queue,
        "payload": RawJson(spec.payload),
        "route": attempt.route,
        "started": attempt.started_at is not None,
        "timeout": policy.timeout,
        "stage": attempt.stage,
    }
    if policy.verify or policy.retry.max_requests:
        fields.update(verify=policy.verify, may_run=of.if_absent is None, requests_left=of.requests_left)
    if of.runs:
        rejection = (sender := of.sent_back_by) and _stage_run(sender)
        fields.update(round=attempt.round, results=[_stage_run(run) for run in of.latest_runs], rejection=rejection)
    if policy.workflow:
        fields.update(step_scope=scope_of(of), steps=[step(of, each) for each in of.journal.steps.values()])
    if upstream:
        fields["after"] = [_upstream(each) for each in upstream]
    if spec.group:
        fields["group"] = spec.group
    if spec.traceparent:
        fields["traceparent"] = spec.traceparent
    if of.submitted.scheduled_for:
        fields["scheduled_for"] = of.submitted.scheduled_for
    return fields


def _upstream(of: Upstream) -> dict[str, Any]:
    """A result that is left out has no field, since null would pass for a result."""
    fields = of._asdict()
    result = RawJson(fields.pop("result") or NULL)
    return fields if of.omitted else {**fields, "result": result}


def event(record: Record, changed: Changed | None = None, *, scope: Scope | None) -> tasks.Event:
    try:
        data: dict[str, Any] = _with_raw_json(to_event(record).model_dump(exclude=_HEADER))
    except ValueError as error:
        data = {"damaged": describe(error)}  # One bad event must not stop a reader of the log.
    if scope and data.get("reasons"):
        data["reasons"] = [{"code": each["code"], "message": plain_words(each["code"])} for each in data["reasons"]]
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

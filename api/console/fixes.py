"""The button that does what a reason's `fix` says. Some cures, such as starting an agent, have none."""

import json
from typing import Any, NamedTuple

from ...protocol.diagnosis import Reason
from ...protocol.tasks import Task


class Button(NamedTuple):
    label: str
    path: str
    fields: dict[str, object]


def button_for(task: Task, reason: Reason) -> Button | None:
    def amend(label: str, **changes: object) -> Button:
        return Button(label, "act", {"action": "amend", **seen, "changes": json.dumps(changes)})

    def set_queue(label: str, **settings: object) -> Button:
        return Button(label, "queues", {"name": facts["queue"] or "", **settings})

    facts, seen = reason.evidence, {"id": task.id, "version": task.version}
    match reason.code if reason.fix else None:
        case "on_hold":
            return Button("Release it", "act", {"action": "release", **seen})
        case "not_due":
            return amend("Make it due now", not_before=None)
        case "outside_window":
            return amend("Remove its window", window=None)
        case "dependency_failed" if facts["to_resubmit"]:
            return Button(f"Resubmit {facts['to_resubmit']}", "act", {"action": "resubmit", "id": facts["to_resubmit"]})
        case "dependency_failed":
            return amend("Wait for the resubmissions instead", after=facts["after"])
        case "behind_others":
            return amend("Move it to the front", priority=facts["top_priority"] + 1)
        case "no_matching_agent" if facts["near_misses"]:
            swaps = ", ".join(f"{each['given']} to {each['meant']}" for each in facts["near_misses"])
            return amend(f"Change {swaps}", **_corrected(task, facts["near_misses"]))
        case "queue_paused":
            return set_queue(f"Resume queue {facts['queue']}", paused="false")
        case "concurrency_limit":
            limit = facts["held"] + 1
            return set_queue(f"Raise the limit to {limit}", concurrency=limit, was_concurrency=facts["limit"])
        case "rate_limit":
            return set_queue(
                "Remove the rate limit", rate="", was_rate=facts["rate"]["limit"], was_per=facts["rate"]["per"]
            )
        case "route_held":
            return Button("Switch the breaker off", "routes", {"name": facts["route"], "breaker": "false"})
        case _:
            return None


def _corrected(task: Task, misses: list[dict[str, str]]) -> dict[str, Any]:
    changes: dict[str, Any] = {each["field"]: each["meant"] for each in misses}
    if "labels" in changes:
        swaps = {each["given"]: each["meant"] for each in misses if each["field"] == "labels"}
        changes["labels"] = [swaps.get(label, label) for label in current_routing(task)["labels"]]
    return changes


def current_routing(task: Task) -> dict[str, Any]:
    """What an amendment would start from: the current stage's settings, where it has stages."""
    source = next((stage for stage in task.stages if stage.name == task.stage), task)
    return {"kind": source.kind, "labels": source.labels, "assignee": source.assignee}

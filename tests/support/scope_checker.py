"""Checks that no token has reached outside its scope, or acted after it expired. It imports nothing of Onward."""

from collections import Counter
from typing import NamedTuple

from .mix import AGENT_TOKENS, TENANTS

GRACE = 1_000_000
"""For so many microseconds, a server may honour a token that has expired."""


class Answer(NamedTuple):
    """What a tenant was told about a task. A list gives one for each task that it shows."""

    tenant: str
    verb: str
    task: str
    status: int


def check_scopes(log, evidence):
    """No task of the mix changes its queue or its group, so its first event says whose it is."""
    first = {stream[5:]: data for _, stream, version, *_, data in log if stream.startswith("task/") and version == 1}

    def is_within(tenant, task_id):
        scope, task = TENANTS[tenant], first[task_id]
        queue, group = task.get("queue", "default"), task.get("group")
        return (
            task_id.startswith(scope["id_prefix"])
            and queue in scope.get("queues", [queue])
            and group == scope.get("group", group)
        )

    found = []
    for _, stream, _, kind, _, actor, data in log:
        if actor in TENANTS and stream.startswith("task/"):
            named = [stream[5:], *(data.get("after", ()) if kind == "Submitted" else ())]
            found += [f"scope: {kind} by {actor} reached {each}" for each in named if not is_within(actor, each)]
    tried = Counter()
    for answer in evidence.answers:
        if answer.task not in first:
            found += [f"lost: {answer} is about a task that the log does not have"] * (answer.status < 300)
        elif is_within(answer.tenant, answer.task):
            tried["own"] += answer.status < 300
        else:
            tried["foreign"] += 1
            # Any other refusal would tell the tenant that the task exists.
            if answer.status not in ((403, 409, 422) if answer.verb == "submit" else (404,)):
                found.append(f"scope: {answer} is about a task outside the scope")
    evidence.tenants_tried += tried
    return found


def check_agents(log, evidence):
    """An agent runs only what it has claimed, so its claims are judged: by the queue, and by the stage's kind."""
    found, first, stage = [], {}, {}
    for _, stream, version, kind, at, actor, data in log:
        if at > evidence.expiries.get(actor, at) + GRACE:
            found.append(f"expired: {actor} caused {kind} in {stream} after it had expired")
        if version == 1:
            first[stream], stage[stream] = data, data.get("stage")
        if data.get("next_stage") and not data.get("out_of_rounds"):
            stage[stream] = data["next_stage"]["name"]
        if kind == "Claimed" and (scope := AGENT_TOKENS.get(name := actor.partition("-")[0])):
            evidence.scoped_claims[name] += 1
            task, agent = first[stream], data["agent"]
            own = next((each for each in task.get("stages", ()) if stage[stream] in (None, each["name"])), {})
            place = {"queues": task.get("queue", "default"), "kinds": own.get("kind") or task["kind"]}
            if any(place[field] not in allowed for field, allowed in scope.items()):
                found.append(f"outside: {agent} claimed {stream}, which has {place}")
            if not agent.endswith(f"@{actor}"):
                found.append(f"name: the agent {agent} is not named after its token {actor}")
    return found

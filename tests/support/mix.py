"""The work that the simulation and the real faults both run. It imports nothing of Onward.

A new feature joins both harnesses by being generated here."""

from random import Random

QUEUES = {
    "default": {"alert_after": 1, "group_concurrency": 6},
    "narrow": {"alert_after": 1, "concurrency": 4, "group_concurrency": 2},
    "harmless": {
        "alert_after": 1,
        "idempotent": True,
        "rate": {"limit": 200, "per": 1},
        "group_rate": {"limit": 2, "per": 0.2},
    },
}
GROUPS = {"default": {"small": {"group_concurrency": 1}}}
"""The groups that have limits of their own, by queue."""
TENANTS = {
    "acme": {"role": "submitter", "id_prefix": "a-", "group": "large"},
    "bolt": {"role": "operator", "id_prefix": "t", "group": "small"},
    "cove": {"role": "operator", "id_prefix": "t", "queues": ["narrow"]},
}
"""Their tokens. The scopes overlap, so that some tasks are kept from a tenant by only the prefix, group or queue."""
AGENT_TOKENS = {
    "some_queues": {"queues": ["default", "harmless"]},
    "some_kinds": {"kinds": ["careful", "safe", "post", "flow"]},
}
"""The scopes of some agents. A token has one of these names, which a dash and a number may follow."""
HANDLERS = {
    "plain": {},
    "careful": {"idempotent": False},
    "safe": {"idempotent": True},
    "post": {"verify": True},
    "check": {"idempotent": True},
    "script": {},
    "flow": {"workflow": True},
}
"""What the agents' code declares, by kind."""
CHILD_TIMING = {"retry": {"backoff": 0.1, "max_backoff": 1, "deadline": 20}, "verify_delay": 1.5}
SCHEDULE = "tick"
TASKS_WHERE = "SELECT id FROM onward_tasks WHERE"
ATTENTION = [
    ("lane IN (SELECT id FROM onward_lanes WHERE gate IN ('needs_decision', 'needs_approval'))", 0.5),
    ("held_by IS NOT NULL", 0.6),
    ("failed_at IS NOT NULL", 0.1),
    ("status = 'succeeded' AND stage IS NOT NULL", 0.25),
    ("status IN ('succeeded', 'cancelled')", 0.1),
    ("status IN ('pending', 'retrying', 'claimed', 'running')", 0.1),
    ("kind = 'flow' AND finished_at IS NULL", 0.3),
    ("lane IN (SELECT id FROM onward_lanes WHERE gate = 'awaiting_children')", 0.3),
    ("kind = 'flow' AND status IN ('failed', 'cancelled')", 0.15),
    ("stage > 's0' AND status IN ('pending', 'retrying', 'failed', 'cancelled')", 0.15),
]
"""The tasks that an operator looks at, each with the chance of that in one turn."""
KINDS = ["plain", "plain", "careful", "safe", "safe", "post", "post", "post", "script", "flow"]
DELICATE = [
    [{"kind": "careful", "idempotent": True}, {"kind": "careful", "idempotent": True}, {"kind": "careful"}],
    [{"kind": "careful"}, {"kind": "script", "on_failure": "s0"}],
    [{"kind": "script", "on_failure": "s0"}],
    [{"kind": "post"}, {"kind": "check"}],
    [{"kind": "post"}, {"kind": "post", "on_failure": "s1"}],
    [{"manual": True}, {"manual": True, "on_failure": "s0"}],
    [{"manual": True}, {"kind": "careful"}, {"kind": "script", "on_failure": "s0"}],
    [{"kind": "careful", "idempotent": True}, {"kind": "check", "idempotent": True, "on_failure": "s0"}],
    [{"kind": "safe", "idempotent": True}, {"manual": True}, {"kind": "plain", "idempotent": True}],
]
"""Stages in which features meet, and which chance alone would seldom make."""


def submission(random, number, timing):
    """`timing` holds the durations, which differ between a fake clock and a real one."""
    task = {"id": f"t{number}", "payload": payload(f"t{number}"), **work(random, timing)}
    if number and random.random() < 0.15:
        task["after"] = [f"t{random.randrange(max(number - 8, 0), number)}" for _ in range(random.randint(1, 2))]
        task["after_mode"] = random.choice(["succeeded", "succeeded", "finished"])
    task |= [{}, {"group": "large"}, {}, {"group": "large"}, {"group": "small"}][number % 5]
    if random.random() < 0.05:
        task["expire_after"] = 5
    return task


def tenant_submission(random, tenant, number, timing, other):
    """A few name a place outside the scope, or wait for `other`, which may be anyone's."""
    scope = TENANTS[tenant]
    task_id = f"{scope['id_prefix']}{tenant}{number}"
    task = {"id": task_id, "payload": payload(task_id), **work(random, timing)}
    if random.random() < 0.15:
        task["group"] = random.choice(["large", "small"])
    elif "queues" in scope:
        task["queue"] = random.choice(scope["queues"])
    return task | ({"after": [other]} if other and random.random() < 0.2 else {})


def payload(owner):
    """Each is unlike all others, so that its copies can be found."""
    return f"<content of {owner}>"


def imported(random, number):
    """The rows that another system has for one task, as it goes on. Each is a record of `POST /v1/imports`."""
    task = {"id": f"i{number}", "kind": random.choice(["careful", "safe"]), "queue": "default"}
    statuses = random.choice([["pending", "in_doubt", "succeeded"], ["in_doubt", "pending"], ["succeeded", "pending"]])
    return [task | {"payload": payload(task["id"]), "status": each, "source_rows": [each]} for each in statuses]


def program(key):
    """The calls of the workflow with this key, as (call, name, details). A call of `step` has one or two names."""
    random, calls = Random(key), []
    for number in range(random.randint(2, 4)):
        call = random.choice(["step"] * 5 + ["sleep", "wait", "wait"] + ["spawn"] * 2 * ("~k" not in key))
        if call == "step":
            policy = random.choice([{}, {}, {"idempotent": True}, {"verify": True}])
            calls.append((call, [f"s{number}{each}" for each in "ab"[: random.choice([1, 1, 2])]], policy))
        elif call == "spawn":
            child = {"kind": random.choice(["careful", "safe", "flow"]), "payload": "child", **CHILD_TIMING}
            calls.append((call, f"c{number}", {"task": child, "detached": random.random() < 0.2}))
        else:
            details = {"seconds": 0.5} if call == "sleep" else random.choice([{"timeout": 1}, {"alert_after": 1}])
            calls.append((call, f"w{number}", details))
    return calls


def work(random, timing):
    if random.random() < 0.2:
        return {"kind": "flow", "queue": random.choice(list(QUEUES)), **timing}
    task = {**_effect(random), "queue": random.choice(["default"] * 4 + ["narrow", "harmless"]), **timing}
    if random.random() < 0.5:
        names = [f"s{index}" for index in range(random.randint(2, 4))]
        task["stages"] = [_stage(random, names[: index + 1]) for index in range(len(names))]
        task["max_rounds"] = random.randint(1, 3)
    elif random.random() < 0.75:
        task = {"kind": "plain", "queue": "default", **timing}
        task["stages"] = [{"name": f"s{index}", **each} for index, each in enumerate(random.choice(DELICATE))]
    return task


def _effect(random):
    own = random.choice([{}] * 6 + [{"idempotent": True}] * 3 + [{"idempotent": False}, {"verify": False}])
    return {"kind": random.choice(KINDS), **own}


def _stage(random, so_far):
    role = random.choice([{"manual": True}, {"kind": "check"}]) if random.random() < 0.35 else _effect(random)
    return {"name": so_far[-1], **role} | ({"on_failure": random.choice(so_far)} if random.random() < 0.4 else {})


def behaviour(random, kind, stage):
    """Whether an attempt writes, and how it ends."""
    if stage and random.random() < {"check": 0.4, "post": 0.1}.get(kind, 0):
        return True, "rejected"
    endings = ["succeeded"] * 12 + ["busy", "lost_reply", "failed", "refused"] + ["killed"] * 12 * (kind == "script")
    ending = random.choice(endings)
    return ending == "succeeded" or (ending != "busy" and random.random() < 0.7), ending


def redo(random, stage):
    """A stage that a rejection at this one can name."""
    return f"s{random.randint(0, int(stage[1:]))}"


def _new_payload(random, task):
    """For some of the tasks that have a manual stage. The tag shows the change in the log, even after a purge."""
    if not any(dict(each)["manual"] for each in task["stages"]) or random.random() < 0.8:
        return {}
    edition = f"edition-{random.getrandbits(40)}"
    return {"changes": {"payload": payload(edition), "tags": [edition]}}


def order(random, task):
    """What an operator does on seeing a task, as the fields of `POST /v1/tasks:act`."""
    about = {"stage": task["stage"], "round": task["round"]}
    back = {"redo": redo(random, task["stage"])} if task["stage"] and random.random() < 0.3 else {}
    swap = _new_payload(random, task)
    if task["status"] in ("succeeded", "failed", "cancelled", "reaped"):
        names = [each["name"] for each in task["steps"]]
        anew = {"redo_steps": random.sample(names, random.randint(0, 1))} if names and random.random() < 0.4 else {}
        return {"action": "resubmit", "force": random.random() < 0.15, **anew, **swap}
    if swap and task["status"] in ("pending", "retrying"):
        return {"action": "amend", **swap}
    if task["held"] and random.random() < 0.85:
        return {"action": "release"}
    if task["status"] == "in_doubt":
        outcome = random.choice(["retry", "failed", "failed", "succeeded"])
        about["attempt"] = len(task["attempts"])
        if doubted := [each["name"] for each in task["steps"] if each["status"] == "in_doubt"]:
            return {"action": "resolve", "outcome": outcome, "step": random.choice(doubted), **about}
        return {"action": "resolve", "outcome": outcome, **about} | (back if outcome == "failed" else {})
    if task["reason"] in ("needs_approval", "needs_decision"):
        return {"action": "approve", **about} if random.random() < 0.6 else {"action": "reject", **about, **back}
    if task["reason"] == "awaiting_children":
        return {"action": "cancel"}
    if task["reason"] == "awaiting_signal" or (task["kind"] == "flow" and random.random() < 0.8):
        return {"action": "signal", "key": f"signal-{random.getrandbits(40)}"}
    return {"action": random.choice(["cancel", "hold", "hold"])}

"""The reasons for which a task waits, in order of precedence."""

from typing import Literal, get_args

Code = Literal[
    "damaged_record",
    "on_hold",
    "needs_decision",
    "needs_approval",
    "dependency_failed",
    "dependency_pending",
    "not_due",
    "outside_window",
    "queue_paused",
    "route_held",
    "no_agents",
    "no_matching_agent",
    "agents_offline",
    "agents_not_claiming",
    "concurrency_limit",
    "rate_limit",
    "agents_busy",
    "behind_others",
    "ready",
]
RANK: dict[Code, int] = {code: rank for rank, code in enumerate(get_args(Code))}

IN_LINE: frozenset[Code] = frozenset({"concurrency_limit", "rate_limit", "agents_busy", "behind_others", "ready"})
"""Nothing is wrong with a task that waits for one of these: its turn has not come."""

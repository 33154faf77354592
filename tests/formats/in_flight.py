"""Run by the released version, which has format 1: leaves tasks in flight in a database, and notes what it showed."""

import json
import sys
from pathlib import Path

from onward.api.temporary import temporary_server
from onward.client import Client
from onward.engine.settings import Settings
from onward.store import schema

assert schema.latest_format() == 1
TWO = [{"name": "deposit"}, {"name": "balance"}]
SUBMISSIONS = {
    "running": {"kind": "running", "stages": TWO, "verify": True, "verify_delay": 0},
    "claimed": {"kind": "claimed", "stages": TWO},
    "round 2": {"kind": "round 2", "stages": TWO[:1], "verify": True, "verify_delay": 0},
    "rework": {"kind": "rework", "stages": TWO},
    "waiting": {"kind": "waiting", "stages": TWO, "idempotent": True, "retry": {"max_attempts": 9}},
    "gave up": {"kind": "gave up", "stages": TWO, "verify": True, "verify_delay": 0},
    "plain": {"kind": "plain", "queue": "q", "idempotent": False, "retry": {"max_requests": None}},
    "safe": {"kind": "safe", "queue": "q"},
    "failed": {"kind": "failed"},
    "dependent": {"kind": "dependent", "after": ["failed"]},
}

with temporary_server(sys.argv[1], Settings(lease=600)) as server, Client(server.url, server.token) as client:

    def take(kind, start=True):
        (item,) = client.claim("old", kinds=[kind], verifies=[kind]).items
        start and client.start(item.id, item.attempt_id)
        return item.id, item.attempt_id

    client.set_queue("q", idempotent=True, retry={"backoff": 0, "max_requests": 50})
    assert all(each.ok for each in client.submit_many({"id": id, **each} for id, each in SUBMISSIONS.items()))
    take("running"), take("claimed", start=False)
    client.finish(*take("round 2"), "rejected", redo="deposit")
    client.finish(*take("round 2"), "failed", error={"message": "Timed out.", "http_status": 504, "retry_after": 0})
    client.amend("round 2", {"not_before": None})
    client.finish(*take("rework")), client.finish(*take("rework"), "rejected", redo="deposit")
    client.finish(*take("gave up"), "failed", error={"message": "No.", "http_status": 400}), client.resubmit("gave up")
    client.finish(*take("failed"), "failed"), client.resubmit("failed")
    shown = {
        "submissions": SUBMISSIONS,
        "tasks": [each.model_dump(mode="json", exclude={"message", "reason", "version"}) for each in client.tasks()],
        "retry": client.queue("q").retry.model_dump(),
    }
    Path(sys.argv[2]).write_text(json.dumps(shown))

"""Its tasks do the work of the ledger's agent, and write to the same ledger."""

import json
import os
import sys
from types import SimpleNamespace

from django.db import transaction

from support.ledger_agent import plain_work

try:
    from django.tasks import task
except ImportError:
    from django_tasks import task


@task
def plain():
    _work("plain")


@task
def careful():
    _work("careful")


@task
def safe():
    _work("safe")


def _work(kind):
    task_id, attempt_id, key = (os.environ[f"ONWARD_{name}"] for name in ("TASK_ID", "ATTEMPT_ID", "TASK_KEY"))
    plain_work(SimpleNamespace(id=task_id, attempt_id=attempt_id, key=key, kind=kind, stage=None))


def serve():
    """As a web process. Each line asks for one transaction, and the answer follows its end."""
    for line in sys.stdin:
        asked, enqueued = json.loads(line), {}
        with transaction.atomic():
            for queue, each in zip(asked["queues"], (plain, careful, safe), strict=True):
                with transaction.atomic():
                    task_id = each.using(queue_name=queue).enqueue().id
                    if each.name == asked["undone"]:
                        transaction.set_rollback(True)
                    else:
                        enqueued[task_id] = {"kind": each.module_path, "queue": queue}
            transaction.set_rollback(not asked["commits"])
        print(json.dumps(enqueued), flush=True)

from contextlib import closing

import pytest

from onward.domain.errors import Conflict
from onward.engine.commands.tasks import Resubmit
from support.workbench import Workbench

CAN_VERIFY = {"verifies": ["job"]}


@pytest.fixture
def bench(new_database):
    """These are the domain's rules, which are the same on both databases."""
    with closing(Workbench(new_database("sqlite"))) as made:
        yield made


def delay(task):
    return (task.due_at - task.updated_at).total_seconds()


def next_attempt(bench, task):
    bench.clock.advance(delay(task) + 0.01)
    return bench.start_next(**CAN_VERIFY)


@pytest.mark.parametrize(
    ("fields", "error", "status"),
    [
        ({}, {"http_status": 503, "effects": "none"}, "retrying"),
        ({}, {"http_status": 503}, "in_doubt"),
        ({"retry": {"max_attempts": 1}}, {"http_status": 503}, "in_doubt"),
        ({"retry": {"on": ()}}, {"http_status": 503}, "in_doubt"),
        ({"idempotent": True}, {"http_status": 503}, "retrying"),
        ({"idempotent": True, "retry": {"on": ()}}, {"http_status": 503}, "failed"),
        ({"verify": True}, {"http_status": 503}, "retrying"),
        ({"idempotent": True}, {"http_status": 401}, "failed"),
        ({"verify": True}, {"http_status": 401}, "failed"),
        ({"idempotent": True}, {}, "failed"),
        ({"idempotent": True, "retry": {"on": ("unknown",)}}, {}, "retrying"),
        ({"retry": {"on": ("unknown",)}}, {}, "in_doubt"),
        ({"verify": True}, {"read_back": "cannot_tell", "effects": "none"}, "retrying"),
        ({}, {"type": "killed"}, "in_doubt"),
        ({}, {"type": "stopped"}, "in_doubt"),
        ({"idempotent": True}, {"type": "killed"}, "retrying"),
        ({"verify": True}, {"type": "killed"}, "retrying"),
    ],
)
def test_the_decision(bench, fields, error, status):
    bench.submit("a", **fields)
    task = bench.fail(bench.start_next(**CAN_VERIFY), **error)
    assert (task.status, bool(task.note)) == (status, True)


def test_retry_after_is_a_floor_and_past_the_deadline_a_failure(bench):
    task = bench.fail(bench.running("a", idempotent=True), http_status=429, retry_after=3000)
    assert 3000 <= delay(task) <= 3600
    task = bench.fail(next_attempt(bench, task), http_status=429, retry_after=700)
    assert task.status == "failed"
    assert "Retry-After asks for 11m 40s, which would pass the retry deadline of 1h" in task.note


@pytest.mark.parametrize("retry_after", [None, 100])
def test_tasks_that_fail_together_spread_their_retries(bench, retry_after):
    for number in range(200):
        bench.submit(str(number), idempotent=True)
    delays = [
        delay(bench.fail(bench.start(t), http_status=503, retry_after=retry_after)) for t in bench.claim(limit=200)
    ]
    assert min(delays) >= (retry_after or 15)
    assert max(sum(abs(each - other) < 0.5 for other in delays) for each in delays) < 30


def test_requests_are_capped_and_multiplying_layers_are_named(bench):
    task = bench.fail(bench.running("a", idempotent=True, retry={"max_requests": 6}), http_status=503, requests=3)
    assert (task.status, task.requests_left) == ("retrying", 3)
    task = bench.fail(next_attempt(bench, task), http_status=503, requests=3)
    assert task.status == "failed"
    assert "max_requests of 6" in task.note and "2 attempts made 6 requests" in task.note
    assert len({each.attempt_id for each in task.attempts}) == 2


def test_a_verify_task_goes_only_to_an_agent_that_can_read_back(bench):
    bench.submit("a", verify=True)
    assert bench.claim() == []
    (reason,) = bench.why("a")
    assert "lacks a read-back" in reason.message and "--verify job=COMMAND" in reason.fix
    assert bench.finish(bench.start_next(**CAN_VERIFY)).status == "in_doubt"


@pytest.mark.parametrize(("error", "fields"), [({}, {}), ({"http_status": 503}, {"retry": {"max_attempts": 1}})])
@pytest.mark.parametrize("found", [True, False])
def test_a_verify_task_is_read_back_before_it_is_closed(bench, error, fields, found):
    bench.submit("a", verify=True, verify_delay=90, **fields)
    task = bench.fail(bench.start_next(**CAN_VERIFY), read_back="absent", **error)
    assert (task.status, task.if_absent, delay(task)) == ("retrying", "failed", 90)
    task = next_attempt(bench, task)
    task = bench.finish(task, evidence='"there"') if found else bench.fail(task, read_back="absent", effects="none")
    assert task.status == ("succeeded" if found else "failed")


@pytest.mark.parametrize("idempotent", [False, True])
def test_absent_permits_a_run_after_a_lost_attempt_only_if_idempotent(bench, idempotent):
    bench.submit("a", verify=True, idempotent=idempotent, expire_after=1)
    bench.start_next(**CAN_VERIFY)
    bench.lose_leases()
    assert delay(bench.task("a")) >= 60
    bench.clock.advance(3600)
    bench.watch()
    task = bench.start_next(**CAN_VERIFY)
    assert task.if_absent == (None if idempotent else "in_doubt")
    if not idempotent:
        assert bench.fail(task, read_back="absent", effects="none").status == "in_doubt"


def test_read_backs_that_are_lost_end_in_doubt_at_the_deadline(bench):
    bench.submit("a", verify=True, verify_delay=0, retry={"deadline": 100, "backoff": 20, "max_backoff": 20})
    began = bench.start_next(**CAN_VERIFY).updated_at
    bench.lose_leases()
    while (task := bench.task("a")).status == "retrying":
        assert next_attempt(bench, task).if_absent == "in_doubt"
        bench.lose_leases()
    assert (task.status, task.budget.runs) == ("in_doubt", 1)
    assert 100 < (task.updated_at - began).total_seconds() < 110


def test_neither_amend_nor_resubmit_skips_the_verify_delay(bench):
    bench.submit("a", verify=True, retry={"backoff": 500})
    task = bench.fail(bench.start_next(**CAN_VERIFY), http_status=503)
    assert bench.why("a")[0].fix is None
    assert delay(bench.amend("a", not_before=None)) == pytest.approx(60)
    with pytest.raises(Conflict):
        bench.amend("a", verify=False)
    bench.fail(next_attempt(bench, task), http_status=400)
    assert delay(bench.run(Resubmit("a", None, {}, False, None, "admin")).shown.task) == pytest.approx(60)

import pytest

from onward.agent import Agent, TryLater
from onward.testing import serving
from support.waiting import until


def test_a_handlers_policy_applies_unless_the_task_sets_its_own():
    agent = Agent()

    @agent.task("job", idempotent=True, retry={"max_attempts": 2}, timeout=60)
    def job():
        raise TryLater("busy")

    with serving(agent) as onward:
        declared, own = onward.run("job"), onward.run("job", idempotent=False, timeout=5)
    assert (declared.status, len(declared.attempts), declared.idempotent, declared.timeout) == ("failed", 2, True, 60)
    assert (own.status, len(own.attempts), own.idempotent, own.timeout) == ("in_doubt", 1, False, 5)


def test_stages_that_share_a_read_back_each_have_their_effect():
    agent, paid = Agent(), {}
    agent.task("pay", verify=lambda context: paid.get(context.key))(
        lambda context: paid.update({context.key: context.stage})
    )
    with serving(agent) as onward:
        task = onward.run("pay", stages=[{"name": "deposit"}, {"name": "balance"}])
    assert (task.status, list(paid.values())) == ("succeeded", ["deposit", "balance"])
    assert [each.key for each in task.attempts] == list(paid)


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ({"idempotnet": True}, "did you mean idempotent"),
        ({"retry": {"max_attempts": 0}}, "retry.max_attempts"),
        ({"timeout": "5m"}, "durations are in seconds"),
        ({"verify": True}, "takes the function"),
    ],
)
def test_a_wrong_policy_is_refused_where_it_is_written(policy, words):
    with pytest.raises((ValueError, TypeError), match=words):
        Agent().task("job", **policy)


def test_options_declare_a_scripts_policy_and_a_stop_spends_no_retry(sqlite_server, start_agent, log_of):
    client, policy = sqlite_server.client, ["--idempotent", "job", "--retry", 'job={"max_attempts": 1}']
    agent = start_agent(
        sqlite_server, "--run", "job=echo up; sleep 120", *policy, "--timeout", "job=5m", "--grace", "0"
    )
    client.submit("job", id="t")
    until(lambda: log_of(sqlite_server, "t"))
    agent.terminate(), agent.wait(30)
    assert (client.get("t").status, client.get("t").timeout) == ("retrying", 300)
    start_agent(sqlite_server, "--run", "job=true", *policy)
    assert client.wait("t", 30).status == "succeeded"

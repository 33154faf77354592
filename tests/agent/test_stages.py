import json

import pytest

from onward.agent import Agent, Reject, Script
from onward.client import RawJson
from onward.protocol import wire
from onward.testing import serving

EXACT = "[1e400, 0.10000000000000000001]"
STAGES = [{"name": "dev", "kind": "dev"}, {"name": "review"}]


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_a_script_rejects_and_the_next_round_reads_why(server, start_worker, tmp_path, encoding):
    server.client.submit("other", id="first")
    server.run_one(result=RawJson(EXACT))
    develop = f"""cp "$ONWARD_CONTEXT_FILE" '{tmp_path}/seen'; echo '{{"result": {EXACT}}}' > "$ONWARD_RESULT_FILE" """
    verdict = json.dumps({"outcome": "rejected", "redo": "dev", "note": "太大"})
    review = (
        f"""grep -q '"rejection":null' "$ONWARD_CONTEXT_FILE" && printf %s '{verdict}' > "$ONWARD_RESULT_FILE"; :"""
    )
    start_worker(server, {"dev": Script(develop, encoding=encoding), "job": Script(review)})
    server.client.submit("job", id="t", stages=STAGES, after=["first"])

    assert server.client.wait("t", 30).status == "succeeded"
    seen = wire.decode((tmp_path / "seen").read_text(encoding))
    assert (seen["stage"], seen["round"], seen["rejection"]["note"], seen["scheduled_for"]) == ("dev", 2, "太大", None)
    assert seen["results"][0]["result"].text == seen["after"][0]["result"].text == EXACT


def test_a_handler_is_given_the_same():
    agent, seen = Agent(), []
    agent.task("dev")(lambda context: seen.append(context) or RawJson(EXACT))

    @agent.task("job")
    async def review(context):
        if context.round == 1:
            raise Reject("too big", redo="dev", result={"lines": 900})

    with serving(agent) as onward:
        onward.run("dev", id="first")
        assert onward.run("job", stages=STAGES, after=["first"]).status == "succeeded"
    last = seen[-1]
    assert (last.stage, last.round, last.rejection.note, last.rejection.result) == ("dev", 2, "too big", {"lines": 900})
    assert last.results["dev"].result_json.text == last.after["first"].result_json.text == EXACT


@pytest.mark.parametrize(
    ("rejection", "stages", "message"),
    [
        (Reject("too big"), [{"name": "review"}], "too big"),
        (Reject("too big", redo="deev"), [{"name": "review"}], "deev is not this stage or one before it"),
        (Reject("too big", redo="dev"), None, "has no stages, so there is no stage dev"),
        (Reject("too big", redo=""), None, "redo: must not be empty"),
        (Reject("too big", result=object()), None, "Its result was left out"),
    ],
)
def test_a_rejection_stays_one_whatever_the_read_back_or_redo(rejection, stages, message):
    agent, ran = Agent(), []

    @agent.task("job", verify=lambda: "found" if ran else None)
    def review():
        ran.append(True)
        raise rejection

    with serving(agent) as onward:
        task = onward.run("job", stages=stages, verify=True)
        assert (task.status, [each.outcome for each in task.attempts]) == ("failed", ["rejected"])
        assert message in task.message
        assert "too big" in onward.client.history(task.id).items[-1].data["message"]
        assert not rejection.redo or message in onward.log(task.id)

"""An agent that is cut off goes on working, and none of its connections closes."""

from contextlib import closing
from urllib.parse import urlsplit

from support.forwarder import Forwarder
from support.waiting import until, until_status

SCRIPT = 'job=echo "$ONWARD_TASK_ID" >> ran; until [ -e go ]; do sleep 0.02; done; : > "$ONWARD_TASK_ID.done"'


def test_work_beyond_a_split_runs_once_and_its_late_report_settles_it(start_server, start_agent, cleanup, tmp_path):
    server, ran = start_server(lease=2), tmp_path / "ran"
    link, client = cleanup.enter_context(closing(Forwarder(urlsplit(server.url).port))), server.client
    start_agent(server, "--run", SCRIPT, "--name", "far", "--slots", "2", ONWARD_URL=f"http://127.0.0.1:{link.port}")
    client.submit("job", id="begun")
    until(ran.exists)
    with link.split():
        # The far agent's long poll may claim it, and hears of that only after its lease has ended.
        client.submit("job", id="meanwhile")
        until_status(client, "begun", "in_doubt")
        (tmp_path / "go").touch()
        until((tmp_path / "begun.done").exists)
        start_agent(server, "--run", SCRIPT, "--name", "near")
        until_status(client, "meanwhile", "succeeded")
        assert client.get("begun").status == "in_doubt"
    until_status(client, "begun", "succeeded")
    assert client.wait(client.submit("job", id="after", assignee="far").id, 60).status == "succeeded"
    assert ran.read_text().split() == ["begun", "meanwhile", "after"]

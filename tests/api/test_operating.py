import pytest

from onward.client import RawJson, Refused


def test_amend_records_who_why_and_what_changed(server):
    client = server.client
    client.submit("job", id="a", labels=["x"], assignee="ann", retry={"backoff": 5})
    changes = {"labels": ["GPU"], "assignee": None, "payload": RawJson("1e400"), "retry": {"max_attempts": 9}}
    task = client.amend("a", changes, "wrong machine")
    assert (task.labels, task.assignee, task.payload_json.text) == (["gpu"], None, "1e400")
    assert (task.retry.backoff, task.retry.max_attempts) == (5, 9)
    event = client.history("a").items[-1]
    assert (event.actor, event.data["reason"], event.data["previous"]["labels"]) == ("admin", "wrong machine", ["x"])
    assert client.amend("a", changes).version == 2
    assert client.submit("job", id="a", labels=["x"], assignee="ann", retry={"backoff": 5}).labels == ["gpu"]
    assert server.start_one(labels=["gpu"]).payload_json.text == "1e400"
    with pytest.raises(Refused, match="running"):
        client.amend("a", {"priority": 1})


def test_a_resubmission_is_linked_keeps_the_key_and_happens_once(server):
    client = server.client
    client.submit("job", {"n": 1}, id="a")
    with pytest.raises(Refused, match="cancel it, before"):
        client.resubmit("a")
    failed = server.run_one(outcome="failed")
    second = client.resubmit("a", "try again")
    assert (second.id, second.key, second.resubmits, second.payload) == ("a~2", "a", "a", {"n": 1})
    assert client.resubmit("a").id == client.get("a").resubmitted_as == "a~2"
    assert client.get("a").finished_at == failed.finished_at
    with pytest.raises(Refused, match="already resubmitted"):
        client.resubmit("a", new_id="twin")

    assert server.start_one().key == "a"
    client.cancel("a~2")
    with pytest.raises(Refused, match="could be done twice"):
        client.resubmit("a~2")
    assert client.resubmit("a~2", force=True, changes={"queue": "q"}).id == "a~3"


def test_filters_select_count_and_act(server):
    client = server.client
    client.submit_many({"id": n, "kind": "job", "queue": "pq"[n % 2], "tags": ["t"]} for n in range(6))
    client.set_queue("p", paused=True)
    assert [each.status for each in client.act("hold", ["0", "1", "nope"], "wait").results] == [200, 200, 404]
    assert client.select(why="on_hold").ids == ["1", "0"]
    assert client.select(why="queue_paused", tag="t").ids == ["4", "2", "0"]
    assert client.select(why="rate_limit").ids == []
    assert client.count(queue="q").statuses == {"pending": 3}
    assert [(each.name, each.paused, each.waiting) for each in client.queues().items] == [
        ("p", True, 3),
        ("q", False, 3),
    ]


def test_queue_settings_change_only_what_is_given(sqlite_server):
    put = sqlite_server.http.put
    assert put("/v1/queues/q", json={"rate": 0.5, "alert_after": 5}).json()["rate"] == {"limit": 1, "per": 2}
    settings = put("/v1/queues/q", json={"alert_after": None, "concurrency": 2}).json()
    assert (settings["alert_after"], settings["concurrency"], settings["rate"]["per"]) == (600, 2, 2)
    for bad in ({"rate": 0}, {"rate": True}, {"concurrency": -1}, {"mute": ["task_in_doubt"]}):
        assert next(iter(bad)) in put("/v1/queues/q", json=bad).json()["detail"]


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        ({"timezone": "Shanghai"}, "did you mean Asia/Shanghai"),
        ({"timezone": "../etc/passwd"}, "not a time zone"),
        ({"start": "09:00"}, "window.timezone: is required"),
        ({"timezone": "UTC", "days": [1]}, "window.days.0: must be a day's name"),
        ({"timezone": "UTC", "end": "24:30"}, "window.end: must be a time of day"),
    ],
)
def test_a_bad_window_is_refused_by_name(sqlite_server, window, expected):
    assert expected in sqlite_server.http.post("/v1/tasks", json={"kind": "job", "window": window}).json()["detail"]

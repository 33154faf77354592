"""A caller with an empty assignee made fresh twins of finished tasks."""

from support.sql import sql


def test_no_resubmission_takes_a_finished_task_back(server):
    first = {"id": "DEV-012", "kind": "develop", "assignee": "小虾"}
    server.http.post("/v1/tasks", json=first)
    server.run_one("DEV-012", agent="小虾")
    finished = server.client.get("DEV-012")

    for assignee, status in [("", 422), (None, 409), ("小牛", 409), ("小虾", 200)]:
        assert server.http.post("/v1/tasks", json={**first, "assignee": assignee}).status_code == status

    assert server.client.get("DEV-012") == finished
    assert server.client.claim("小虾").items == server.client.claim("小牛").items == []
    assert sql(server.database_url, "SELECT id, status FROM onward_tasks") == [("DEV-012", "succeeded")]
    assert len(server.client.events().items) == 4

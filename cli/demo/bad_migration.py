"""Scene: a migration damages the task table, and the log puts it right."""

from .stage import Stage


def play(stage: Stage) -> None:
    stage.title("The bad migration")
    stage.tell("The last cause in that team's search was a migration that had skipped fields. Here is a worse one.")
    client = stage.client
    client.submit("ui-test", id="524", labels=["safari"])
    before = client.get("521")
    stage.sql("UPDATE onward_tasks SET kind = NULL, lane = NULL WHERE id = '524'")
    stage.sql("UPDATE onward_tasks SET status = 'pending', finished_at = NULL WHERE id IN ('521', '522')")
    stage.sql("DELETE FROM onward_tasks WHERE id = '523'")

    stage.tell("The table is only a view of the log, so the damage shows. (The demo has the scrubber off.)")
    stage.onward("why", "524")
    stage.onward("verify", exits=1)
    stage.tell("It is rebuilt while the server and its agents keep working.")
    stage.onward("rebuild")
    stage.onward("verify")
    stage.agent("runner-2", "ui-test", options=("--label", "safari"))
    stage.check(client.wait("524", 60).status == "succeeded" and client.get("521") == before, "524 alone should run")
    stage.tell("The hidden task ran, and the finished ones did not run again.")

"""Scene: the task that went back in time."""

from .stage import Stage


def play(stage: Stage) -> None:
    stage.title("The task that went back in time")
    stage.tell(
        "A home-made dispatcher looked tasks up by id and assignee together. A caller that sent an empty\n"
        "assignee found nothing and inserted a fresh twin, so finished tasks returned to the start."
    )
    stage.agent("小虾", "develop")
    submit = ("submit", "develop", "--id", "DEV-012", "--payload", '{"title": "fix paging"}')
    stage.onward(*submit, "--assignee", "小虾", "--wait")
    finished = stage.client.get("DEV-012")

    stage.tell("The same caller tries that here: with an empty assignee, with none, and with another.")
    stage.onward(*submit, "--assignee", "", exits=2)
    stage.onward(*submit, exits=1)
    stage.onward(*submit, "--assignee", "小牛", exits=1)
    stage.tell("A true repeat is harmless, and gets the task as it now stands.")
    stage.onward(*submit, "--assignee", "小虾", "--wait")

    stage.tell("Nor can SQL take it back.")
    stage.sql("DELETE FROM onward_events WHERE stream = 'task/DEV-012' AND type = 'Finished'", refused=True)

    runs = (stage.folder / "work-done.txt").read_text(encoding="utf-8").split().count("DEV-012")
    stage.check(stage.client.get("DEV-012") == finished and runs == 1, "the task should be unchanged, and run once")
    stage.tell("One task, run once, with every time as it was first recorded.")

"""Scene: the task that went back in time."""

import sqlite3
from contextlib import closing

from ..common import say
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
    _try_sql(stage, "DELETE FROM onward_events WHERE stream = 'task/DEV-012' AND type = 'Finished'")

    runs = (stage.folder / "work-done.txt").read_text(encoding="utf-8").split().count("DEV-012")
    stage.check(stage.client.get("DEV-012") == finished and runs == 1, "the task should be unchanged, and run once")
    stage.tell("One task, run once, with every time as it was first recorded.")


def _try_sql(stage: Stage, statement: str) -> None:
    say(f"sql> {statement}")
    with closing(sqlite3.connect(stage.database.removeprefix("sqlite:///"), isolation_level=None)) as raw:
        try:
            raw.execute(statement)
        except sqlite3.IntegrityError as error:
            return say(f"refused: {error}")
    return stage.check(False, "the database should refuse that")

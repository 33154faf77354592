"""Scene: a task from end to end."""

from .stage import Stage


def play(stage: Stage) -> None:
    stage.title("A task, from end to end")
    stage.agent("worker-1", "count-words")
    stage.tell("An agent named worker-1 runs a script for tasks of the kind count-words.")
    stage.onward("submit", "count-words", "--id", "hello", "--payload", '{"text": "onward and only onward"}', "--wait")
    stage.tell("Every step is an event, with its time and its actor.")
    stage.onward("history", "hello")

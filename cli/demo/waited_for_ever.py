"""Scene: the task that waited for ever."""

from .stage import Stage


def play(stage: Stage) -> None:
    stage.title("The task that waited for ever")
    stage.tell(
        "On a test platform, a few tasks stayed pending with an empty message while agents sat idle. The team\n"
        "ruled out workers, limits and labels by hand, then compared records field by field. Here are those causes."
    )
    client = stage.client
    stage.agent("runner-1", "ui-test", options=("--label", "linux", "--label", "chrome", "--slots", "2"))
    stage.until(lambda: any(each.name == "runner-1" for each in client.agents().items), "the agent connects")
    client.set_queue("staging", alert_after=0.5)
    client.set_queue("nightly", paused=True, reason="database upgrade")
    client.set_queue("serial", concurrency=1)
    client.submit("ui-test", id="517", queue="staging", labels=["linux", "chorme"])
    client.submit("ui-test", id="518", queue="nightly", labels=["linux", "chrome"])
    client.submit("ui-test", {"seconds": 600}, id="519", queue="serial")
    client.submit("ui-test", id="520", queue="serial")
    for number in ("521", "522", "523"):
        client.wait(client.submit("ui-test", id=number, queue="staging", labels=["linux", "chrome"]).id)

    stage.tell("Nobody has asked yet, and an alert is already open.")
    stage.until(lambda: client.alerts().items, "an alert opens")
    stage.onward("alerts")
    stage.tell("One command walks the whole checklist.")
    stage.onward("doctor", exits=1)
    stage.tell("Any one task can say why it waits, and how it differs from those that ran.")
    stage.onward("why", "517")
    stage.onward("diff", "517")
    stage.onward("why", "520")

    stage.tell("Each cure is one command.")
    stage.onward("amend", "517", "--label", "chrome", "--label", "linux", "--reason", "misspelt label")
    stage.onward("queue", "resume", "nightly")
    stage.onward("cancel", "519", "--reason", "hung")
    stage.check(all(client.wait(each, 60).status == "succeeded" for each in ("517", "518", "520")), "all should run")
    stage.until(lambda: not client.alerts().items, "the alert closes")
    stage.tell("All three ran, and the alert closed by itself. The wait stays explained in the history.")
    stage.onward("history", "517")

"""What a server measures of its own work. Each has its own registry, since one process may run several."""

from typing import Literal, get_args

from prometheus_client import CollectorRegistry, Counter, Histogram

Outcome = Literal["delivered", "failed", "given_up"]

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_COMMANDS = (1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500)


class Instruments:
    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        self._seconds = Histogram(
            "onward_commit_duration_seconds", "Commits that recorded events.", buckets=_SECONDS, registry=registry
        )
        self._commands = Histogram(
            "onward_commit_batch_size", "Commands in each of those commits.", buckets=_COMMANDS, registry=registry
        )
        self.deliveries = Counter(
            "onward_webhook_deliveries", "Tries at delivering a message.", ["outcome"], registry=registry
        )
        for outcome in get_args(Outcome):
            self.deliveries.labels(outcome)

    def committed(self, commands: int, seconds: float) -> None:
        self._commands.observe(commands)
        self._seconds.observe(seconds)

"""The `eventsourcing` application, and what it measures of its own work."""

from typing import Literal, get_args

from eventsourcing.application import Application
from eventsourcing.utils import Environment, EnvType
from prometheus_client import CollectorRegistry, Counter, Histogram

from ..store.database import Database
from ..store.recorder import EventMapper, LogRecorder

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


class Dispatcher(Application[str]):
    log_section_size = 1000

    def __init__(self, database: Database) -> None:
        self.database = database
        self.instruments = Instruments()
        super().__init__()

    def construct_env(self, name: str, env: EnvType | None = None) -> Environment:
        # The library would read PERSISTENCE_MODULE and the like, which may be meant for another program.
        return Environment(name, {})

    def construct_mapper(self) -> EventMapper:
        return EventMapper()

    def construct_recorder(self) -> LogRecorder:
        return LogRecorder(self.database)

"""The `eventsourcing` application: its mapper, event store, repository and notification log."""

from eventsourcing.application import Application
from eventsourcing.utils import Environment, EnvType

from ..store.database import Database
from ..store.recorder import EventMapper, LogRecorder
from .instruments import Instruments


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

"""Loads many aggregates with one query."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from pydantic import ValidationError

from ..domain.aggregates import Aggregate, apply
from ..domain.errors import IllegalHistory, LogDamaged
from . import log
from .codec import to_event
from .database import Connection, Where


class Damage(NamedTuple):
    """A stream that cannot be replayed. Its state is unknown, and is never guessed."""

    stream: str
    position: int
    problem: str

    def refusal(self) -> LogDamaged:
        return LogDamaged(
            f"The history of {self.stream} is damaged at position {self.position}: {self.problem}. "
            "It is set aside. Restore its events from a backup.",
            position=self.position,
        )


def load(db: Connection, streams: Sequence[str]) -> dict[str, Aggregate | Damage]:
    """A stream that does not exist is left out."""
    return fold_all(log.of_streams(db, streams))


def load_prefixed(db: Connection, prefix: str) -> dict[str, Aggregate | Damage]:
    """Every stream of one kind, such as "queue/"."""
    where = Where().add("stream >= ? AND stream < ?", prefix, prefix[:-1] + "0")  # "0" follows "/".
    return fold_all(log.select(db, where, "stream, version"))


def fold_all(records: Iterable[log.Record]) -> dict[str, Aggregate | Damage]:
    """`records` are in order of stream and version."""
    return {stream: fold(group) for stream, group in groupby(records, attrgetter("stream"))}


def fold(records: Iterable[log.Record]) -> Aggregate | Damage:
    state = None
    for record in records:
        try:
            state = apply(state, to_event(record))
        except (ValueError, IllegalHistory) as error:
            return Damage(record.stream, record.position, describe(error))
    assert state is not None
    return state


def describe(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return str(error)

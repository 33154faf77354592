"""Commands that open and end the console's sessions."""

import secrets
from dataclasses import dataclass

from ...store.tables import sessions
from ...store.tables.tokens import hashed
from ...store.times import SECOND
from ..writer.command import Command
from ..writer.unit_of_work import Batch

LINK_SECONDS = 600
SESSION_SECONDS = 12 * 3600


@dataclass(slots=True)
class OpenSession(Command[str]):
    """Returns its secret. One that works only `once` is a sign-in link."""

    token_hash: str
    once: bool = False

    def run(self, batch: Batch) -> str:
        secret, lifetime = secrets.token_urlsafe(32), LINK_SECONDS if self.once else SESSION_SECONDS
        sessions.add(batch.db, hashed(secret), self.token_hash, self.once, batch.db.now + lifetime * SECOND)
        return secret


@dataclass(slots=True)
class UseLink(Command[str | None]):
    """Trades a sign-in link for a session's secret."""

    code: str

    def run(self, batch: Batch) -> str | None:
        token_hash = sessions.token_of(batch.db, hashed(self.code), once=True)
        if token_hash is None:
            return None
        sessions.remove(batch.db, hashed(self.code))
        return OpenSession(token_hash).run(batch)


@dataclass(slots=True)
class EndSession(Command[None]):
    secret: str

    def run(self, batch: Batch) -> None:
        sessions.remove(batch.db, hashed(self.secret))

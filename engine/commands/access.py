"""Commands on tokens, and on the console's sessions."""

import secrets
from dataclasses import dataclass

from ...domain.access import ADMIN_ACTOR, SYSTEM_ACTOR, Role
from ...domain.errors import AlreadyExists, Conflict, NotFound
from ...domain.text import fold
from ...store.tables import sessions, tokens
from ...store.tables.tokens import TokenRow, hashed
from ...store.times import SECOND
from ..writer.unit_of_work import Command, UnitOfWork


def new_secret() -> str:
    return "onw_" + secrets.token_urlsafe(32)


@dataclass(slots=True)
class CreateToken(Command[tuple[TokenRow, str]]):
    name: str
    role: Role
    agent: str | None
    actor: str

    def run(self, uow: UnitOfWork) -> tuple[TokenRow, str]:
        if fold(self.name) in (ADMIN_ACTOR, SYSTEM_ACTOR) or tokens.named(uow.db, self.name):
            raise AlreadyExists(f"The name {self.name} is taken. Histories name tokens, so choose another.")
        token, secret = TokenRow(self.name, self.role, self.agent, uow.clock.now, self.actor), new_secret()
        tokens.add(uow.db, token, secret)
        return token, secret


@dataclass(slots=True)
class RevokeToken(Command[TokenRow]):
    name: str

    def run(self, uow: UnitOfWork) -> TokenRow:
        if self.name == ADMIN_ACTOR:
            raise Conflict("To replace the admin token, change ONWARD_ADMIN_TOKEN or delete its file, and restart.")
        tokens.revoke(uow.db, self.name, uow.clock.now)
        token = tokens.named(uow.db, self.name)
        if token is None:
            raise NotFound(f"No token is named {self.name}. `onward token list` shows them.")
        return token


LINK_SECONDS = 600
SESSION_SECONDS = 12 * 3600


@dataclass(slots=True)
class OpenSession(Command[str]):
    """Returns its secret. One that works only `once` is a sign-in link."""

    token_hash: str
    once: bool = False

    def run(self, uow: UnitOfWork) -> str:
        secret, lifetime = secrets.token_urlsafe(32), LINK_SECONDS if self.once else SESSION_SECONDS
        sessions.add(uow.db, hashed(secret), self.token_hash, self.once, uow.db.now + lifetime * SECOND)
        return secret


@dataclass(slots=True)
class UseLink(Command[str | None]):
    """Trades a sign-in link for a session's secret."""

    code: str

    def run(self, uow: UnitOfWork) -> str | None:
        token_hash = sessions.token_of(uow.db, hashed(self.code), once=True)
        if token_hash is None:
            return None
        sessions.remove(uow.db, hashed(self.code))
        return OpenSession(token_hash).run(uow)


@dataclass(slots=True)
class EndSession(Command[None]):
    secret: str

    def run(self, uow: UnitOfWork) -> None:
        sessions.remove(uow.db, hashed(self.secret))

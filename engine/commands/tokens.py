"""Commands that make and revoke tokens."""

import secrets
from dataclasses import dataclass

from ...domain.access import ADMIN_ACTOR, SYSTEM_ACTOR, Role
from ...domain.errors import AlreadyExists, Conflict, NotFound
from ...domain.text import fold
from ...store.tables import tokens
from ...store.tables.tokens import TokenRow
from ..writer.command import Command
from ..writer.unit_of_work import Batch


def new_secret() -> str:
    return "onw_" + secrets.token_urlsafe(32)


@dataclass(slots=True)
class CreateToken(Command[tuple[TokenRow, str]]):
    name: str
    role: Role
    agent: str | None
    actor: str

    def run(self, batch: Batch) -> tuple[TokenRow, str]:
        if fold(self.name) in (ADMIN_ACTOR, SYSTEM_ACTOR) or tokens.named(batch.db, self.name):
            raise AlreadyExists(f"The name {self.name} is taken. Histories name tokens, so choose another.")
        token, secret = TokenRow(self.name, self.role, self.agent, batch.now, self.actor), new_secret()
        tokens.add(batch.db, token, secret)
        return token, secret


@dataclass(slots=True)
class RevokeToken(Command[TokenRow]):
    name: str

    def run(self, batch: Batch) -> TokenRow:
        if self.name == ADMIN_ACTOR:
            raise Conflict("To replace the admin token, change ONWARD_ADMIN_TOKEN or delete its file, and restart.")
        tokens.revoke(batch.db, self.name, batch.now)
        token = tokens.named(batch.db, self.name)
        if token is None:
            raise NotFound(f"No token is named {self.name}. `onward token list` shows them.")
        return token

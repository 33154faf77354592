"""Commands on tokens, and on the console's sessions."""

import secrets
from datetime import datetime

from ...domain.access import ADMIN_ACTOR, SYSTEM_ACTOR, Role
from ...domain.errors import AlreadyExists, Conflict, Invalid, NotFound
from ...domain.scopes import Scope
from ...domain.text import fold
from ...store.tables import sessions, tokens
from ...store.tables.tokens import TokenRow, hashed
from ...store.times import SECOND, maybe_micros
from ..writer.unit_of_work import UnitOfWork, command


def new_secret() -> str:
    return "onw_" + secrets.token_urlsafe(32)


@command
def create_token(
    uow: UnitOfWork,
    name: str,
    role: Role,
    agent: str | None,
    actor: str,
    scope: Scope | None = None,
    expires_at: datetime | None = None,
) -> tuple[TokenRow, str]:
    if fold(name) in (ADMIN_ACTOR, SYSTEM_ACTOR) or tokens.named(uow.db, name):
        raise AlreadyExists(f"The name {name} is taken. Histories name tokens, so choose another.")
    if expires_at and expires_at <= uow.clock.time:
        raise Invalid("expires_at", "must be in the future")
    if scope and scope.group:
        _check_own_ids(uow, scope)
    limits = scope and scope.model_dump_json(), maybe_micros(expires_at)
    token, secret = TokenRow(name, role, agent, uow.clock.now, actor, None, *limits), new_secret()
    tokens.add(uow.db, token, secret)
    return token, secret


def _check_own_ids(uow: UnitOfWork, scope: Scope) -> None:
    for other in tokens.every(uow.db):
        if not other.ended_by(uow.clock.now) and (theirs := other.caller().scope) and scope.shares_ids_with(theirs):
            raise Conflict(
                f"Token {other.name} of group {theirs.group} has the ids that begin with {theirs.id_prefix}, "
                "so the two groups would share ids. Give another id prefix, or revoke that token."
            )


@command
def revoke_token(uow: UnitOfWork, name: str) -> TokenRow:
    if name == ADMIN_ACTOR:
        raise Conflict("To replace the admin token, change ONWARD_ADMIN_TOKEN or delete its file, and restart.")
    tokens.revoke(uow.db, name, uow.clock.now)
    token = tokens.named(uow.db, name)
    if token is None:
        raise NotFound(f"No token is named {name}. `onward token list` shows them.")
    return token


LINK_SECONDS = 600
SESSION_SECONDS = 12 * 3600


@command
def open_session(uow: UnitOfWork, token_hash: str, once: bool = False) -> str:
    """Returns its secret. One that works only `once` is a sign-in link."""
    secret, lifetime = secrets.token_urlsafe(32), LINK_SECONDS if once else SESSION_SECONDS
    sessions.add(uow.db, hashed(secret), token_hash, once, uow.db.now + lifetime * SECOND)
    return secret


@command
def use_link(uow: UnitOfWork, code: str) -> str | None:
    """Trades a sign-in link for a session's secret."""
    token_hash = sessions.token_of(uow.db, hashed(code), once=True)
    if token_hash is None:
        return None
    sessions.remove(uow.db, hashed(code))
    return open_session(token_hash).run(uow)


@command
def end_session(uow: UnitOfWork, secret: str) -> None:
    sessions.remove(uow.db, hashed(secret))

"""Access tokens."""

from datetime import datetime
from typing import Annotated, Self

from pydantic import Field, model_validator

from ..domain.access import GRANTS, Role
from ..domain.reply import Reply
from ..domain.scopes import Scope, prefix_for
from . import limits
from .fields import Instant, Key, Name, Request


class TokenRequest(Request):
    name: Key
    role: Role
    agent: Key | None = None
    queues: Annotated[tuple[Key, ...], Field(min_length=1, max_length=limits.MAX_OFFERED)] | None = None
    """An empty list is refused, since it could mean all or none."""
    kinds: Annotated[tuple[Name, ...], Field(min_length=1, max_length=limits.MAX_OFFERED)] | None = None
    group: Name | None = None
    id_prefix: Annotated[Key, Field(max_length=100)] | None = None
    expires_at: Instant | None = None

    @property
    def scope(self) -> Scope | None:
        given = self.model_dump(include=set(Scope.model_fields), exclude_none=True)
        if self.group and "submit" in GRANTS[self.role]:  # Otherwise tenants would share one set of ids.
            given.setdefault("id_prefix", prefix_for(self.group))
        return Scope(**given) if given else None

    @model_validator(mode="after")
    def _only_agents_are_bound(self) -> Self:
        if self.agent and self.role != "agent":
            raise ValueError("agent goes only with the role agent")
        if self.role == "agent" and (self.group or self.id_prefix):
            raise ValueError("an agent's token can have queues and kinds, but no group or id_prefix")
        if self.role == "agent" and self.scope and not self.agent and "@" in self.name:
            raise ValueError("name must have no @, because the names of this token's agents end in @NAME")
        if self.role == "admin" and (self.scope or self.expires_at):
            raise ValueError("an admin can make itself any other token, so limits would not hold; use operator")
        return self


class Token(Scope):
    name: str
    role: Role
    agent: str | None
    created_at: datetime
    created_by: str
    revoked_at: datetime | None
    expires_at: datetime | None = None


class NewToken(Token):
    token: str
    """The secret. The server keeps only its hash, so it is shown this once."""


class Tokens(Reply):
    items: list[Token]


class SignInLink(Reply):
    path: str

"""Who may do what."""

from datetime import datetime
from typing import Literal, NamedTuple

from .errors import Forbidden
from .scopes import Scope

Role = Literal["viewer", "submitter", "agent", "operator", "admin"]
Permission = Literal["read", "read_own", "submit", "relay", "cancel", "work", "step", "probe", "operate", "administer"]

SYSTEM_ACTOR = "onward"
"""The actor of the events that the server causes by itself."""
ADMIN_ACTOR = "admin"
"""The actor of the token that the server was started with."""

GRANTS: dict[Role, frozenset[Permission]] = {
    "viewer": frozenset({"read"}),
    "submitter": frozenset({"read", "submit", "relay", "cancel"}),
    "agent": frozenset({"work", "step", "probe"}),
    "operator": frozenset({"read", "submit", "relay", "cancel", "probe", "operate"}),
    "admin": frozenset({"read", "submit", "relay", "cancel", "work", "step", "probe", "operate", "administer"}),
}


class AttemptScope(NamedTuple):
    task_id: str
    queues: frozenset[str]
    """To which it may submit. Empty means any."""
    attempt_id: str
    limit: Scope | None = None
    """That of the token which claimed it. It holds for the tasks that the attempt makes."""
    group: str | None = None


class Caller(NamedTuple):
    name: str
    role: Role | Literal["attempt"]
    agent: str | None = None
    """The one agent that it may act as."""
    attempt: AttemptScope | None = None
    scope: Scope | None = None
    expires_at: datetime | None = None

    def require(self, permission: Permission) -> None:
        if self.role == "attempt":
            if permission not in ("submit", "read_own", "step"):
                raise Forbidden(
                    "Inside an attempt, a command may only submit tasks and read its own. If it needs more, give it "
                    "a token."
                )
        elif (permission := "read" if permission == "read_own" else permission) not in GRANTS[self.role]:
            roles = " or ".join(role for role, granted in GRANTS.items() if permission in granted)
            raise Forbidden(f"Token {self.name} has the role {self.role}. This call needs the role {roles}.")

    def may(self, permission: Permission) -> bool:
        return self.role != "attempt" and permission in GRANTS[self.role]

    def agent_name(self, given: str) -> str:
        """Leases, presence and pacing go by an agent's name, so a scoped token has a set of names of its own."""
        return f"{given}@{self.name}" if self.scope and not self.agent else given

    def acting_as(self, agent: str) -> str:
        """The name by which the server knows the agent."""
        if self.agent not in (None, agent):
            raise Forbidden(f"Token {self.name} is bound to agent {self.agent}, and cannot act as {agent}.")
        return self.agent_name(agent)

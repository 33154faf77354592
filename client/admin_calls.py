"""Calls that set the server up."""

from ..domain.access import Role
from ..protocol.tokens import NewToken, Token, TokenRequest, Tokens
from .connection import Call, segment
from .operation import operation


class AdminCalls:
    @operation
    def create_token(self, name: str, role: Role, *, agent: str | None = None) -> Call[NewToken]:
        return Call("POST", "/v1/tokens", NewToken, TokenRequest.of(name=name, role=role, agent=agent))

    @operation
    def tokens(self) -> Call[Tokens]:
        return Call("GET", "/v1/tokens", Tokens)

    @operation
    def revoke_token(self, name: str) -> Call[Token]:
        return Call("DELETE", f"/v1/tokens/{segment(name)}", Token)

"""Who is calling. This runs before routing, so no body is read for a stranger."""

import hmac
import os
import re
import tempfile
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from typing import Annotated, Any, Self, cast

from cachetools import TTLCache
from fastapi import Depends, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from ..domain.access import ADMIN_ACTOR, Caller, Permission
from ..domain.task import credentials
from ..domain.text import moment, storable
from ..engine.commands.access import new_secret
from ..engine.engine import Engine
from ..engine.queries import attempt_access
from ..engine.writer.unit_of_work import Access
from ..engine.writer.writer import Overloaded
from ..store.database import StoreError
from ..store.tables import keys, tokens
from . import scoping
from .bodies import header
from .problems import HttpProblem, response_for

OPEN_PATHS = frozenset({"/healthz"})
STEPS_PATH = "/v1/steps"
_TASK_IN_PATH = re.compile(r"(/v1/tasks/)([^/]+)(.*)")
REVOCATION_SECONDS = 1
"""How long another server may go on honouring a revoked token, and any server an expired one."""


class Authenticator:
    def __init__(self, engine: Engine, admin_token: str) -> None:
        self._engine = engine
        self._admin_hash = tokens.hashed(admin_token)
        with engine.database.write() as db:
            self.attempt_key = keys.attempt_key(db)
        self.forget()

    def forget(self) -> None:
        self._known = TTLCache[str, Caller](maxsize=10_000, ttl=REVOCATION_SECONDS)

    async def identify(self, secret_hash: str) -> Caller:
        if hmac.compare_digest(secret_hash, self._admin_hash):
            return Caller(ADMIN_ACTOR, "admin")
        known = self._known  # A look-up that a revocation overtakes fills only the forgotten cache.
        if caller := known.get(secret_hash):
            return caller
        caller, ended = await self._engine.read_urgently(tokens.issued, secret_hash) or (None, None)
        if caller and not ended:
            known[secret_hash] = caller
            return caller
        if caller and caller.expires_at and ended == "expired":
            raise HttpProblem(401, "unauthorized", f"The token expired at {moment(caller.expires_at)}. Get a new one.")
        raise HttpProblem(401, "unauthorized", "The token is unknown or revoked. Check ONWARD_TOKEN.")

    async def of_request(self, scope: Scope) -> Caller:
        secret = _bearer(scope)
        if not secret.startswith(credentials.PREFIX):
            return await self.identify(tokens.hashed(secret))
        ids = credentials.signed_for(self.attempt_key, secret)
        if ids and scope["path"] == STEPS_PATH:
            return credentials.stepper(*ids)
        if caller := ids and await self._engine.read(attempt_access.caller_of, *ids):
            return caller
        raise HttpProblem(401, "unauthorized", "The token's attempt is not running, or its agent's token has ended.")


def bearer_hash(scope: Scope) -> str:
    return tokens.hashed(_bearer(scope))


def _bearer(scope: Scope) -> str:
    scheme, _, secret = header(scope, b"authorization").decode("latin-1").partition(" ")
    if scheme.lower() != "bearer" or not secret.strip():
        detail = "A token is needed. Set ONWARD_TOKEN, or send the header Authorization: Bearer TOKEN."
        raise HttpProblem(401, "unauthorized", detail)
    return secret.strip()


class RequireToken:
    def __init__(self, app: ASGIApp, authenticator: Authenticator) -> None:
        self._app = app
        self._authenticator = authenticator

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"] not in OPEN_PATHS:
            try:
                scope["caller"] = caller = await self._authenticator.of_request(scope)
                if caller.scope and (found := _TASK_IN_PATH.fullmatch(scope["path"])):
                    scope["path"] = f"{found[1]}{caller.scope.whole_id(found[2])}{found[3]}"
            except (HttpProblem, StoreError, Overloaded) as error:
                return await response_for(error)(scope, receive, send)
        return await self._app(scope, receive, send)


class Context:
    """What a route works with."""

    __slots__ = ("caller", "engine", "request")

    def __init__(self, request: Request) -> None:
        self.request = request
        self.caller: Caller = request.scope["caller"]
        self.engine: Engine = request.app.state.engine
        if scope := self.caller.scope:
            access = Access(scope, self.caller.role == "agent", request.path_params.get("id"))
            self.engine = cast(Engine, scoping.ScopedEngine(self.engine, access))

    async def admit(self, permission: Permission) -> Self:
        self.caller.require(permission)
        if isinstance(self.engine, scoping.ScopedEngine):
            await scoping.admit(self.request, self.engine)
        return self

    @property
    def actor(self) -> str:
        return self.caller.name

    @property
    def authenticator(self) -> Authenticator:
        return self.request.app.state.authenticator

    def whole_id(self, task_id: str) -> str:
        return self.caller.scope.whole_id(task_id) if self.caller.scope else task_id

    async def check_owned(self, task_ids: Sequence[str]) -> None:
        if self.caller.attempt:
            await self.engine.read(attempt_access.check_owned, self.caller, task_ids)


def _may(permission: Permission) -> Callable[[Request], Coroutine[Any, Any, Context]]:
    async def check(request: Request) -> Context:
        context = await Context(request).admit(permission)
        if permission == "read_own" and (task_id := request.path_params.get("id")):
            await context.check_owned([storable(task_id)])
        return context

    return check


Reader = Annotated[Context, Depends(_may("read"))]
OwnReader = Annotated[Context, Depends(_may("read_own"))]
"""An attempt may be one too, for its own tasks. A route that has no `id` in its path must call `check_owned`."""
Submitter = Annotated[Context, Depends(_may("submit"))]
Relayer = Annotated[Context, Depends(_may("relay"))]
Canceller = Annotated[Context, Depends(_may("cancel"))]
Worker = Annotated[Context, Depends(_may("work"))]
Stepper = Annotated[Context, Depends(_may("step"))]
Prober = Annotated[Context, Depends(_may("probe"))]
Operator = Annotated[Context, Depends(_may("operate"))]
Admin = Annotated[Context, Depends(_may("administer"))]


def load_or_create(path: Path) -> str:
    """The file appears whole, and servers that start together get the same token."""

    def stored() -> str:
        return path.read_text(encoding="utf-8").strip() if path.exists() else ""

    if secret := stored():
        return secret
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    handle, draft = tempfile.mkstemp(dir=path.parent)  # Only this user may read it.
    try:
        with os.fdopen(handle, "w", encoding="utf-8") as file:
            file.write(new_secret() + "\n")
        try:
            os.link(draft, path)  # Unlike a rename, it never replaces another server's file.
        except OSError:
            if not stored():  # The file is empty, or the file system has no links.
                os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    return stored()

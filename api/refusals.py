"""Remembers the tokens for which agents were refused, so that `why` can name them."""

import re
from contextlib import suppress

from cachetools import TTLCache
from pydantic import TypeAdapter, ValidationError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..domain.dispatch.refusals import problem_of
from ..engine.commands.presence import note_refusal
from ..engine.engine import Engine
from ..engine.writer.writer import Overloaded
from ..protocol.fields import Key
from ..store.database import StoreError
from ..store.tables import tokens
from .auth import bearer_hash
from .problems import HttpProblem

_AGENTS_CALL = re.compile(r"/v1/(?:claims|agents/([^/]+)/(?:heartbeat|exchange))")
_NAME = TypeAdapter[str](Key)


class RememberRefusals:
    """It writes only to the row of a token that was issued, and at most once a lease. A stranger causes no write."""

    def __init__(self, app: ASGIApp, engine: Engine) -> None:
        self._app = app
        self._engine = engine
        self._noted = TTLCache[str, bool](maxsize=10_000, ttl=engine.settings.lease)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call = scope.get("method") == "POST" and _AGENTS_CALL.fullmatch(scope["path"])
        if not call:
            return await self._app(scope, receive, send)

        async def noting(message: Message) -> None:
            if message.get("status") in (401, 403):
                with suppress(HttpProblem, StoreError, Overloaded):
                    await self._note(bearer_hash(scope), _valid(call[1] or scope.get("agent")))
            await send(message)

        return await self._app(scope, receive, noting)

    async def _note(self, secret_hash: str, agent: str | None) -> None:
        if secret_hash in self._noted:
            return
        issued = await self._engine.read_urgently(tokens.issued, secret_hash)
        if issued and problem_of(*issued, agent) and secret_hash not in self._noted:
            self._noted[secret_hash] = True
            token = issued[0]
            await self._engine.run(note_refusal(token.name, token.agent_name(agent) if agent else token.agent))


def _valid(name: str | None) -> str | None:
    with suppress(ValidationError):
        return _NAME.validate_python(name)
    return None

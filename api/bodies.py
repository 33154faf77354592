"""Reads request bodies within a limit, and writes replies, leaving users' JSON as it was sent."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, ClassVar

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import Headers
from starlette.types import Scope

from ..domain.errors import Invalid
from ..protocol import limits, wire
from ..protocol.fields import FieldError
from .problems import HttpProblem

_JSON = Headers({"content-type": "application/json"})
_QUICK_TO_PARSE = 256 * limits.KIB


async def read_body(request: Request, limit: int) -> bytes:
    declared = header(request.scope, b"content-length")
    if declared.isdigit() and int(declared) > limit:
        raise _too_large(limit)
    body, more = bytearray(), True
    while more:
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise Invalid("body", "it ended early, so nothing was kept")
        body += message.get("body", b"")
        more = message.get("more_body", False)
        if len(body) > limit:
            raise _too_large(limit)
    return bytes(body)


def header(scope: Scope, wanted: bytes) -> bytes:
    for name, value in scope["headers"]:
        if name == wanted:
            return value
    return b""


async def parsed(body: bytes) -> Any:
    return _parsed(body) if len(body) <= _QUICK_TO_PARSE else await asyncio.to_thread(_parsed, body)


def _parsed(body: bytes) -> Any:
    try:
        return wire.decode(body.decode("utf-8-sig"), bounded=True)
    except UnicodeDecodeError as error:
        found = FieldError(field="body", message=f"byte {error.start} is not UTF-8; send the JSON as UTF-8")
    except wire.MalformedJson as error:
        found = FieldError(field=error.field, message=error.problem)
        if isinstance(error, wire.OversizedJson):
            raise HttpProblem(413, "too_large", str(found), errors=[found]) from None
    raise HttpProblem(422, "invalid", str(found), errors=[found])


def _too_large(limit: int) -> HttpProblem:
    return HttpProblem(413, "too_large", f"The body is over the limit of {limit:,} bytes. Send less at a time.")


class _JsonRequest(Request):
    """Hands FastAPI a body that is already read. It is JSON whatever `curl -d` calls it."""

    def __init__(self, request: Request, body: bytes) -> None:
        super().__init__(request.scope, request.receive)
        self._body = body
        self._headers = _JSON

    async def json(self) -> Any:
        return await parsed(self._body)


class JsonRoute(APIRoute):
    body_limit: ClassVar[int] = limits.MAX_BODY_BYTES

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def with_body(request: Request) -> Response:
            return await handle(_JsonRequest(request, await read_body(request, self.body_limit)))

        return with_body if self.body_field else handle


class BulkRoute(JsonRoute):
    body_limit = limits.MAX_BULK_BODY_BYTES


def reply(document: object, status: int = 200) -> Response:
    return Response(wire.encode(document), status, media_type="application/json")

"""Reads request bodies within a limit, and writes replies, leaving users' JSON as it was sent."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, ClassVar

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.datastructures import Headers
from starlette.types import Scope

from ..domain.errors import Invalid
from ..domain.text import storable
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

        async def checked(request: Request) -> Response:
            self.check_query(request)
            if self.body_field:
                request = _JsonRequest(request, await read_body(request, self.body_limit))
            return await handle(request)

        return checked

    def check_query(self, request: Request) -> None:
        """FastAPI ignores what a route does not name, so a `?preview=true` would write."""
        taken = self.dependant.query_params
        if not request.scope["query_string"] or any(_is_model(each.field_info.annotation) for each in taken):
            return  # A model refuses its own.
        known = [each.alias for each in taken]
        for name in request.query_params:
            if name not in known:
                hint = f"this call takes {'only ' + ', '.join(known) if known else 'none'}"
                raise Invalid(storable(name[: limits.MAX_NAME]), f"unknown query parameter; {hint}")


def _is_model(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseModel)


def reply(document: object, status: int = 200) -> Response:
    return Response(wire.encode(document), status, media_type="application/json")

"""Reads request bodies within a limit, and writes replies, leaving users' JSON as it was sent."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, ClassVar, get_args

from fastapi import Request, Response, params
from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders
from starlette.types import Scope

from ..domain.errors import Invalid
from ..domain.json_text import OPAQUE_FIELDS
from ..domain.text import storable
from ..protocol import limits, wire
from ..protocol.fields import FieldError
from .problems import HttpProblem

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


async def parsed(body: bytes, opaque: tuple[str, ...] = OPAQUE_FIELDS) -> Any:
    return _parsed(body, opaque) if len(body) <= _QUICK_TO_PARSE else await asyncio.to_thread(_parsed, body, opaque)


def _parsed(body: bytes, opaque: tuple[str, ...]) -> Any:
    try:
        return wire.decode(body.decode("utf-8-sig"), bounded=True, opaque=opaque)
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

    def __init__(self, request: Request, content: bytes, opaque: tuple[str, ...]) -> None:
        MutableHeaders(scope=request.scope)["content-type"] = "application/json"
        super().__init__(request.scope, request.receive)
        self._content, self._opaque = content, opaque

    async def body(self) -> bytes:
        return self._content

    async def json(self) -> Any:
        return await parsed(self._content, self._opaque)


class JsonRoute(APIRoute):
    """Its function calls its body `body`. A model of its query is `query`, and refuses unknown names itself."""

    body_limit: ClassVar[int] = limits.MAX_BODY_BYTES
    opaque: ClassVar[tuple[str, ...]] = OPAQUE_FIELDS
    """The fields of its body that hold users' JSON."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        taken = inspect.signature(self.endpoint, eval_str=True).parameters
        plain = [name for name, each in taken.items() if name != "body" and not _is_injected(each.annotation)]

        async def checked(request: Request) -> Response:
            if "query" not in taken:
                check_query(request, [name for name in plain if name not in request.path_params])
            if "body" in taken:
                request = _JsonRequest(request, await read_body(request, self.body_limit), self.opaque)
            return await handle(request)

        return checked


def _is_injected(kind: object) -> bool:
    return kind is Request or any(isinstance(each, params.Depends | params.Header) for each in get_args(kind))


def check_query(request: Request, known: list[str]) -> None:
    """FastAPI ignores what a route does not name, so a `?preview=true` would write."""
    for name in request.query_params if request.scope["query_string"] else ():
        if name not in known:
            hint = f"this call takes {'only ' + ', '.join(known) if known else 'none'}"
            raise Invalid(storable(name[: limits.MAX_NAME]), f"unknown query parameter; {hint}")


def reply(document: object, status: int = 200) -> Response:
    return Response(wire.encode(document), status, media_type="application/json")

"""Reads request bodies within a limit, and writes replies, leaving users' JSON as it was sent."""

from collections.abc import Callable, Coroutine
from typing import Any, ClassVar

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import Headers

from ..protocol import limits, wire
from ..protocol.fields import FieldError
from .problems import HttpProblem

_JSON = Headers({"content-type": "application/json"})


async def read_body(request: Request, limit: int) -> bytes:
    too_large = HttpProblem(413, "too_large", f"The body is over the limit of {limit:,} bytes. Send less at a time.")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > limit:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    return bytes(body)


class _JsonRequest(Request):
    """Hands FastAPI a body that is already read. It is JSON whatever `curl -d` calls it."""

    def __init__(self, request: Request, body: bytes) -> None:
        super().__init__(request.scope, request.receive)
        self._body = body
        self._headers = _JSON

    async def json(self) -> Any:
        try:
            return wire.decode(self._body.decode("utf-8-sig"))
        except UnicodeDecodeError as error:
            found = FieldError(field="body", message=f"byte {error.start} is not UTF-8; send the JSON as UTF-8")
        except wire.MalformedJson as error:
            found = FieldError(field=error.field, message=error.problem)
        raise HttpProblem(422, "invalid", str(found), errors=[found])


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

"""A short way to the busiest routes. FastAPI's middleware and dependency solving cost more than a submit does.

They are FastAPI routes all the same: it describes them, and answers any other method on their paths."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.types import Receive, Scope, Send

from ..protocol import limits
from .auth import Authenticator
from .bodies import JsonRoute, parsed, read_body
from .problems import EXPECTED, response_for


class DirectRoute(JsonRoute):
    """A POST whose function takes a body, a context, any path parameters and nothing else, and makes its response."""

    async def answer(self, request: Request, in_path: dict[str, str]) -> Response:
        self.check_query(request)
        wanted = self.dependant
        (context,), (body,) = wanted.dependencies, wanted.body_params
        assert context.name and context.call
        arguments: dict[str, Any] = {context.name: await context.call(request)}
        content = await read_body(request, self.body_limit)
        given = await parsed(content) if content else None
        errors: list[Any] = []
        for field in wanted.path_params:
            arguments[field.name], found = field.validate(in_path[field.name], loc=("path", field.name))
            errors += found
        arguments[body.name], found = body.validate(given, loc=("body",)) if content else (None, _NO_BODY)
        if errors or found:
            raise RequestValidationError([*errors, *found])
        return await self.endpoint(**arguments)


class DirectBulkRoute(DirectRoute):
    body_limit = limits.MAX_BULK_BODY_BYTES


_NO_BODY = ({"type": "missing", "loc": ("body",)},)


class Direct:
    def __init__(self, api: FastAPI) -> None:
        self._api = api
        self._authenticator: Authenticator = api.state.authenticator
        self._routes = [each for each in api.routes if isinstance(each, DirectRoute)]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST":
            for route in self._routes:
                if match := route.path_regex.match(scope["path"]):
                    return await self._serve(route, match.groupdict(), scope, receive, send)
        return await self._api(scope, receive, send)

    async def _serve(
        self, route: DirectRoute, in_path: dict[str, str], scope: Scope, receive: Receive, send: Send
    ) -> None:
        try:
            scope["app"], scope["caller"] = self._api, await self._authenticator.of_request(scope)
            response = await route.answer(Request(scope, receive), in_path)
        except EXPECTED as error:
            response = response_for(error)
        except Exception as error:
            await response_for(error)(scope, receive, send)
            raise  # For the server's log.
        await response(scope, receive, send)

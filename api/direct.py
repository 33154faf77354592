"""A short way to the busiest routes. FastAPI's middleware and dependency solving cost more than a submit does.

They are FastAPI routes all the same: it describes them, and answers any other method on their paths."""

from functools import cached_property
from typing import Any, get_args, get_type_hints

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import TypeAdapter, ValidationError
from starlette.types import Receive, Scope, Send

from ..protocol import limits
from .auth import Authenticator
from .bodies import JsonRoute, check_query, parsed, read_body
from .problems import EXPECTED, response_for


class DirectRoute(JsonRoute):
    """A POST whose function takes `body`, `context`, any path parameters and nothing else, and makes its response."""

    @cached_property
    def _checks(self) -> tuple[Any, dict[str, TypeAdapter[Any]]]:
        kinds = get_type_hints(self.endpoint, include_extras=True)
        _, depends = get_args(kinds.pop("context"))
        return depends.dependency, {name: TypeAdapter(kind) for name, kind in kinds.items() if name != "return"}

    async def answer(self, request: Request, given: dict[str, Any]) -> Response:
        check_query(request, [])
        authorize, adapters = self._checks
        context, content = await authorize(request), await read_body(request, self.body_limit)
        if content:
            given["body"] = await parsed(content)
        errors: list[Any] = []
        for name, value in given.items():
            try:
                given[name] = adapters[name].validate_python(value)
            except ValidationError as invalid:
                place = ("body",) if name == "body" else ("path", name)
                errors += ({**each, "loc": (*place, *each["loc"])} for each in invalid.errors())
        if not content:
            errors.append({"type": "missing", "loc": ("body",)})
        if errors:
            raise RequestValidationError(errors)
        return await self.endpoint(context=context, **given)


class DirectBulkRoute(DirectRoute):
    body_limit = limits.MAX_BULK_BODY_BYTES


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

"""Adds to FastAPI's description what it cannot see: the token, and the problem documents."""

from typing import Any

from fastapi import FastAPI

from ..protocol.problems import Problem
from .problems import MEDIA_TYPE

_ERRORS = {
    "401": "No token, or one that is unknown or revoked",
    "403": "The token's role does not allow this",
    "404": "There is no such thing",
    "408": "The body stalled",
    "409": "The state refuses it",
    "413": "Over a limit of size",
    "422": "A field is wrong; `errors` names it",
    "503": "Try again after `Retry-After` seconds",
}


def install(app: FastAPI) -> None:
    generate = app.openapi

    def described() -> dict[str, Any]:
        spec = generate()
        problem = Problem.model_json_schema(ref_template="#/components/schemas/{model}")
        schemas = spec["components"]["schemas"]
        schemas.update(problem.pop("$defs", {}), Problem=problem)
        for unused in ("HTTPValidationError", "ValidationError"):
            schemas.pop(unused, None)
        spec["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        spec["security"] = [{"token": []}]
        content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
        for operations in spec["paths"].values():
            for operation in operations.values():
                for status, description in _ERRORS.items():
                    operation["responses"][status] = {"description": description, "content": content}
        return spec

    app.openapi = described

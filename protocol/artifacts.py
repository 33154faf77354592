"""The files that attempts leave."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from . import limits
from .fields import Name, Reply, Request


class Artifact(Reply):
    attempt: int
    name: str
    """A relative path, with `/` between folders."""
    size: int
    sha256: str
    at: datetime


class ArtifactPage(Reply):
    items: list[Artifact]
    next_cursor: str | None


class UploadQuery(Request):
    attempt_id: Name
    name: str


class ArtifactQuery(Request):
    attempt: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    limit: Annotated[int, Field(ge=1, le=limits.MAX_PAGE)] = limits.MAX_PAGE
    cursor: str | None = None

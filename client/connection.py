"""Where the server is, and how one call turns into HTTP and back."""

import os
import re
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache, wraps
from types import MethodType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar, overload
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from ..domain.text import storable
from ..network.outbound import PROXY_ERRORS, THIS_MACHINE, BadEnvironment, is_distrust, outbound
from ..protocol import wire
from ..protocol.fields import field_errors
from ..protocol.local import DEFAULT_URL, admin_token_file
from ..protocol.problems import Problem
from .errors import OnwardError, Refused, Unavailable
from .inside_attempt import CREDENTIAL, is_started_by_an_agent

if TYPE_CHECKING:
    from .clients import AsyncClient, Client

P = ParamSpec("P")
R = TypeVar("R", bound=BaseModel)


@dataclass(frozen=True)
class Call(Generic[R]):
    method: str
    path: str
    reply: type[R]
    body: object = None
    query: Mapping[str, Any] = field(default_factory=dict[str, Any])
    wait: float = 0
    """How long the server may hold the request on purpose."""
    repeat_with: Mapping[str, Any] | None = None
    """Set if a write is safe to repeat: the arguments that the caller must add for that."""


@dataclass(frozen=True, kw_only=True)
class FixedCall(Call[R]):
    """A read, from whose reply `fix` makes the real call."""

    fix: Callable[[R], Call[R]]


class Stream(NamedTuple):
    """A body that is sent as it is read."""

    blocks: Iterator[bytes] | AsyncIterator[bytes]
    size: int


def segment(name: str | int) -> str:
    """A name as one step of a path. Dots are escaped, or `..` would climb."""
    text = str(name)
    if not text or "/" in text:
        detail = f"There is nothing named {text!r}: a name is never empty, and has no '/'."
        raise Refused(Problem(title="Not Found", status=404, code="not_found", detail=detail))
    return quote(text, safe="", errors="backslashreplace").replace(".", "%2E")


def given(request: BaseModel) -> dict[str, Any]:
    """Only the fields that were set, so that the server applies its own defaults to the rest."""
    return request.model_dump(exclude_unset=True)


def encoded(call: Call[Any]) -> bytes:
    return wire.encode(given(call.body) if isinstance(call.body, BaseModel) else call.body)


class Connection:
    def __init__(self, url: str | None, token: str | None, timeout: float) -> None:
        inside = CREDENTIAL.get()
        address = url or (inside.url if inside else os.environ.get("ONWARD_URL")) or DEFAULT_URL
        try:
            self._base = httpx.URL(address)
        except httpx.InvalidURL:
            self._base = httpx.URL()
        if self._base.scheme not in ("http", "https") or not self._base.host or self._base.userinfo:
            raise OnwardError(f"The server's URL must look like {DEFAULT_URL}. Check --url or ONWARD_URL.")
        self.url = str(self._base).rstrip("/")
        # An unset shell variable must not fall through to the admin's token.
        if not (os.environ.get("ONWARD_TOKEN", "unset") if token is None else token).strip():
            raise OnwardError("The token is empty. Give one, or leave it out to use this machine's.")
        self._token = token
        self._inherited_token = os.environ.get("ONWARD_TOKEN") or os.environ.get("ONWARD_ADMIN_TOKEN")
        self.timeout = timeout
        try:
            self.outbound = outbound(self._base)
        except BadEnvironment as error:
            raise OnwardError(str(error)) from None

    @property
    def is_local(self) -> bool:
        return self._base.host in THIS_MACHINE

    def options(self) -> dict[str, Any]:
        """Arguments for an httpx transport. Its client adds cookies and redirects, which cost a third of a call."""
        return self.outbound.options()

    def request(self, call: Call[Any], stream: Stream | None = None) -> httpx.Request:
        query = {name: _parameter(value) for name, value in call.query.items() if value is not None}
        headers = {"User-Agent": "onward", "Content-Type": "application/json", **self.authorization()}
        if stream:
            headers |= {"Content-Type": "application/octet-stream", "Content-Length": str(stream.size)}
        patience = httpx.Timeout(self.timeout + call.wait, connect=min(self.timeout, 10))
        return httpx.Request(
            call.method,
            _parsed_url(self.url + call.path),
            params=query or None,
            headers=headers,
            content=stream.blocks if stream else None if call.body is None else encoded(call),
            extensions={"timeout": patience.as_dict()},
        )

    @contextmanager
    def reaching(self) -> Generator[None]:
        try:
            yield
        except (httpx.HTTPError, *PROXY_ERRORS) as error:
            advice = self.outbound.advice(error) or "Start a server with `onward serve`, or set ONWARD_URL."
            raise Unavailable(
                f"No answer from {self.url} ({str(error) or type(error).__name__}). {advice}",
                was_sent=isinstance(error, httpx.HTTPError) and not isinstance(error, _BEFORE_SENDING),
                may_pass=not is_distrust(error),
            ) from error

    def reply(self, call: Call[R], response: httpx.Response) -> R:
        self.check(response)
        return self.parsed(call, response.status_code, response.content)

    def parsed(self, call: Call[R], status: int, body: bytes) -> R:
        try:
            return call.reply.model_validate(wire.decode(body.decode()))
        except ValueError:
            raise self._not_onward(status) from None

    def check(self, response: httpx.Response) -> None:
        if response.is_success:
            return
        try:
            problem = Problem.model_validate_json(response.content)
        except ValueError:
            if response.status_code != 413:
                raise self._not_onward(response.status_code) from None
            detail = f"A proxy before {self.url} refused the request as too large. Raise its limit on bodies."
            problem = Problem(title="Too large", status=413, code="too_large", detail=detail)
        if problem.status < 500 and problem.status != 408:
            raise Refused(problem)
        pause = response.headers.get("Retry-After", "")
        raise Unavailable(problem.detail, float(pause) if pause.isdecimal() else None)

    def authorization(self) -> dict[str, str]:
        token = (self._token or self._default_token()).strip()
        if not re.fullmatch(r"[ -~]*", token):
            raise OnwardError("The token has characters that no token has. Check ONWARD_TOKEN.")
        return {"Authorization": f"Bearer {token}"} if token else {}

    def _default_token(self) -> str:
        if inside := CREDENTIAL.get():
            theirs = _parsed_url(inside.url)
            both_local = self.is_local and theirs.host in THIS_MACHINE and theirs.port == self._base.port
            return inside.token if both_local or inside.url == self.url else ""
        if is_started_by_an_agent():
            return os.environ.get("ONWARD_TOKEN", "")  # A worker process sets it anew for each attempt.
        return self._inherited_token or self._local_token()

    def _local_token(self) -> str:
        # Read on each call: an agent may start before the server has made the file.
        port = self._base.port or (443 if self._base.scheme == "https" else 80)
        try:
            return admin_token_file(self._base.host, port).read_text(encoding="utf-8")
        except OSError:
            return ""

    def _not_onward(self, status: int) -> Unavailable:
        return Unavailable(
            f"{self.url} answered {status}, but not as Onward does. Check the URL, and any proxy in between.",
            may_pass=status >= 500 or status in (408, 429),
        )


_BEFORE_SENDING = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)
_parsed_url = lru_cache(maxsize=16)(httpx.URL)


def _parameter(value: Any) -> Any:
    if isinstance(value, str):
        return storable(value)
    return value.isoformat() if isinstance(value, datetime) else value


@contextmanager
def refusing_invalid() -> Generator[None]:
    """A wrong argument raises the same error whether the client or the server notices it."""
    try:
        yield
    except ValidationError as error:
        errors = field_errors(error)
        detail = "; ".join(map(str, errors))
        problem = Problem(title="Invalid request", status=422, code="invalid", detail=detail, errors=[*errors])
        raise Refused(problem) from None


class operation(Generic[P, R]):
    """Decorates a method that returns a `Call`. On a client, calling the method sends it."""

    def __init__(self, describe: Callable[Concatenate[Any, P], Call[R]]) -> None:
        @wraps(describe)
        def send(client: "Client | AsyncClient", /, *args: Any, **kwargs: Any) -> Any:
            with refusing_invalid():
                return client.send(describe(client, *args, **kwargs))

        self._describe, self._send = describe, send

    @overload
    def __get__(self, client: "Client", owner: type) -> Callable[P, R]: ...
    @overload
    def __get__(self, client: "AsyncClient", owner: type) -> Callable[P, Coroutine[Any, Any, R]]: ...
    def __get__(self, client: "Client | AsyncClient | None", owner: type) -> Callable[..., Any]:
        return self._describe if client is None else MethodType(self._send, client)

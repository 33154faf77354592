"""An agent's client. Its busiest calls go over WebSockets, since httpx costs more than a small task does."""

import asyncio
import time
from contextlib import suppress

import httpx
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import WebSocketException
from websockets.protocol import State

from ..protocol.socket import CARRIED, MAX_MESSAGE_BYTES, SOCKET_PATH
from .clients import AsyncClient
from .connection import Call, R, Stream, encoded
from .errors import Unavailable

_IDLE_SECONDS = 30
"""A socket that has been idle for longer may have been dropped on the way without a word."""
_ASK_AGAIN_AFTER = 60
_OPEN_SECONDS = 5


class SocketClient(AsyncClient):
    """For one event loop. Where a proxy does not pass WebSockets, it is a plain `AsyncClient`."""

    def __init__(self, url: str | None = None, token: str | None = None, *, retry_for: float = 0) -> None:
        super().__init__(url, token, retry_for=retry_for)
        self._idle: list[tuple[float, ClientConnection]] = []
        self._plain_until = float("inf") if self.connection.options()["proxy"] else 0

    async def send_once(self, call: Call[R], stream: Stream | None = None) -> R:
        message = CARRIED.fullmatch(call.path) and b"%b\n%b" % (call.path.encode(), encoded(call))
        if not (message and len(message) <= MAX_MESSAGE_BYTES and (socket := self._take() or await self._open())):
            return await super().send_once(call, stream)
        try:
            async with asyncio.timeout(self.connection.timeout + call.wait):
                await socket.send(message)
                line, _, body = (await socket.recv(decode=False)).partition(b"\n")
            status = int(line)
        except BaseException as error:
            socket.transport.abort()  # This also tells the server that a claim no longer waits.
            if isinstance(error, WebSocketException | OSError | ValueError):
                raise Unavailable(f"No answer from {self.connection.url} ({type(error).__name__}).") from error
            raise
        self._idle.append((time.monotonic(), socket))
        if status != 200:
            self.connection.check(httpx.Response(status, content=body))
        return self.connection.parsed(call, status, body)

    async def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].transport.abort()
        await super().close()

    def _take(self) -> ClientConnection | None:
        while self._idle:
            since, socket = self._idle.pop()
            if socket.state is State.OPEN and time.monotonic() - since < _IDLE_SECONDS:
                return socket
            socket.transport.abort()
        return None

    async def _open(self) -> ClientConnection | None:
        """If it fails, the call goes over HTTP, which gives the usual errors."""
        if time.monotonic() < self._plain_until:
            return None
        url = httpx.URL(self.connection.url + SOCKET_PATH)
        with suppress(WebSocketException, OSError, ValueError):
            try:
                return await connect(
                    "ws" + str(url).removeprefix("http"),
                    host=url.host,  # With this, no redirect can take the token to another server.
                    ssl=self.connection.options()["verify"] or None,
                    additional_headers=self.connection.authorization(),
                    user_agent_header="onward",
                    proxy=None,
                    compression=None,
                    ping_interval=None,
                    max_size=None,
                    open_timeout=_OPEN_SECONDS,
                )
            except ConnectionRefusedError:
                return None  # The server is down, and will take sockets when it is back.
        self._plain_until = time.monotonic() + _ASK_AGAIN_AFTER
        return None

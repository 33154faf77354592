"""Runs the application under uvicorn."""

import asyncio
import math
import os
import socket
import threading
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import uvicorn

from ..engine.engine import Engine
from ..protocol.limits import MAX_HEAD_BYTES
from ..protocol.socket import MAX_MESSAGE_BYTES
from .app import create_app
from .connections import ReportRequests, TimedConnection, Timeouts, limit_unsent_bytes

_GRACE_SECONDS = 10


def bind(host: str, port: int) -> socket.socket:
    """Raises OSError if a server listens there. The port refuses connections until `listen`."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    try:
        if os.name == "posix":  # For a quick restart. On Windows it would let two servers share the port.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if listener.family == socket.AF_INET6:
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        listener.bind((host, port))
    except BaseException:
        listener.close()
        raise
    return listener


def listen(listener: socket.socket) -> None:
    """Raises OSError. Two servers that start together can both bind a port, but only one can listen on it."""
    listener.listen(2048)


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host) or str(host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Server(uvicorn.Server):
    def __init__(self, engine: Engine, admin_token: str, listener: socket.socket, timeouts: Timeouts) -> None:
        self._sockets = create_app(engine, admin_token)
        config = uvicorn.Config(
            ReportRequests(self._sockets),
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            http="h11",  # httptools would gather headers without end, and they come before any check of a token.
            h11_max_incomplete_event_size=MAX_HEAD_BYTES,
            ws="websockets-sansio",
            ws_max_size=MAX_MESSAGE_BYTES,
            ws_ping_interval=None,
            ws_per_message_deflate=False,
            lifespan="on",
            timeout_keep_alive=math.ceil(timeouts.keep_alive),
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        config.load()
        config.http_protocol_class = cast(Any, partial(TimedConnection, config.http_protocol_class, timeouts))
        limit_unsent_bytes(listener)
        super().__init__(config)
        self.url = url_of(listener)
        self._engine = engine
        self._listener = listener
        self._on_ready: Callable[[], None] = lambda: None

    def run_until_stopped(self, on_ready: Callable[[], None]) -> None:
        self._on_ready = on_ready
        self.run([self._listener])

    @contextmanager
    def in_background(self) -> Generator[None]:
        ready = threading.Event()
        thread = threading.Thread(target=self.run_until_stopped, args=(ready.set,), name="onward-server", daemon=True)
        thread.start()
        try:
            if not ready.wait(60):
                raise RuntimeError("The server did not start.")
            yield
        finally:
            self.should_exit = True
            thread.join()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._engine.begin_closing()
        asyncio.get_running_loop().call_later(self._engine.settings.write_patience, self._give_up_on_database)
        deadline = time.monotonic() + _GRACE_SECONDS
        while self._sockets.under_way and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        await super().shutdown(sockets)

    def _give_up_on_database(self) -> None:
        """The process cannot exit while a thread waits for the database. This repeats until the loop has ended."""
        self._engine.database.hang_up()
        asyncio.get_running_loop().call_later(self._engine.settings.tick, self._give_up_on_database)

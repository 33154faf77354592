"""A publishing service on loopback that fails to order. It never spots a repeat, so each write counts."""

import json
import threading
import time
from collections import Counter, deque
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple, Self
from urllib.parse import unquote, urlsplit


class Refusal(NamedTuple):
    status: int
    retry_after: str | None = None


class Blog:
    """`POST /posts/KEY` publishes, and `GET /posts/KEY` finds the post or gives 404."""

    def __init__(self) -> None:
        self.requests = Counter[str]()
        """By key, the requests to publish. `writes` has those that took effect."""
        self.writes = Counter[str]()
        self.refusals = deque[Refusal]()
        """For the next requests to publish."""
        self.outage: Refusal | None = None
        """For every request."""
        self.loses_replies = False
        self.lag = 0.0
        """Seconds until a write shows."""
        self.answering = threading.Event()
        """While it is clear, a write takes effect and its reply is held."""
        self.answering.set()
        self._shows_at: dict[str, float] = {}
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), partial(_Handler, self))
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def publish(self, key: str) -> Refusal | None:
        with self._lock:
            self.requests[key] += 1
            if refusal := self.outage or (self.refusals.popleft() if self.refusals else None):
                return refusal
            self.writes[key] += 1
            self._shows_at.setdefault(key, time.monotonic() + self.lag)
        self.answering.wait()
        return None

    def look_up(self, key: str) -> Refusal | None:
        shows = key in self._shows_at and self._shows_at[key] <= time.monotonic()
        return self.outage or (None if shows else Refusal(404))

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    def __init__(self, blog: Blog, *args: Any) -> None:
        self.blog = blog
        super().__init__(*args)

    def do_GET(self) -> None:
        self._reply(self.blog.look_up(self._key()))

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        refusal = self.blog.publish(self._key())
        if refusal or not self.blog.loses_replies:
            self._reply(refusal)

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _key(self) -> str:
        return unquote(urlsplit(self.path).path.removeprefix("/posts/"))

    def _reply(self, refusal: Refusal | None) -> None:
        body = b"" if refusal else json.dumps({"published": self._key()}).encode()
        with suppress(OSError):
            self.send_response(refusal.status if refusal else 200)
            if refusal and refusal.retry_after:
                self.send_header("Retry-After", refusal.retry_after)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

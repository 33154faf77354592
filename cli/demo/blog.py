"""A fake blog on localhost that can be told to fail. It does not detect repeats, so every write is counted."""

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
        """Publish requests by key. `writes` counts those that took effect."""
        self.writes = Counter[str]()
        self.refusals = deque[Refusal]()
        """The next publish requests get these replies, one each."""
        self.outage: Refusal | None = None
        """If set, every request gets this reply."""
        self.loses_replies = False
        self.lag = 0.0
        """Seconds before a write becomes visible."""
        self.answering = threading.Event()
        """While this is not set, a write takes effect but its reply is delayed."""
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

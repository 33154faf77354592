"""A webhook's receiver: a real HTTP server on loopback, which keeps what it is sent."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from .waiting import until

URL_TOKEN = "t0ken-in-the-url"


class Received(NamedTuple):
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Receiver:
    def __init__(self, status=200, body=b"", headers=None, host="127.0.0.1", tls=None):
        """`body` is bytes, or an iterable of them."""
        self.status, self.body, self.headers = status, body, headers or {}
        self.received = []
        self.answering = threading.Event()
        self.answering.set()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                status = receiver.status
                receiver.received.append(Received(self.path, {k.lower(): v for k, v in self.headers.items()}, body))
                receiver.answering.wait()
                with suppress(OSError):
                    self.send_response(status)
                    for header in receiver.headers.items():
                        self.send_header(*header)
                    self.end_headers()
                    self.wfile.writelines([receiver.body] if isinstance(receiver.body, bytes) else receiver.body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer((host, 0), Handler)
        self._server.socket.listen(64)  # A webhook for tasks opens 16 connections at once.
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.origin = f"{'https' if tls else 'http'}://{host}:{self._server.server_port}"
        self.url = f"{self.origin}/hook?access_token={URL_TOKEN}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def wait_for(self, number):
        until(lambda: len(self.received) >= number, what=f"{number} webhook requests")
        return list(self.received)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

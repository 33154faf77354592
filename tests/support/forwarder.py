"""One address on loopback for a port that can change, as a host name or a load balancer is."""

import socket
import threading
from contextlib import contextmanager, suppress


class Forwarder:
    """New connections go to `target`. Those that are open stay where they are."""

    def __init__(self, target):
        self.target = target
        self.flowing = threading.Event()
        """While it is clear, no answer gets through, as if the client had stopped reading."""
        self.flowing.set()
        self._asking = threading.Event()
        self._asking.set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"postgresql://onward@127.0.0.1:{self.port}/postgres"
        threading.Thread(target=self._accept, daemon=True).start()

    @contextmanager
    def split(self):
        """Nothing gets through, and no connection closes. What was sent meanwhile arrives afterwards."""
        self._asking.clear(), self.flowing.clear()
        try:
            yield
        finally:
            self._asking.set(), self.flowing.set()

    def close(self):
        self.flowing.set()
        _hang_up(self._listener)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, client):
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", self.target)) as server:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            (requests := threading.Thread(target=_copy, args=(client, server, self._asking), daemon=True)).start()
            _copy(server, client, self.flowing)
            requests.join()


def _copy(source, sink, gate):
    with suppress(OSError):
        while data := source.recv(65536):
            gate.wait()
            sink.sendall(data)
    _hang_up(source), _hang_up(sink)


def _hang_up(line):
    with suppress(OSError):
        line.shutdown(socket.SHUT_RDWR)

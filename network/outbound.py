"""The proxy and the certificates that the environment names for a URL."""

import os
import socket
import ssl
import threading
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import Any, NamedTuple
from urllib.request import getproxies, proxy_bypass

import httpx
from socksio import SOCKSError

THIS_MACHINE = frozenset({"127.0.0.1", "localhost", "::1", "0.0.0.0", "::"})

CA_FILE = "ONWARD_CA_FILE"
PROXY_ERRORS = (httpx.ProxyError, SOCKSError)
"""httpx does not wrap the error for a reply that is not SOCKS."""


class BadEnvironment(Exception):
    """The message names the variable and says what to do. It never quotes a proxy, which may hold a password."""


class Outbound(NamedTuple):
    verify: ssl.SSLContext | bool
    proxy: httpx.Proxy | None = None
    proxy_source: str | None = None
    """The variable that names the proxy."""

    def options(self) -> dict[str, Any]:
        """Arguments for an httpx client or transport. Left to itself, httpx fails on variables that do not apply."""
        return {"verify": self.verify, "proxy": self.proxy, "trust_env": False}

    @property
    def is_socks(self) -> bool:
        return self.proxy is not None and self.proxy.url.scheme.startswith("socks")

    def transport(self) -> httpx.HTTPTransport:
        return (_SocksTransport if self.is_socks else httpx.HTTPTransport)(**self.options())

    def async_transport(self) -> httpx.AsyncHTTPTransport:
        return (_AsyncSocksTransport if self.is_socks else httpx.AsyncHTTPTransport)(**self.options())

    def advice(self, error: BaseException) -> str | None:
        """What to do about a failed request, if the environment may be its cause."""
        if is_distrust(error):
            return f"The certificate is not trusted. If a private authority signed it, set {CA_FILE}."
        if self.proxy_source:
            return f"Check the proxy in {self.proxy_source}, or add the host to NO_PROXY."
        return None


class _SocksTransport(httpx.HTTPTransport):
    def handle_request(self, request: httpx.Request) -> httpx.Response:
        request.extensions["trace"] = _GreetingLimit(request).trace
        return super().handle_request(request)


class _AsyncSocksTransport(httpx.AsyncHTTPTransport):
    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        request.extensions["trace"] = _GreetingLimit(request).trace_async
        return await super().handle_async_request(request)


class _GreetingLimit:
    """httpx reads a SOCKS proxy's greeting with no timeout. Its later reads have one."""

    def __init__(self, request: httpx.Request) -> None:
        self._seconds: float | None = request.extensions["timeout"]["connect"]
        self._timer: threading.Timer | None = None

    def trace(self, event: str, info: dict[str, Any]) -> None:
        if self._timer:
            self._timer.cancel()
        elif event.endswith("setup_socks5_connection.started") and self._seconds is not None:
            self._timer = threading.Timer(self._seconds, _hang_up, [info["stream"].get_extra_info("socket")])
            self._timer.daemon = True
            self._timer.start()

    async def trace_async(self, event: str, info: dict[str, Any]) -> None:
        self.trace(event, info)


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError), connection.dup() as own:  # uvloop does not let its own socket be shut down.
        own.shutdown(socket.SHUT_RDWR)


def outbound(url: httpx.URL) -> Outbound:
    """Raises BadEnvironment, but only for a variable that applies to this URL."""
    verify = url.scheme == "https" and add_private_authorities(_usual_authorities())
    named = getproxies()
    key = url.scheme if named.get(url.scheme) else "all"
    if not named.get(key) or _goes_direct(url, named.get("no", "")):
        return Outbound(verify)
    variables = (name for name, value in os.environ.items() if name.lower() == f"{key}_proxy" and value == named[key])
    source = max(variables, default="the system's settings")  # The lower-case name wins, as in `getproxies`.
    return Outbound(verify, _proxy(named[key], source), source)


def add_private_authorities(context: ssl.SSLContext) -> ssl.SSLContext:
    if path := os.environ.get(CA_FILE):
        try:
            context.load_verify_locations(path)
        except OSError as error:
            raise _unreadable(CA_FILE, error) from None
    return context


def _usual_authorities() -> ssl.SSLContext:
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        if not os.environ.get("SSL_CERT_FILE"):
            raise
        raise _unreadable("SSL_CERT_FILE", error) from None


def _unreadable(variable: str, error: OSError) -> BadEnvironment:
    why = "It holds no valid PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
    return BadEnvironment(
        f"Cannot use {os.environ[variable]!r}, which {variable} names. {why}. "
        "Name a readable file of PEM certificates, or unset the variable."
    )


def _goes_direct(url: httpx.URL, no_proxy: str) -> bool:
    # A proxy cannot reach this machine's own servers, and must not see their tokens.
    if url.host in THIS_MACHINE or proxy_bypass(url.netloc.decode()):
        return True
    # These are the forms that `proxy_bypass` does not read.
    whole = ("*", f"{url.scheme}://{url.host}", f"{url.scheme}://{url.netloc.decode()}")
    return any(each in whole or _in_range(url.host, each) for each in map(str.strip, no_proxy.split(",")))


def _in_range(host: str, addresses: str) -> bool:
    try:
        return ip_address(host) in ip_network(addresses.replace("[", "").replace("]", ""), strict=False)
    except ValueError:
        return False


def _proxy(address: str, source: str) -> httpx.Proxy:
    try:
        proxy = httpx.Proxy(address if "://" in address else f"http://{address}")
    except (httpx.InvalidURL, ValueError):
        proxy = None
    if proxy is None or not proxy.url.host or not 0 <= (proxy.url.port or 0) < 2**16:
        raise BadEnvironment(
            f"Cannot use the proxy in {source}. Write it as http://HOST:PORT, https://HOST:PORT or "
            "socks5://HOST:PORT, or add the host to NO_PROXY."
        )
    if proxy.url.scheme == "https":
        from httpcore import default_ssl_context  # It is slow to import, and most commands never need it.

        proxy.ssl_context = add_private_authorities(default_ssl_context())
    return proxy


def is_distrust(error: BaseException | None) -> bool:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None

"""Proxy and certificate variables, for commands, agents and webhooks. 127.0.0.2 stands for another machine."""

import asyncio
import os
import select
import socket
import socketserver
import ssl
import threading
from contextlib import suppress

import certifi
import httpx
import pytest

from onward.client import AsyncClient, Client, Unavailable
from onward.network.outbound import outbound
from support.proxies import self_signed
from support.receivers import Receiver

ELSEWHERE = "127.0.0.2"
ANSWERED = "answered 200, but not as Onward does"


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in [each for each in os.environ if each.lower().endswith("_proxy") or each.startswith("SSL_CERT_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def reach(start_process):
    """With these variables, a webhook's error and a command's, on the way to a receiver."""

    def reach(receiver, **variables):
        variables = {name: str(value) for name, value in variables.items()}
        server = start_process(environment=variables)
        server.client.set_webhook("ops", receiver.url)
        command = server.onward("submit", "job", "--url", receiver.origin, **variables)
        assert "Traceback" not in command.stderr
        return server.client.test_webhook("ops").error, command.stderr

    return reach


@pytest.fixture
def receiver(cleanup):
    return cleanup.enter_context(Receiver(host=ELSEWHERE))


@pytest.fixture
def socks(cleanup):
    """A SOCKS5 proxy that takes IPv4 addresses and no password."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            near = self.request
            near.recv(3, socket.MSG_WAITALL)
            near.sendall(proxy.greeting)
            if not (asked := near.recv(10, socket.MSG_WAITALL)):
                return
            proxy.targets.append((socket.inet_ntoa(asked[4:8]), int.from_bytes(asked[8:])))
            with socket.create_connection(proxy.targets[-1]) as far, suppress(OSError):
                near.sendall(b"\5\0\0\1" + bytes(6))
                while data := (source := select.select([near, far], [], [])[0][0]).recv(65536):
                    (far if source is near else near).sendall(data)

    proxy = cleanup.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay))
    proxy.daemon_threads, proxy.targets, proxy.greeting = True, [], b"\5\0"
    proxy.url = f"socks5://127.0.0.1:{proxy.server_address[1]}"
    threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
    cleanup.callback(proxy.shutdown)
    return proxy


@pytest.fixture
def private(tmp_path, cleanup):
    """A receiver whose certificate is in the file `authority`, and is signed by no public one."""
    tls, certificate = self_signed(tmp_path, ELSEWHERE)
    receiver = cleanup.enter_context(Receiver(host=ELSEWHERE, tls=tls))
    receiver.authority = certificate
    return receiver


def test_a_socks_proxy_carries_requests_whatever_else_is_excepted(reach, receiver, socks):
    webhook, command = reach(receiver, all_proxy=socks.url, no_proxy="fd00::/8, [::1],10.0.0.0/8,a:b:c")
    assert (webhook, ANSWERED in command, len(socks.targets)) == (None, True, 2)


def test_a_webhook_may_have_an_ipv6_address(start_process, receiver, socks):
    server = start_process(environment={"all_proxy": socks.url, "no_proxy": "::ffff:0:0/96"})
    server.client.set_webhook("ops", receiver.url.replace(ELSEWHERE, f"[::ffff:{ELSEWHERE}]"))
    assert (server.client.test_webhook("ops").error, socks.targets) == (None, [])


def test_a_proxy_that_does_not_apply_is_not_read(reach, receiver, cleanup):
    proxy = cleanup.enter_context(Receiver())
    webhook, command = reach(receiver, HTTP_PROXY=proxy.origin, https_proxy="://", all_proxy="socks4://127.0.0.1")
    assert (webhook, ANSWERED in command, len(proxy.received), receiver.received) == (None, True, 2, [])


@pytest.mark.parametrize(
    ("no_proxy", "url", "direct"),
    [
        ("fd00::/8", "http://[fd00::5]:81", True),
        ("fd00::/8", "http://[2001:db8::5]", False),
        ("fd00::5", "http://[fd00::5]:81", True),
        ("x, 10.0.0.0/8", "http://10.1.2.3", True),
        ("x,*", "http://a.invalid", True),
        ("http://a.invalid", "http://a.invalid:81", True),
        ("a.invalid:81", "http://b.a.invalid:81", True),
        ("a.invalid,", "http://ba.invalid", False),
    ],
)
def test_the_forms_of_no_proxy(monkeypatch, no_proxy, url, direct):
    """Nothing is sent here."""
    monkeypatch.setenv("ALL_PROXY", "proxy.invalid:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert (outbound(httpx.URL(url)).proxy is None) == direct


@pytest.mark.parametrize("proxy", ["socks4://me:hunter2@127.0.0.1:1", "http://me:hunter2/x@127.0.0.1:1"])
def test_an_unusable_proxy_is_named_and_not_quoted(reach, receiver, sqlite_server, proxy):
    agent = sqlite_server.onward("agent", "--run", "job=true", "--url", receiver.origin, All_Proxy=proxy)
    for error in (*reach(receiver, All_Proxy=proxy), agent.stderr):
        assert "the proxy in All_Proxy. Write it as" in error and "hunter2" not in error
    assert agent.returncode == 2


def test_a_proxy_that_fails_is_named(reach, receiver, socks):
    socks.greeting = b"This is not SOCKS."
    for error in reach(receiver, ALL_PROXY=socks.url.replace("//", "//me:hunter2@")):
        assert "Check the proxy in ALL_PROXY" in error and "hunter2" not in error


def test_a_silent_socks_proxy_ends_in_the_clients_timeout(receiver, socks, monkeypatch):
    socks.greeting = b""
    monkeypatch.setenv("ALL_PROXY", socks.url)
    options = {"url": receiver.origin, "token": "t", "timeout": 0.1, "retry_for": 0}

    async def ask():
        async with AsyncClient(**options) as client:
            await client.get("t")

    with Client(**options) as client:
        for call in (lambda: client.get("t"), lambda: asyncio.run(ask())):
            with pytest.raises(Unavailable, match="Check the proxy in ALL_PROXY"):
                call()


@pytest.mark.parametrize("variable", ["ONWARD_CA_FILE", "SSL_CERT_FILE"])
def test_a_private_authority_is_trusted_once_it_is_named(reach, private, variable):
    assert all("set ONWARD_CA_FILE" in error for error in reach(private))
    webhook, command = reach(private, **{variable: private.authority})
    assert (webhook, ANSWERED in command) == (None, True)


def test_it_may_have_signed_the_proxy(reach, private, receiver):
    webhook, command = reach(receiver, http_proxy=private.origin, ONWARD_CA_FILE=private.authority)
    assert (webhook, ANSWERED in command, len(private.received)) == (None, True, 2)


def test_the_usual_authorities_stay_trusted(private, monkeypatch):
    monkeypatch.setenv("ONWARD_CA_FILE", str(private.authority))
    usual = ssl.create_default_context(cafile=certifi.where()).cert_store_stats()["x509"]
    assert outbound(httpx.URL(private.url)).verify.cert_store_stats()["x509"] == usual + 1


@pytest.mark.parametrize("name", ["missing.pem", "key.pem", "."])
def test_an_unreadable_file_is_named(sqlite_server, private, tmp_path, name):
    for command in (
        ("list", "--url", private.origin),
        ("agent", "--run", "job=true", "--url", private.origin),
        ("serve", "--port", 0, "--database", f"sqlite:///{tmp_path}/new.db"),
    ):
        done = sqlite_server.onward(*command, ONWARD_CA_FILE=str(tmp_path / name))
        assert (done.returncode, "which ONWARD_CA_FILE names" in done.stderr) == (2, True)

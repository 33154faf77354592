import socket
import ssl
from datetime import UTC, datetime
from types import SimpleNamespace
from urllib.error import URLError
from urllib.request import ProxyHandler, build_opener

import httpx
import pytest
import requests

from onward.agent import GiveUp, TryLater
from onward.agent.handlers.errors import describe, redacted, traceback_of
from onward.cli.demo.blog import Blog, Refusal
from onward.domain.task.outcomes import classify


def by_httpx(url, timeout):
    httpx.post(url, timeout=timeout, trust_env=False).raise_for_status()


def by_requests(url, timeout):
    with requests.Session() as session:
        session.trust_env = False
        session.post(url, timeout=timeout).raise_for_status()


def by_urllib(url, timeout):
    build_opener(ProxyHandler({})).open(url, b"", timeout)


@pytest.fixture
def blog():
    with Blog() as blog:
        yield blog


@pytest.fixture(params=[by_httpx, by_requests, by_urllib])
def caught(request):
    def post(address, timeout=30):
        with pytest.raises(Exception) as raised:
            request.param(f"{address}/posts/a?token=" + "hunter" + "2", timeout)
        assert "hunter2" not in describe(raised.value).message + traceback_of(raised.value)
        assert describe(raised.value).effects == "unknown"
        return raised.value

    return post


def verdict(raised):
    error = describe(raised)
    return classify(error.kind, error.http_status, error.type)


def wrapped(outer, cause):
    outer.__cause__ = cause
    return outer


@pytest.mark.parametrize(
    ("header", "wait"),
    [("7", 7), ("Fri, 01 Jan 2027 09:00:00 GMT", datetime(2027, 1, 1, 9, tzinfo=UTC)), ("soon", None), ("-1", None)],
)
def test_a_status_and_its_retry_after_are_read_through_wrappers(blog, caught, header, wait):
    blog.outage = Refusal(429, header)
    raised = caught(blog.url)
    for each in (raised, wrapped(RuntimeError(), raised), wrapped(TryLater(), raised), ExceptionGroup("", [raised])):
        assert (describe(each).http_status, describe(each).retry_after) == (429, wait)
    assert verdict(wrapped(GiveUp(), raised))[0] == "permanent"


def test_disconnects_and_timeouts_are_transient(blog, caught):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert verdict(caught(f"http://127.0.0.1:{deaf.getsockname()[1]}")) == ("transient", "disconnect")
    blog.loses_replies = True
    assert verdict(wrapped(RuntimeError(), caught(blog.url))) == ("transient", "disconnect")
    blog.answering.clear()
    assert verdict(caught(blog.url, timeout=0.05)) == ("transient", "timeout")


def sdk_error(**attributes):
    return type("APIError", (Exception,), attributes)()


@pytest.mark.parametrize(
    ("raised", "expected"),
    [
        (sdk_error(status_code=529), ("transient", "overload")),
        (sdk_error(response=SimpleNamespace(status=403)), ("permanent", "auth")),
        (sdk_error(response={"ResponseMetadata": {"HTTPStatusCode": 503}}), ("transient", "overload")),
        (sdk_error(status="failed", response=property(lambda _: 1 / 0)), ("unknown", None)),
        (httpx.ReadError(""), ("transient", "disconnect")),
        (requests.exceptions.ChunkedEncodingError(), ("transient", "disconnect")),
        (URLError(socket.gaierror()), ("transient", "disconnect")),
        (URLError(ssl.SSLCertVerificationError()), ("permanent", "config")),
        (wrapped(httpx.ConnectError(""), ssl.SSLCertVerificationError()), ("permanent", "config")),
        (AssertionError("expected a timeout"), ("unknown", None)),
    ],
)
def test_other_errors(raised, expected):
    assert verdict(raised) == expected


def test_only_the_handlers_last_word_can_say_that_nothing_was_written():
    inner = TryLater(nothing_written=True)
    outer = (inner, wrapped(RuntimeError(), inner), ExceptionGroup("", [inner]))
    assert [describe(each).effects for each in outer] == ["none", "unknown", "unknown"]


def test_urls_lose_their_secrets_and_other_text_stays():
    text = "Why? See 'postgres://me:p@ss?@db/x?password=1', and/or? (url: /a?b)"
    assert redacted(text) == "Why? See 'postgres://db/x?[hidden]', and/or? (url: /a?[hidden])"

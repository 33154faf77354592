import pytest

from onward.domain.task.outcomes import classify
from onward.domain.task.policy import RetryPolicy
from onward.domain.task.retries import backoff


@pytest.mark.parametrize(
    ("reported", "expected"),
    [
        *(((None, status, None), "transient") for status in (408, 429, 500, 502, 503, 504, 529)),
        *(((None, status, None), "permanent") for status in (400, 401, 403, 404, 409, 422)),
        *(((None, status, None), "unknown") for status in (200, 501, 505)),
        *(((None, None, name), "transient") for name in ("ReadTimeout", "timeout", "ECONNRESET", "overloaded_error")),
        *(((None, None, name), "transient") for name in ("APIConnectionError", "disconnect", "RemoteDisconnected")),
        *(((None, None, name), "permanent") for name in ("AuthenticationError", "config", "ImproperlyConfigured")),
        *(((None, None, name), "unknown") for name in (None, "AuthorNotFound", "KeyError", "exit_status")),
        (("permanent", 503, "Timeout"), "permanent"),
        (("transient", 401, None), "transient"),
        ((None, 404, "Timeout"), "permanent"),
    ],
)
def test_kind(reported, expected):
    assert classify(*reported)[0] == expected


@pytest.mark.parametrize(
    "reported", [(None, None, "exit_status"), (None, 404, None), ("transient", None, "attempt_timeout")]
)
def test_some_errors_say_nothing_about_a_route(reported):
    assert classify(*reported)[1] is None


def test_backoff_doubles_with_jitter_up_to_its_cap():
    assert [backoff(RetryPolicy(), failures, 1) for failures in (1, 2, 3, 6, 1100)] == [30, 60, 120, 600, 600]
    assert backoff(RetryPolicy(), 1, 0) == 15

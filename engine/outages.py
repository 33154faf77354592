"""Logs an outage of the database once, and its end once, however many requests meet it."""

import logging
import time

log = logging.getLogger("onward.engine")

QUIET_SECONDS = 3
"""Reads can work while writes fail, so one answer does not show that it is over."""


class Outages:
    def __init__(self) -> None:
        self._last_failure: float | None = None

    def failed(self, error: Exception) -> None:
        if self._last_failure is None:
            log.error("The database cannot be reached, so requests get 503 until it is back: %s", error)
        self._last_failure = time.monotonic()

    def answered(self) -> None:
        if self._last_failure is not None and time.monotonic() - self._last_failure >= QUIET_SECONDS:
            self._last_failure = None
            log.info("The database is back.")

"""Prints what an agent does."""

import logging
import sys
from contextlib import suppress

from ..domain.text import inert

journal = logging.getLogger("onward.agent")


def print_journal(*, quiet: bool) -> None:
    """`quiet` leaves only the warnings."""
    journal.setLevel(logging.WARNING if quiet else logging.INFO)
    journal.addHandler(_Printer())
    journal.propagate = False


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        stream = sys.stderr if record.levelno >= logging.WARNING else sys.stdout
        with suppress(OSError):  # A closed pipe or a full disk is no reason to end running work.
            print(inert(record.getMessage()), file=stream, flush=True)

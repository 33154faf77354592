"""Requests by operators."""

from typing import Literal

from .fields import Positive, Request, Text


class Intervention(Request):
    reason: Text | None = None
    expected_version: Positive | None = None


class Resolution(Intervention):
    outcome: Literal["succeeded", "failed", "retry"]

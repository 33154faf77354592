"""Tests handlers against a real server that lasts for one block."""

from .harness import Harness, serving

__all__ = ["Harness", "serving"]

"""The tasks that a confirmation counted, each with its version. The page carries them, so any server can go on."""

import json
import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Mapping
from itertools import islice
from typing import Any

from ...domain.errors import Invalid
from ...protocol import limits

MAX_TASKS = 100_000
_MAX_CHARACTERS = 4 * limits.MIB
_MAX_STEP_BYTES = 3 * limits.MIB


def packed(versions: Mapping[str, int]) -> tuple[list[str], int]:
    """One text for each step of the work, and how many tasks they hold. What would not fit a form is left out."""
    steps: list[str] = []
    pairs, total, size = iter(versions.items()), 0, 0
    while size < _MAX_CHARACTERS and (some := dict(islice(pairs, limits.MAX_BATCH))):
        steps.append(urlsafe_b64encode(zlib.compress(json.dumps(some).encode())).decode())
        total, size = total + len(some), size + len(steps[-1])
    return steps, total


def unpacked(step: str) -> dict[str, Any]:
    try:
        return dict(json.loads(zlib.decompressobj().decompress(urlsafe_b64decode(step), _MAX_STEP_BYTES)))
    except (ValueError, TypeError, RecursionError, zlib.error):
        raise Invalid("form", "its tasks cannot be read; go back, and choose them again") from None

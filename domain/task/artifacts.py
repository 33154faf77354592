"""The files that attempts leave: what they may be called, and how many there may be."""

import re

from ..errors import Invalid, Refusal
from ..text import inert

MAX_FILE_BYTES = 64 * 1024 * 1024
MAX_ATTEMPT_BYTES = 256 * 1024 * 1024
MAX_FILES = 1000
"""For each attempt."""
MAX_NAME = 500
MAX_PART_BYTES = 255
"""Of one file's or folder's name, as on most file systems."""

_WINDOWS_DEVICE = re.compile(r"(CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(COM|LPT)[0-9¹²³]) *(\.|$)", re.IGNORECASE)
_WINDOWS_REFUSES = re.compile(r'[<>:"|?*]|[. ]$')


class TooLarge(Refusal):
    code = "too_large"


def name_problem(name: str) -> str | None:
    """Why this is not a path that stays inside its folder on every system."""
    parts = name.split("/")
    if len(name) > MAX_NAME:
        return f"must have at most {MAX_NAME} characters"
    if inert(name) != name or "\n" in name or "\t" in name:
        return "must be UTF-8 text without control characters"
    if "\\" in name:
        return "must not contain a backslash; separate folders with '/'"
    if re.match(r"[A-Za-z]:", name) or not {"", ".", ".."}.isdisjoint(parts):
        return "must be a relative path such as shots/login.png, with no drive and no empty, '.' or '..' part"
    if any(len(part.encode()) > MAX_PART_BYTES for part in parts):
        return f"must have at most {MAX_PART_BYTES} bytes in each part"
    return None


def size_problem(size: int, files_kept: int, bytes_kept: int) -> str | None:
    """Why an attempt that has kept so much cannot add a file of this size."""
    if size > MAX_FILE_BYTES:
        return f"it is {size:,} bytes, over the limit of {MAX_FILE_BYTES:,} for a file; compress or split it"
    if files_kept >= MAX_FILES:
        return f"an attempt keeps at most {MAX_FILES:,} files; put them in one archive"
    if bytes_kept + size > MAX_ATTEMPT_BYTES:
        return f"it would take the attempt over its limit of {MAX_ATTEMPT_BYTES:,} bytes; keep less"
    return None


def check_name(name: str) -> None:
    if problem := name_problem(name):
        raise Invalid("name", problem)


def local_parts(name: str, *, windows: bool) -> list[str]:
    """The path to save it under. What Windows would refuse, drop or take for a device is written as %XX."""
    check_name(name)
    return [_for_windows(part) if windows else part for part in name.split("/")]


def _for_windows(part: str) -> str:
    part = _WINDOWS_REFUSES.sub(lambda found: f"%{ord(found[0]):02X}", part)
    return f"%{ord(part[0]):02X}{part[1:]}" if _WINDOWS_DEVICE.match(part) else part

"""The agent's temporary folders. Each has the agent's process id in its name, so that one left behind can be told."""

import os
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Literal

import psutil

_NAME = re.compile(r"onward-(?:attempt|artifacts|workers)-pid(\d{1,10})_\w+")


def scratch_folder(use: Literal["attempt", "artifacts", "workers"]) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix=f"onward-{use}-pid{os.getpid()}_", ignore_cleanup_errors=True)


def remove_abandoned() -> None:
    """Remove the folders of agents that were killed. Call it only on Windows, where no supervisor does that.

    Elsewhere, containers may share the temporary folder and not see each other's processes."""
    with suppress(OSError):
        for each in Path(tempfile.gettempdir()).iterdir():
            if (name := _NAME.fullmatch(each.name)) and not psutil.pid_exists(int(name[1])):
                shutil.rmtree(each, ignore_errors=True)

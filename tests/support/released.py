"""The released version's code, from this repository's history, to run beside the present one."""

import io
import subprocess
import sys
import tarfile
from pathlib import Path

from .postgres import missing
from .servers import clean_environment

COMMIT = "3656596"


class Released:
    def __init__(self, folder):
        found = subprocess.run(["git", "archive", COMMIT], cwd=Path(__file__).parents[2], capture_output=True)
        if found.returncode:
            missing(f"This is not a git clone that has commit {COMMIT}. Fetch the whole history.")
        with tarfile.open(fileobj=io.BytesIO(found.stdout)) as files:
            files.extractall(folder / "onward", filter="data")
        self._folder = folder

    def start(self, *arguments, **environment):
        command, environment = [sys.executable, "-P", *arguments], clean_environment(**environment)
        return subprocess.Popen(command, env=environment | {"PYTHONPATH": str(self._folder)})

    def run(self, *arguments, **environment):
        assert self.start(*arguments, **environment).wait(120) == 0

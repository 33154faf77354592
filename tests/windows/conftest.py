"""The tests and the server run natively. Only what they start with `Windows` runs under Wine."""

import os
import shutil
import subprocess
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from subprocess import PIPE

import psutil
import pytest

from onward.api.temporary import temporary_server
from onward.engine.settings import Settings
from support.manual import ROOT
from support.servers import Served
from support.task_logs import whole_log
from support.waiting import until

PYTHON = ROOT / ".venv-windows/venv/Scripts/python.exe"
SCRIPT = '"Z:{}" script.py "a & b"'.format(str(PYTHON).replace("/", "\\"))


class Windows:
    def __init__(self, server, folder):
        self.client, self.folder = server.client, folder
        # Windows ignores the case of a variable's name.
        secrets = {"db_password": "first-secret", "licence": "second-secret", "onward_admin_token": server.token}
        self._environment = server.environment | secrets

    def python(self, *arguments, input=b""):
        command = ["wine", PYTHON, *arguments]
        return subprocess.run(
            command, input=input, capture_output=True, env=self._environment, cwd=self.folder, timeout=60
        )

    def onward(self, *arguments, input=b"", status=0):
        done = self.python("-m", "onward.cli", *arguments, input=input)
        assert done.returncode == status, done.stderr
        return done.stdout

    @contextmanager
    def agent(self, name):
        """Gives the agent's interpreter, which is not the launcher of its virtual environment."""
        command = ["wine", PYTHON, "-m", "onward.cli", "agent", "jobs:agent", "--run", f"script={SCRIPT}"]
        command += ["--name", name, "--secret", "licence"]
        command += ["--run", f"post={SCRIPT}", "--verify", f"post={SCRIPT.replace('script.py', 'find.py')}"]
        log = self.folder / f"{name}.log"

        def has_joined():
            assert launcher.poll() is None, log.read_text(errors="replace")
            return any(each.name == name for each in self.client.agents().items)

        # Python under Wine cannot use a file of Linux as its output, so `cat` stands between them.
        with (
            log.open("wb") as file,
            subprocess.Popen(["cat"], stdin=PIPE, stdout=file) as cat,
            subprocess.Popen(
                command, env=self._environment, cwd=self.folder, stdin=PIPE, stdout=cat.stdin, stderr=cat.stdin
            ) as launcher,
        ):
            try:
                until(has_joined, 60)
                (interpreter,) = (each for each in self.processes(name) if each.pid != launcher.pid)
                yield launcher, interpreter
            finally:
                launcher.kill()
                cat.kill()
                print(log.read_text(errors="replace"))

    def processes(self, *words):
        """Those at work in the folder, as Linux sees them. With `words`, those that have one as an argument."""
        found = set()
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.cwd() == str(self.folder) and (not words or {*words} & {*process.cmdline()}):
                    found.add(process)
        return found

    def family(self, task_id):
        assert (self.folder / f"{task_id}.orphan").exists()
        return self.processes(f"{task_id}.child", f"{task_id}.orphan")

    def until_born(self, task_id):
        until((self.folder / f"{task_id}.orphan").exists, 60, f"the processes of {task_id}")
        assert self.family(task_id)

    def run(self, kind, payload=None, **fields):
        return self.client.wait(self.client.submit(kind, payload, **fields).id, 60)

    def log(self, task_id):
        return whole_log(self.client, task_id)


@pytest.fixture(scope="session")
def wine():
    """Wine's own processes start here, or they would hold the pipes of the first test."""
    assert "WINEPREFIX" in os.environ, "Run these tests with `make test-windows`."
    with subprocess.Popen(["wine", "cmd"], stdin=PIPE, stdout=PIPE, stderr=subprocess.DEVNULL) as shell:
        shell.stdout.read(1)
        yield
    subprocess.run(["wineserver", "--kill"])  # Those of this prefix, which a failed test may have left.


@pytest.fixture(scope="session")
def new_windows(wine, tmp_path_factory):
    with ExitStack() as stack:

        def make():
            folder = tmp_path_factory.mktemp("with space").resolve()
            shutil.copytree(Path(__file__).with_name("programs"), folder, dirs_exist_ok=True)
            database = f"sqlite:///{folder}/onward.db"
            running = stack.enter_context(temporary_server(database, Settings()))
            return Windows(stack.enter_context(closing(Served(running.url, running.token, database))), folder)

        yield make


@pytest.fixture(scope="session")
def windows(new_windows):
    """With an agent. The tests share it, since it takes seconds to start."""
    windows = new_windows()
    with windows.agent("shared"):
        yield windows
        assert "Traceback" not in (windows.folder / "shared.log").read_text(errors="replace")

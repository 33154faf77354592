"""Each way of installing gives an `onward` that runs a task, far from the checkout."""

import json
import os
import shutil
import site
import subprocess
import sys
import tomllib
import venv
from functools import partial
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from support.postgres import free_port, missing
from support.servers import clean_environment

CHECKOUT = Path(__file__).resolve().parents[2]

DOUBLE = """
import json, os, sys
with open(os.environ["ONWARD_RESULT_FILE"], "w") as file:
    json.dump({"result": 2 * json.load(sys.stdin)}, file)
"""


def run(*command, timeout=120, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, encoding="utf-8", timeout=timeout, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel_from_sdist(folder):
    # From a copy, since a build leaves files behind, and an old egg-info would fill gaps in the sdist.
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT)
    for name in listed.split("\0"):
        if (CHECKOUT / name).is_file():
            copy = folder / "source" / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy)
    run(sys.executable, "-m", "build", "--outdir", "dist", "source", cwd=folder)
    (wheel,) = folder.glob("dist/*.whl")
    return wheel


def git_url(folder):
    return f"git+{CHECKOUT.as_uri()}@{run('git', 'rev-parse', 'HEAD', cwd=CHECKOUT).strip()}"


def install(home, *arguments):
    """Install into a new environment, and return its folder of commands."""
    venv.create(home, symlinks=os.name != "nt")
    commands = home / ("Scripts" if os.name == "nt" else "bin")
    python = shutil.which("python", path=commands)
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", *arguments, cwd=home, timeout=600)
    return commands


def lowest_versions():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    needed = map(Requirement, project["dependencies"])
    return [f"{each.name}=={bound.version}" for each in needed for bound in each.specifier if bound.operator == ">="]


@pytest.fixture
def elsewhere(tmp_path, cleanup):
    """An empty folder, and functions that run and start a command in it."""
    if not (shutil.which("git") and (CHECKOUT / ".git").exists()):
        missing("Installing is tested from a git clone. Install git, and clone the repository.")
    work, port = tmp_path / "work", free_port()
    work.mkdir()
    environment = clean_environment(
        HOME=str(work),
        XDG_CONFIG_HOME=str(work / "config"),
        PYTHONPATH="",
        ONWARD_PORT=str(port),
        ONWARD_URL=f"http://127.0.0.1:{port}",
    )
    place = {"cwd": work, "env": environment}

    def start(*command, **options):
        process = cleanup.enter_context(subprocess.Popen(command, text=True, **place, **options))
        cleanup.callback(process.kill)
        return process

    return work, partial(run, **place), start


@pytest.mark.parametrize("make_requirement", [wheel_from_sdist, git_url])
@pytest.mark.slow
def test_an_install_runs_a_task(make_requirement, tmp_path, elsewhere):
    work, run_there, start = elsewhere
    commands = install(tmp_path / "venv", "--no-deps", make_requirement(tmp_path))
    python, onward = (shutil.which(name, path=commands) for name in ("python", "onward"))
    # It borrows our dependencies. The .pth files beside them are not read, so the editable install stays out of sight.
    packages = run_there(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip()
    Path(packages, "borrowed.pth").write_text("\n".join(site.getsitepackages()), encoding="utf-8")
    (work / "double.py").write_text(DOUBLE)

    folders = run_there(python, "-c", "import onward; print(*onward.__path__, sep='\\n')").splitlines()
    assert [Path(each).is_relative_to(commands.parent) for each in folders] == [True]

    assert "listening" in start(onward, "serve", stdout=subprocess.PIPE).stdout.readline()
    start(onward, "agent", "--run", f'double="{python}" double.py')
    task = json.loads(run_there(onward, "submit", "double", "--payload", "21", "--wait", "--json"))

    assert (task["status"], task["result"]) == ("succeeded", 42)
    assert (work / "onward.db").exists()


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_lowest_allowed_versions_run_the_first_task(tmp_path, elsewhere):
    _, run_there, start = elsewhere
    onward = shutil.which("onward", path=install(tmp_path / "venv", wheel_from_sdist(tmp_path), *lowest_versions()))

    assert "listening" in start(onward, "serve", stdout=subprocess.PIPE).stdout.readline()
    start(onward, "agent", "--run", "shout=tr a-z A-Z")
    assert run_there(onward, "submit", "shout", "--id", "first", "--payload", '"hello"', "--wait") == '"HELLO"\n'

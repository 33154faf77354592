"""Each way of installing gives an `onward` that runs a task, far from the checkout."""

import json
import os
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from support.postgres import free_port, missing
from support.servers import clean_environment

CHECKOUT = Path(__file__).resolve().parents[2]

DOUBLE = """
import json, os, sys
with open(os.environ["ONWARD_RESULT_FILE"], "w") as file:
    json.dump({"result": 2 * json.load(sys.stdin)}, file)
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, encoding="utf-8", timeout=120, **options)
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


def install(requirement, home):
    """Install into a new environment that borrows our dependencies, and return its folder of commands."""
    venv.create(home, symlinks=os.name != "nt")
    commands = home / ("Scripts" if os.name == "nt" else "bin")
    python = shutil.which("python", path=commands)
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", requirement, cwd=home)
    # The .pth files of a borrowed folder are not read, so the editable install stays out of sight.
    packages = run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))", cwd=home).strip()
    Path(packages, "borrowed.pth").write_text("\n".join(site.getsitepackages()), encoding="utf-8")
    return commands


@pytest.mark.parametrize("make_requirement", [wheel_from_sdist, git_url])
@pytest.mark.slow
def test_an_install_runs_a_task(make_requirement, tmp_path, cleanup):
    if not (shutil.which("git") and (CHECKOUT / ".git").exists()):
        missing("Installing is tested from a git clone. Install git, and clone the repository.")
    commands = install(make_requirement(tmp_path), tmp_path / "venv")
    python, onward = (shutil.which(name, path=commands) for name in ("python", "onward"))
    work = tmp_path / "work"
    work.mkdir()
    (work / "double.py").write_text(DOUBLE)
    port = free_port()
    environment = clean_environment(
        HOME=str(work),
        XDG_CONFIG_HOME=str(work / "config"),
        PYTHONPATH="",
        ONWARD_PORT=str(port),
        ONWARD_URL=f"http://127.0.0.1:{port}",
    )
    place = {"cwd": work, "env": environment}

    def start(*arguments, **options):
        process = cleanup.enter_context(subprocess.Popen([onward, *arguments], text=True, **place, **options))
        cleanup.callback(process.kill)
        return process

    folders = run(python, "-c", "import onward; print(*onward.__path__, sep='\\n')", **place).splitlines()
    assert [Path(each).is_relative_to(commands.parent) for each in folders] == [True]

    assert "listening" in start("serve", stdout=subprocess.PIPE).stdout.readline()
    start("agent", "--run", f'double="{python}" double.py')
    task = json.loads(run(onward, "submit", "double", "--payload", "21", "--wait", "--json", **place))

    assert (task["status"], task["result"]) == ("succeeded", 42)
    assert (work / "onward.db").exists()

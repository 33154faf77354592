"""Runs the command in a process forked from one that has imported it, which saves a second each time."""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["onward.cli.main", "onward.engine.maintenance.restore", "onward.store.postgres.database"]
)


def run_onward(arguments, environment, input=""):
    """As `subprocess.run`, with its output captured."""
    with TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("in", "out", "err")]
        for stream, text in zip(streams, (input, "", ""), strict=True):
            stream.write_text(text, encoding="utf-8")
        process = _CONTEXT.Process(target=_be_the_command, args=(arguments, environment, streams))
        process.start()
        process.join(120)
        process.kill()
        return subprocess.CompletedProcess(
            arguments, process.exitcode, *(each.read_text("utf-8") for each in streams[1:])
        )


def _be_the_command(arguments, environment, streams):
    from onward.cli.main import main

    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["onward", *arguments]
    for number, (name, stream) in enumerate(zip(("stdin", "stdout", "stderr"), streams, strict=True)):
        file = stream.open("a" if number else "r", encoding="utf-8")
        os.dup2(file.fileno(), number)
        setattr(sys, name, file)
    main()

"""Finds out, before a command runs, that its program cannot be started.

An exit status cannot show that: `publish && typo` exits 127 after it has had an effect, and so can any script. So
the agent looks first, and starts nothing if the program is not there. When in doubt, it leaves it to the shell."""

import asyncio
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from functools import lru_cache

# After any of these the shell may go on, or may have done something, although the first program is missing.
_GOES_ON = re.compile(r"[;|\n`(]|(?<![&>])&(?!&)")
_LITERAL = re.compile(r"[\w./@%+:, -]+")
_SETS_VARIABLE = re.compile(r"(?!PATH=)[A-Za-z_][A-Za-z0-9_]*=[^$<>&]*")
_SHEBANG = re.compile(rb"#![ \t]*([^ \t\n\0]+)[ \t]*([^\n\0]*)\n")
_CMD_SYNTAX = re.compile(r'[&|<>^"%!()\r\n]')

_built_in: set[str] = set()


async def check_startable(command: str) -> None:
    """Raises `OSError` if the shell would fail to start the command's first program, and do nothing else."""
    if sys.platform == "win32":
        return
    program = _first_program(command)
    if program is None or program in _built_in:
        return
    path = program if "/" in program else shutil.which(program)
    if path is not None:
        _check_file(path, program)
        _check_interpreter(path)
    elif await _shell_knows(program):
        _built_in.add(program)
    else:
        raise FileNotFoundError(f"no program named {program} is on the agent's PATH")


def unsafe_for_cmd(*ids: str) -> str | None:
    """cmd.exe puts a variable's value into a line before it parses the line. It does so in any batch file too, so no
    check of the command could keep a submitter's text from being run."""
    if found := _CMD_SYNTAX.search("".join(ids)):
        return f"Its id or key has {found[0]!r}, which cmd.exe could run as a part of a command. Use another id."
    return None


@lru_cache
def _first_program(command: str) -> str | None:
    if _GOES_ON.search(command.strip()):
        return None
    with suppress(ValueError):
        for word in shlex.split(command):
            if word != "exec" and not _SETS_VARIABLE.fullmatch(word):
                return word if _LITERAL.fullmatch(word) and not word.startswith("-") else None
    return None


def _check_file(path: str, called: str) -> None:
    if not os.path.exists(path):
        raise FileNotFoundError(f"{called} does not exist")
    if os.path.isdir(path) or not os.access(path, os.X_OK):
        raise PermissionError(f"{called} is not an executable file")


def _check_interpreter(path: str) -> None:
    start = b""
    with suppress(OSError), open(path, "rb") as file:  # A program need not be readable.
        start = file.read(128)
    if found := _SHEBANG.match(start):
        interpreter, argument = (os.fsdecode(each.strip(b" \t")) for each in found.groups())
        _check_file(interpreter, f"{interpreter!r}, the interpreter of {path},")
        is_looked_up = interpreter.endswith("/env") and re.fullmatch(r"\w[\w.-]*\r?", argument)
        if is_looked_up and "PATH" in os.environ and not shutil.which(argument):
            raise FileNotFoundError(f"{argument!r}, the interpreter of {path}, is not on the agent's PATH")


async def _shell_knows(word: str) -> bool:
    asking = ("/bin/sh", "-c", 'command -v "$1"', "sh", word)
    answer = await asyncio.to_thread(subprocess.run, asking, stdin=subprocess.DEVNULL, capture_output=True)
    return answer.returncode == 0

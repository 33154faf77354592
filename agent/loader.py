"""Finds the agent that `MODULE:OBJECT` names."""

import importlib
import os
import sys
import traceback
from functools import reduce
from pathlib import Path

from ..client import OnwardError
from .agent import Agent
from .handlers.errors import redacted

_EXAMPLE = "as in jobs:agent for the variable agent in jobs.py"


def load_agent(reference: str) -> Agent:
    """Import the agent, looking in the working folder first. Any failure is a one-line `OnwardError`."""
    module_name, _, path = reference.partition(":")
    if not all(part.isidentifier() for part in path.split(".")) or not all(module_name.split(".")):
        raise OnwardError(f"{reference!r} is not MODULE:OBJECT, {_EXAMPLE}.")
    module_name = module_name.removesuffix(".py").replace("/", ".").replace("\\", ".")
    sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise OnwardError(f"There is no module {module_name} in {os.getcwd()}, or installed.") from None
        raise OnwardError(f"Importing {module_name} failed{_place(error)}: {_one_line(error)}") from None
    try:
        found: object = reduce(getattr, path.split("."), module)
    except AttributeError:
        problem = f"{module_name} has no {path}"
    else:
        if isinstance(found, Agent):
            return found
        problem = f"{reference} is a {type(found).__name__}, not an Agent"
    agents = [name for name, value in vars(module).items() if isinstance(value, Agent)]
    raise OnwardError(f"{problem}. " + (f"Try {module_name}:{agents[0]}." if agents else "Make one with Agent()."))


def _place(error: BaseException) -> str:
    """The file and line of the last module-level statement in the traceback."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    return f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""


def _one_line(error: BaseException) -> str:
    return redacted(" ".join(f"{type(error).__name__}: {error}".split()))

"""Claims tasks and runs them."""

from .attempt import Attempt, Runner, failure
from .scripts import Script
from .signals import run_until_stopped
from .worker import Worker

__all__ = ["Attempt", "Runner", "Script", "Worker", "failure", "run_until_stopped"]

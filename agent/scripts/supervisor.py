"""Runs one script on POSIX, and makes sure that none of the script's processes is left running.

It is a separate program, so that it still works after the agent is killed. It starts once for each attempt, so it
imports only a few standard modules.

Its arguments are CONTROL KILL_AFTER FOLDER COMMAND. CONTROL is a socket to the agent. A byte on it means "end the
script", and a closed socket means that the agent is gone. The supervisor writes the script's pid to it, and then the
exit status if the script ended by itself."""

import os
import select
import signal
import sys
import time
from contextlib import suppress

assert sys.platform != "win32"

LINGER = 0.5
"""Seconds to wait for processes that a finished script left running, such as `tee`."""
KILL_ORPHANS_AFTER = 1.0
_PR_SET_CHILD_SUBREAPER = 36


class Supervisor:
    def __init__(self, control: int, command: str) -> None:
        self._control = control
        self._status: int | None = None
        self._asked_to_end = False
        self.agent_is_gone = False
        self._signals = _signal_pipe()
        os.set_inheritable(control, False)
        _adopt_orphans()
        self._script = os.posix_spawn(
            "/bin/sh",
            ["/bin/sh", "-c", command],
            os.environ,
            setpgroup=0,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these; restore the defaults.
        )
        self._tell(self._script)

    def watch(self) -> None:
        while self._status is None and not self._asked_to_end:
            self._wait(None)
        if self._status is not None:
            self._tell(self._status)
            self._wait_until_empty(LINGER)

    def end_tree(self, kill_after: float) -> None:
        if self._is_empty():
            return
        self._signal_tree(signal.SIGTERM)
        self._wait_until_empty(kill_after)
        # More than one round, since a process can fork between the listing and the kill.
        for _ in range(40):
            if self._is_empty():
                return
            self._signal_tree(signal.SIGKILL)
            self._wait(0.05)

    def _wait_until_empty(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self._is_empty() and time.monotonic() < deadline:
            if self.agent_is_gone:
                deadline = min(deadline, time.monotonic() + KILL_ORPHANS_AFTER)
            self._wait(0.05)

    def _wait(self, seconds: float | None) -> None:
        sources = [self._signals] if self.agent_is_gone else [self._signals, self._control]
        ready = select.select(sources, [], [], seconds)[0]
        if self._signals in ready:
            os.read(self._signals, 4096)
        if self._control in ready:
            self._asked_to_end = True
            try:
                self.agent_is_gone = not os.read(self._control, 16)
            except ConnectionError:
                self.agent_is_gone = True
        self._reap()

    def _reap(self) -> bool:
        """Collect the children that have exited, and return whether any is left."""
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == self._script:
                    self._status = os.waitstatus_to_exitcode(child[1])
        except ChildProcessError:
            return False
        return True

    def _is_empty(self) -> bool:
        return not self._reap() and not _send(-self._script, 0)

    def _signal_tree(self, number: int) -> None:
        strays = [pid for pid, group in _descendants() if group != self._script]
        for target in (-self._script, *strays):
            _send(target, number)

    def _tell(self, number: int) -> None:
        with suppress(ConnectionError):
            os.write(self._control, b"%d\n" % number)


def _send(target: int, number: int) -> bool:
    try:
        os.kill(target, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _signal_pipe() -> int:
    """A pipe that becomes readable when a child exits. Stop signals are for the agent, so they are ignored."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, frame: None)
    return reader


def _adopt_orphans() -> None:
    """On Linux, a process whose parent ends becomes our child, and so cannot leave the tree."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def _descendants() -> list[tuple[int, int]]:
    """The pid and process group of each descendant."""
    children: dict[int, list[tuple[int, int]]] = {}
    for pid, parent, group in _processes():
        children.setdefault(parent, []).append((pid, group))
    found = children.pop(os.getpid(), [])
    for pid, _ in found:
        found.extend(children.pop(pid, []))
    return found


def _processes() -> list[tuple[int, ...]]:
    """The pid, parent and process group of every process."""
    if sys.platform != "linux":
        import subprocess

        listing = subprocess.check_output(["/bin/ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "pgid="])
        return [tuple(map(int, line.split())) for line in listing.splitlines()]
    found: list[tuple[int, ...]] = []
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError, ValueError), open(f"/proc/{pid}/stat", "rb") as stat:
            _, parent, group = stat.read().rpartition(b")")[2].split()[:3]
            found.append((int(pid), int(parent), int(group)))
    return found


def main(control: str, kill_after: str, folder: str, command: str) -> None:
    # Use a low descriptor number, because `select` cannot watch high ones.
    low = os.dup(int(control))
    os.close(int(control))
    supervisor = Supervisor(low, command)
    try:
        supervisor.watch()
    finally:
        supervisor.end_tree(float(kill_after))
    if supervisor.agent_is_gone:
        import shutil

        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

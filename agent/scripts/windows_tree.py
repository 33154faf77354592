"""A script's process tree on Windows: a job object, which is killed when the agent's handle closes."""

import asyncio
import ctypes
import subprocess
import sys
from ctypes import wintypes
from typing import Self

import psutil

from .process import Launch, Listener

assert sys.platform == "win32"

_CREATE_SUSPENDED = 0x4
_JOB_OBJECT_EXTENDED_LIMIT_INFORMATION = 9
_JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE = 0x2000
_PROCESS_SET_QUOTA_AND_TERMINATE = 0x0101

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateJobObjectW.restype = wintypes.HANDLE
_kernel.OpenProcess.restype = wintypes.HANDLE


class _BasicLimits(ctypes.Structure):
    _fields_ = (
        ("PerProcessUserTimeLimit", ctypes.c_int64),
        ("PerJobUserTimeLimit", ctypes.c_int64),
        ("LimitFlags", wintypes.DWORD),
        ("MinimumWorkingSetSize", ctypes.c_size_t),
        ("MaximumWorkingSetSize", ctypes.c_size_t),
        ("ActiveProcessLimit", wintypes.DWORD),
        ("Affinity", ctypes.c_size_t),
        ("PriorityClass", wintypes.DWORD),
        ("SchedulingClass", wintypes.DWORD),
    )


class _ExtendedLimits(ctypes.Structure):
    _fields_ = (
        ("BasicLimitInformation", _BasicLimits),
        ("IoInfo", ctypes.c_uint64 * 6),
        ("MemoryLimitsAndPeaks", ctypes.c_size_t * 4),
    )


class ProcessTree:
    def __init__(self, transport: asyncio.SubprocessTransport, job: wintypes.HANDLE) -> None:
        self.transport = transport
        self._job = job
        self._was_ended = False

    @classmethod
    async def start(cls, launch: Launch, listener: Listener) -> Self:
        # Start it suspended, so that it is in the job before it starts any child. Give it a hidden console, so that
        # Ctrl-C in the agent's console does not reach it.
        transport, _ = await asyncio.get_running_loop().subprocess_shell(
            lambda: listener,
            launch.command,
            creationflags=_CREATE_SUSPENDED | subprocess.CREATE_NO_WINDOW,
            **launch.options(),
        )
        job = wintypes.HANDLE(_kernel.CreateJobObjectW(None, None))
        try:
            _confine(transport.get_pid(), job)
            psutil.Process(transport.get_pid()).resume()
        except BaseException:
            transport.close()
            _kernel.CloseHandle(job)
            raise
        return cls(transport, job)

    def end(self) -> None:
        if self.transport.get_returncode() is None:
            self._was_ended = True
            _kernel.TerminateJobObject(self._job, 1)

    def collect(self) -> int | None:
        """Call after the exit. Returns the script's status, or None if `end` stopped it."""
        _kernel.CloseHandle(self._job)
        return None if self._was_ended else self.transport.get_returncode()


def _confine(pid: int, job: wintypes.HANDLE) -> None:
    _check(job.value)
    limits = _ExtendedLimits(_BasicLimits(LimitFlags=_JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE))
    address, size = ctypes.byref(limits), ctypes.sizeof(limits)
    _check(_kernel.SetInformationJobObject(job, _JOB_OBJECT_EXTENDED_LIMIT_INFORMATION, address, size))
    process = wintypes.HANDLE(_kernel.OpenProcess(_PROCESS_SET_QUOTA_AND_TERMINATE, False, pid))
    _check(process.value)
    try:
        _check(_kernel.AssignProcessToJobObject(job, process))
    finally:
        _kernel.CloseHandle(process)


def _check(result: int | None) -> None:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())

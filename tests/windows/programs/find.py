"""A read-back of an effect that is there. Its first run is ended as `taskkill /F` would do it."""

import ctypes
from pathlib import Path

if not (asked := Path("asked")).exists():
    asked.touch()
    ctypes.windll.kernel32.TerminateProcess(ctypes.c_void_p(-1), 1)
print("the post")

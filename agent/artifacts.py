"""Finds and uploads an attempt's files. An error here must never change the attempt's outcome."""

import asyncio
import logging
import os
import stat
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ..client import Refused, Unavailable
from ..domain.task.artifacts import MAX_FILES, name_problem, size_problem
from ..domain.text import count, inert
from ..protocol.work import Assignment
from .link import Link, backoff
from .scratch import scratch_folder

TRIES = 3
"""Tries for each file. After this many files have failed every try, the remaining files are skipped."""

_MAX_SEEN = 10 * MAX_FILES
_MAX_NAMED = 20
# Protects against a file that is replaced by a link or a pipe after the check. Windows has neither flag.
_PLAIN_FILE = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)

log = logging.getLogger(__name__)


class _Found(NamedTuple):
    name: str
    path: Path
    size: int = 0
    problem: str | None = None


class Artifacts:
    def __init__(self, assignment: Assignment, link: Link, log: Callable[[str], None]) -> None:
        self._ids = (assignment.id, assignment.attempt_id)
        self._link = link
        self._log = log
        self._folders: list[tuple[Path, str]] = []
        self._cleanup = ExitStack()
        self._own: Path | None = None
        self._making = threading.Lock()
        self._skipped = 0
        self.is_late = False
        """The attempt has reported, so its log takes no more notes."""

    def __bool__(self) -> bool:
        return bool(self._folders)

    def folder(self) -> Path:
        """The folder is created on first use, because most handlers leave no files."""
        with self._making:
            if self._own is None:
                self._own = Path(self._cleanup.enter_context(scratch_folder("artifacts")))
                self._folders.append((self._own, ""))
            return self._own

    def adopt(self, folder: Path, cleanup: ExitStack, prefix: str = "") -> None:
        """Add a script's folder to the upload, unless it is empty. This object then deletes it."""
        try:
            folder.rmdir()
        except FileNotFoundError:
            pass
        except OSError:
            self._folders.insert(0, (folder, prefix))
            self._cleanup.enter_context(cleanup.pop_all())

    async def discard(self) -> None:
        await asyncio.to_thread(self._cleanup.close)

    async def upload(self) -> None:
        """Upload every file. If this is cancelled, it logs the files that were not sent."""
        waiting: deque[_Found] = deque()
        why = "time ran out, as the agent was told to stop"
        try:
            waiting += await asyncio.to_thread(self._find)
            why = await self._send_all(waiting) or why
        except Exception as error:
            why = str(error) or repr(error)
            self._note(f"The upload of artifacts stopped: {why}")
        finally:
            for file in waiting:
                self._skip(file, why)
            if self._skipped > _MAX_NAMED:
                self._note(f"{count(self._skipped - _MAX_NAMED, 'more artifact')} not kept.")

    def _find(self) -> list[_Found]:
        everything = (file for folder, prefix in self._folders for file in _walk(folder, prefix))
        found = list(islice(everything, _MAX_SEEN))
        if len(found) == _MAX_SEEN:
            self._note(f"Only the first {_MAX_SEEN:,} artifacts were looked at.")
        return found

    async def _send_all(self, waiting: deque[_Found]) -> str | None:
        """Upload the files in `waiting`. If it stops early, it leaves the rest there and returns the reason."""
        files = size = unanswered = 0
        while waiting and unanswered < TRIES:
            file = waiting[0]
            problem = file.problem or size_problem(file.size, files, size)
            try:
                problem = problem or await self._send(file)
            except Unavailable as error:
                problem, unanswered = f"{TRIES} uploads of it failed. {error}", unanswered + 1
            waiting.popleft()
            if problem:
                self._skip(file, problem)
            else:
                files, size = files + 1, size + file.size
        return "the server answers, but not to uploads; check any proxy before it" if waiting else None

    async def _send(self, file: _Found) -> str | None:
        failures = 0
        while True:
            try:
                async with self._link.upload_limit:
                    with _opened(file.path) as content:
                        await self._link.client.upload_artifact(*self._ids, file.name, content)
                return None
            except OSError as error:
                return f"it cannot be read: {error.strerror or error}"
            except Refused as refusal:
                if refusal.code == "stale_attempt":
                    raise
                return str(refusal)
            except Unavailable:
                if (failures := failures + 1) == TRIES:
                    raise
            await asyncio.sleep(backoff(failures))
            # Wait until the server answers again, so that a whole outage counts as one try.
            with suppress(Refused):  # After the report, a refusal is the answer.
                await self._link.retry(partial(self._link.client.send_log, *self._ids, ""))

    def _skip(self, file: _Found, why: str) -> None:
        self._skipped += 1
        if self._skipped <= _MAX_NAMED:
            self._note(f"Artifact {file.name!r} was not kept: {why.rstrip('.')}.")

    def _note(self, text: str) -> None:
        if self.is_late:
            log.warning("Task %s: %s", self._ids[0], inert(text))
        else:
            self._log(f"[onward] {inert(text)}\n")


def _walk(root: Path, prefix: str) -> Iterator[_Found]:
    """Walk breadth first, so that a top-level report is kept even if a subfolder exceeds the limits."""
    waiting = deque([(root, prefix.rstrip("/"))])
    while waiting:
        path, name = waiting.popleft()
        try:
            facts = path.lstat()
            if path is not root and (problem := name_problem(name)):
                yield _Found(name, path, problem=f"its name {problem}")
            elif stat.S_ISLNK(facts.st_mode) or getattr(facts, "st_reparse_tag", 0):  # Or a junction, on Windows.
                yield _Found(name or ".", path, problem="it is a link; copy the file instead")
            elif stat.S_ISDIR(facts.st_mode):
                waiting += ((path / each, f"{name}/{each}" if name else each) for each in sorted(os.listdir(path)))
            elif stat.S_ISREG(facts.st_mode) and path is not root:
                yield _Found(name, path, facts.st_size)
            else:
                yield _Found(name or ".", path, problem="it is not a regular file in the folder")
        except OSError as error:
            yield _Found(name or ".", path, problem=f"it cannot be read: {error.strerror}")


def _opened(path: Path) -> BinaryIO:
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | _PLAIN_FILE))

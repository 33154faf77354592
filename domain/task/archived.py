"""What stays in the live database of a task that has been archived."""

import json
from datetime import UTC, datetime
from hashlib import blake2b

from msgspec import Struct
from msgspec.structs import replace

from ..errors import Conflict
from ..json_text import NULL, canonical
from ..scopes import Placement
from .aggregate import Task, task_stream
from .events import Imported, Status, Submitted
from .policy import Defaults, policy_of
from .spec import Spec

NOT_CONTENT = frozenset({"trigger", "traceparent"})
"""A repeat may come from another source, such as the command line after the API, and in another trace."""
_PLAIN = set(Spec.model_fields) - NOT_CONTENT - {"payload", "route", "not_before"}
_HASH_BYTES = 16


class ArchivedTask(Struct, frozen=True):
    id: str
    archive: int
    """The number of its files."""
    version: int
    status: Status
    created_at: datetime
    finished_at: datetime
    placement: Placement
    submitted_by: str
    resubmits: str | None
    successor: str | None
    successor_is_followed: bool
    format_1_defaults: Defaults | None
    fingerprint: bytes | None
    """Of its submission, and then of an import's rows. A purge erases it, since it could confirm a guess."""

    @classmethod
    def of(cls, task: Task, archive: int = 0) -> "ArchivedTask":
        first = task.submitted
        rows = _hash(task.id, canonical(task.source_rows or NULL)) if isinstance(first, Imported) else b""
        return cls(
            task.id,
            archive,
            task.version,
            task.status,
            task.created_at,
            task.finished_at or task.created_at,
            task.placement,
            first.actor,
            first.resubmits,
            task.successor,
            task.successor_is_followed,
            first.defaults or Defaults() if first.format_1 else None,
            None if task.purged else _fingerprint(first) + rows,
        )

    @property
    def stream(self) -> str:
        return task_stream(self.id)

    @property
    def purged(self) -> bool:
        return self.fingerprint is None

    def was_submitted_as(self, repeat: Submitted) -> bool:
        return (self.fingerprint or b"")[:_HASH_BYTES] == _fingerprint(repeat)

    def was_imported_from(self, source_rows: str | None) -> bool:
        return (self.fingerprint or b"")[_HASH_BYTES:] == _hash(self.id, canonical(source_rows or NULL))

    def outline(self) -> Task:
        """The task as far as this record knows it. It has no content, so it counts as purged."""
        queue, group, kind, *_ = self.placement
        first = Submitted(
            originator_id=self.stream,
            originator_version=1,
            at=self.created_at,
            actor=self.submitted_by,
            kind=kind,
            queue=queue,
            group=group,
            resubmits=self.resubmits,
        )
        times = (self.created_at, self.finished_at, self.created_at)
        task = Task(self.id, self.version, first, first, first, policy_of(first, None, None), self.status, *times)
        return replace(task, finished_at=self.finished_at, successor=self.successor, purged=True)

    def refusal(self) -> "TaskArchived":
        return TaskArchived(
            f"Task {self.id} ended as {self.status}, and is archived. Its id stays taken, and it cannot change. "
            "Use a new id for new work.",
            task=self.id,
        )


class TaskArchived(Conflict):
    code = "archived"


def _fingerprint(submitted: Submitted) -> bytes:
    """Equal for two submissions exactly when `differing_fields` finds none."""
    fields = submitted.model_dump(mode="json", include=_PLAIN, exclude_defaults=True)
    start = submitted.not_before and submitted.not_before.astimezone(UTC).isoformat()
    others = [canonical(submitted.payload), submitted.route or submitted.kind, start]
    return _hash(submitted.originator_id, json.dumps([fields, *others], sort_keys=True))


def _hash(salt: str, text: str) -> bytes:
    return blake2b(f"{salt}\0{text}".encode(), digest_size=_HASH_BYTES).digest()

"""Calls on schedules."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from ..domain.schedules.schedule import Missed, Overlap
from ..protocol.schedules import Note, Preview, PreviewRequest, RunRequest, Schedule, ScheduleRequest, Schedules
from ..protocol.tasks import Task
from .connection import Call, operation, segment


def _path(name: str, action: str = "") -> str:
    return f"/v1/schedules/{segment(name)}{action}"


class ScheduleCalls:
    @operation
    def set_schedule(
        self,
        name: str,
        cron: str,
        task: Mapping[str, Any],
        *,
        timezone: str = "UTC",
        missed: Missed = "latest",
        overlap: Overlap = "skip",
        paused: bool | None = None,
        reason: str | None = None,
    ) -> Call[Schedule]:
        """Make or replace it. `task` holds the fields of a submission."""
        body = ScheduleRequest.of(
            cron=cron, timezone=timezone, task=dict(task), missed=missed, overlap=overlap, paused=paused, reason=reason
        )
        return Call("PUT", _path(name), Schedule, body)

    @operation
    def schedules(self) -> Call[Schedules]:
        return Call("GET", "/v1/schedules", Schedules)

    @operation
    def schedule(self, name: str) -> Call[Schedule]:
        return Call("GET", _path(name), Schedule)

    @operation
    def pause_schedule(self, name: str, reason: str | None = None) -> Call[Schedule]:
        return Call("POST", _path(name, "/pause"), Schedule, Note.of(reason=reason))

    @operation
    def resume_schedule(self, name: str, reason: str | None = None) -> Call[Schedule]:
        return Call("POST", _path(name, "/resume"), Schedule, Note.of(reason=reason))

    @operation
    def remove_schedule(self, name: str, reason: str | None = None) -> Call[Schedule]:
        return Call("DELETE", _path(name), Schedule, Note.of(reason=reason))

    @operation
    def run_schedule(self, name: str, tick: datetime | str | None = None) -> Call[Task]:
        """Make its task for now, or for a past tick. A tick that has its task already returns that one."""
        return Call("POST", _path(name, "/run"), Task, RunRequest.of(tick=tick))

    @operation
    def preview_schedule(
        self, cron: str, timezone: str = "UTC", *, after: datetime | str | None = None, count: int = 10
    ) -> Call[Preview]:
        body = PreviewRequest.of(cron=cron, timezone=timezone, after=after, count=count)
        return Call("POST", "/v1/schedules:preview", Preview, body)

"""Tasks from another system."""

from typing import Annotated, Literal, Self

from pydantic import FailFast, Field, SkipValidation, model_validator

from . import limits
from .fields import Flag, Instant, Json, Key, Message, Name, Request, TaskId
from .submissions import Stages, TaskFields

Routing = Literal["kind", "queue", "labels", "assignee"]
_Known = Annotated[tuple[Name, ...], Field(max_length=limits.MAX_LABELS)]


class FinishedStage(Request):
    name: Name
    agent: Key | None = None
    started_at: Instant | None = None
    finished_at: Instant | None = None


class ImportedTask(TaskFields):
    """One task, made from all of the source's rows that have its id. A time that the source lacks is left out."""

    id: TaskId
    kind: Name | None = None
    status: Literal["pending", "in_doubt", "succeeded", "failed", "cancelled", "reaped"]
    created_at: Instant | None = None
    started_at: Instant | None = None
    finished_at: Instant | None = None
    result: Json | None = None
    message: Message | None = None
    stages: Stages | None = None
    stage: Name | None = None
    """The stage that it waits at, or ended at. Default: the first stage that is not in `earlier`."""
    earlier: Annotated[tuple[FinishedStage, ...], Field(max_length=limits.MAX_STAGES, fail_fast=True)] = ()
    damaged: Annotated[dict[Routing, _Known | None], FailFast()] = {}
    """The routing fields that are missing. Each maps to the value that it must have had, or to null if unknown."""
    source_rows: Json
    trigger: Name = "import"

    @model_validator(mode="after")
    def _stages_are_its_own(self) -> Self:
        names = [stage.name for stage in self.stages or ()]
        done = [each.name for each in self.earlier]
        if done != [name for name in names if name in done] or self.stage not in (None, *names):
            raise ValueError("stage and earlier must name its stages, in their order")
        if (
            names
            and self.status in ("pending", "in_doubt")
            and (self.current_stage in done or self.current_stage is None)
        ):
            raise ValueError("an unfinished task must be at a stage that has not finished")
        if self.after:
            raise ValueError("after cannot be imported")
        return self

    @property
    def current_stage(self) -> str | None:
        names = [stage.name for stage in self.stages or ()]
        following = names[names.index(self.earlier[-1].name) + 1 :] if self.earlier else names
        return self.stage or next(iter(following or names[-1:]), None)


class Import(Request):
    source: Name
    """The source's name in task histories. It must not contain a password."""
    tasks: Annotated[list[SkipValidation[ImportedTask]], Field(max_length=limits.MAX_BATCH)]
    preview: Flag = False

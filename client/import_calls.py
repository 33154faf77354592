"""The call that brings in tasks from another system."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..protocol.problems import Results
from ..protocol.wire import RawJson
from .connection import Call
from .operation import operation


class ImportCalls:
    @operation
    def import_tasks(
        self, source: str, tasks: Sequence[RawJson | Mapping[str, Any]], *, preview: bool = False
    ) -> Call[Results]:
        """Up to 1,000 of `ImportedTask`. Each result's `change` is created, updated or unchanged."""
        return Call("POST", "/v1/imports", Results, {"source": source, "tasks": tasks, "preview": preview})

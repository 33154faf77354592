"""The options that say what a source's columns and statuses mean."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from ...importer.mapping import Mapping


def _option(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=f"{help} Repeatable.", rich_help_panel="Mapping")


StageColumns = Annotated[
    list[str] | None, _option("--stage", "NAME=COLUMN", "A stage, and the column of its finish time, in order.")
]


@dataclass(frozen=True)
class MappingOptions:
    columns: Annotated[
        list[str] | None, _option("--map", "FIELD=COLUMN", "The column of a field. id=a+b joins two; FIELD= is none.")
    ] = None
    statuses: Annotated[list[str] | None, _option("--status", "THEIRS=OURS", "What a status means.")] = None
    defaults: Annotated[list[str] | None, _option("--default", "FIELD=VALUE", "For rows where it is empty.")] = None

    def mapping(self, stages: Iterable[str] | None = None) -> Mapping:
        return Mapping.parse(self.columns or (), self.statuses or (), self.defaults or (), stages or ())

"""Bulk requests: each item is checked and answered by itself, and all commit together."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar, cast

from pydantic import BaseModel, ValidationError

from ..engine.command import Command
from .problems import refused_item

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")

Result = dict[str, Any]
"""An `ItemResult`, as a plain dict, since there are thousands a second."""


class Items(Generic[T]):
    def __init__(self, given: Sequence[Any], model: type[M], command: Callable[[M], Command[T]]) -> None:
        self._given = given
        self._invalid: dict[int, ValidationError] = {}
        self.commands: list[Command[T]] = []
        for index, item in enumerate(given):
            try:
                self.commands.append(command(model.model_validate(item)))
            except ValidationError as error:
                self._invalid[index] = error

    def results(self, outcomes: Iterator[T | Exception], accepted: Callable[[T], Result]) -> list[Result]:
        """Takes one of `outcomes` for each of `commands`."""
        results: list[Result] = []
        for index, item in enumerate(self._given):
            outcome = self._invalid.get(index) or next(outcomes)
            if isinstance(outcome, Exception):
                item_id = cast(dict[str, object], item).get("id") if isinstance(item, dict) else None
                results.append(refused_item(item_id, outcome).model_dump())
            else:
                results.append(accepted(outcome))
        return results

"""Lets several commands share a group of options, which Typer has no way to say."""

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import wraps
from typing import Any


def _is_group(annotation: object) -> bool:
    return isinstance(annotation, type) and (hasattr(annotation, "__signature__") or is_dataclass(annotation))


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each parameter that is a dataclass, or a class with a `__signature__`, by one option for each field."""
    groups: dict[str, tuple[type, list[str]]] = {}
    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        group = parameter.annotation
        if _is_group(group):
            fields = inspect.signature(group).parameters
            groups[parameter.name] = (group, list(fields))
            parameters += fields.values()
        else:
            parameters.append(parameter)

    @wraps(command)
    def gathered(**options: Any) -> None:
        made = {
            name: group(**{field: options.pop(field) for field in fields}) for name, (group, fields) in groups.items()
        }
        command(**options, **made)

    flat = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in parameters]
    vars(gathered)["__signature__"] = inspect.Signature(flat)
    gathered.__annotations__ = {each.name: each.annotation for each in flat}
    return gathered

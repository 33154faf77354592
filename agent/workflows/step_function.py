"""A step's function with its arguments, and the type into which its result is parsed."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from ...protocol.wire import RawJson
from ..handlers.context import Context
from ..handlers.errors import WorkflowError
from ..handlers.function import takes_context
from ..handlers.return_type import parse_result, return_type


class StepFunction:
    """Raises `WorkflowError` for what would go wrong only after the step has had its effect."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        args: Sequence[object],
        kwargs: Mapping[str, object],
        parses: bool = True,
    ) -> None:
        self._name, self.plain, self._args, self._kwargs = name, function, args, kwargs
        self.is_async = inspect.iscoroutinefunction(function)
        try:
            self._signature = inspect.signature(function)
        except ValueError:  # Some built-in functions have none.
            self._signature = inspect.signature(lambda *args, **kwargs: None)  # pyright: ignore[reportUnknownLambdaType]
        try:
            self._returns = return_type(function, self._signature, f"step {name}") if parses else Any
        except TypeError as error:
            raise WorkflowError(str(error)) from error.__cause__

    def read_back(self, verify: Callable[..., Any]) -> "StepFunction":
        """It gets the arguments that it has parameters for: by name if it uses the step's names, or else in order."""
        reader = StepFunction(self._name, verify, self._args, self._kwargs, parses=False)
        own, taken = (
            [p for p in each._signature.parameters.values() if not takes_context(p)] for each in (self, reader)
        )
        kinds = [each.kind for each in taken]
        positional = (each.name for each in own if each.kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD)
        args = [each for each in self._args if not isinstance(each, Context)]
        named = dict(zip(positional, args, strict=False)) | dict(self._kwargs)
        if all(each.name in named and each.kind is not inspect.Parameter.POSITIONAL_ONLY for each in taken):
            reader._args, reader._kwargs = (), {each.name: named[each.name] for each in taken}
            return reader
        if inspect.Parameter.VAR_POSITIONAL not in kinds:
            reader._args = args[: sum(each <= inspect.Parameter.POSITIONAL_OR_KEYWORD for each in kinds)]
        if inspect.Parameter.VAR_KEYWORD not in kinds:
            rest = {each.name for each in taken[len(reader._args) :]}
            reader._kwargs = {name: value for name, value in self._kwargs.items() if name in rest}
        return reader

    def bind(self, payload: RawJson, context: Context) -> Callable[[], Any]:
        """A parameter for the context gets it, unless an argument is given for it."""
        args, kwargs = list(self._args), dict(self._kwargs)
        for place, parameter in enumerate(self._signature.parameters.values()):
            if takes_context(parameter) and parameter.name not in kwargs:
                if parameter.kind is parameter.KEYWORD_ONLY or place >= len(args):
                    kwargs[parameter.name] = context
                elif not isinstance(args[place], Context) and not self._fits(args, kwargs):
                    args.insert(place, context)
        return partial(self.plain, *args, **kwargs)

    def value_of(self, result: RawJson) -> Any:
        """Raises `ValueError` if it does not fit."""
        return parse_result(result, self._returns, f"Step {self._name}")

    def _fits(self, args: Sequence[object], kwargs: Mapping[str, object]) -> bool:
        try:
            self._signature.bind(*args, **kwargs)
        except TypeError:
            return False
        return True

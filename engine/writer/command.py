"""A command is a request to the writer."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar, Generic, TypeVar

from .unit_of_work import Batch

T_co = TypeVar("T_co", covariant=True)


class Command(ABC, Generic[T_co]):
    reads_tables: ClassVar[bool] = False
    """It reads views or leases, so it runs after the commands that only decide."""

    def streams(self) -> Iterable[str]:
        """The streams that it will need, so that a batch can load them all at once."""
        return ()

    @abstractmethod
    def run(self, batch: Batch) -> T_co:
        """It may run again if its batch is rolled back, so all its effects go through `batch`.
        What it recorded before raising a `Refusal` is kept."""

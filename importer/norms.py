"""What the rows that ran have in common, against which a row that never did is compared."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from .mapping import Layout
from .records import Record
from .vocabulary import ROUTING, TIMES

_FEW_VALUES = 50
_MOST_KINDS = 10_000
_ENOUGH_PEERS = 3
_VARIES = object()


class Routing:
    """Which routing fields a task needs in this source, and which values are sure."""

    def __init__(self) -> None:
        self._ran = 0
        self._filled = Counter[str]()
        self._values: dict[tuple[str, str | None], tuple[Any, int]] = {}

    def learn(self, task: Record) -> None:
        ran, kind = task.ran, task.fields.get("kind")
        self._ran += ran
        for name in ROUTING:
            if (value := task.fields.get(name)) is None:
                continue
            self._filled[name] += ran
            key = (name, None if name == "kind" else kind)
            if key in self._values or len(self._values) < _MOST_KINDS:
                seen, peers = self._values.get(key, (value, 0))
                self._values[key] = (value if seen == value else _VARIES, peers + ran)

    def always_has(self, name: str) -> bool:
        return 0 < self._ran == self._filled[name]

    def sure_value(self, name: str, task: Record) -> Any:
        """The one value that every task of its kind has, if enough of them ran. For a kind, that of every task."""
        value, peers = self._values.get((name, None if name == "kind" else task.fields.get("kind")), (_VARIES, 0))
        return None if value is _VARIES or peers < _ENOUGH_PEERS else value


class Columns:
    """Finds the columns that set a waiting row apart from those that ran."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        aside = [layout.fields.get(name, ()) for name in ("id", "status", "result", "message", *TIMES)]
        self._routing = {layout.fields[name][0]: name for name in ROUTING if len(layout.fields.get(name, ())) == 1}
        passed_over = set[int]().union(*aside, *layout.stages.values()) - set(self._routing)
        self._places = [place for place in range(len(layout.columns)) if place not in passed_over]
        self._ran = 0
        self._always_filled = set(self._places)
        self._never_filled_while_waiting = set(self._places) - set(self._routing)
        self._values: dict[int, set[str]] = {place: set() for place in self._places}

    def learn(self, task: Record) -> None:
        if task.ran:
            self._ran += 1
            self._always_filled.difference_update(self._empty(task, tuple(self._always_filled)))
            for place, seen in tuple(self._values.items()):
                seen.add(task.cells[place])
                if len(seen) > _FEW_VALUES or len(task.cells[place]) > 1000:
                    del self._values[place]
        elif task.state == "pending":
            self._never_filled_while_waiting = set(self._empty(task, self._never_filled_while_waiting))

    def empty_in(self, task: Record) -> list[str]:
        """Leaves out the columns that only running fills, such as a progress."""
        places = self._always_filled - self._never_filled_while_waiting
        return [self._layout.columns[place] for place in self._empty(task, sorted(places))]

    def unseen_in(self, task: Record) -> dict[str, str]:
        """Its values that no row that ran has, in columns whose values repeat."""
        return {
            self._layout.columns[place]: text
            for place, seen in self._values.items()
            if (text := task.cells[place]) not in seen
            and self._ran >= 2 * len(seen)
            and not any(True for _ in self._empty(task, [place]))
        }

    def _empty(self, task: Record, places: Iterable[int]) -> Iterator[int]:
        for place in places:
            name = self._routing.get(place)
            if task.cells[place] == "null" or (name and name not in task.fields and not task.unusable):
                yield place

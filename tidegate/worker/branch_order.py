"""Keeps `asyncio.as_completed` and `asyncio.wait` in the order of their arguments, in a body.

Both put what they are given into a `set`, which orders it by memory address. `as_completed` starts
its branches in that order, and `wait` returns such sets, so a replay would differ. They look `set`
up in their module, where `install` puts one that keeps its order while a body runs. Replacing the
functions themselves would miss those that were imported by name before.
"""

import asyncio
from collections.abc import Iterable, Iterator
from typing import Any

from tidegate.worker.scheduler import BodyLoop


class _OrderedSet(set[Any]):
    def __init__(self, items: Iterable[Any]) -> None:
        self._order = dict.fromkeys(items)
        super().__init__(self._order)

    def add(self, item: Any) -> None:
        self._order[item] = None
        super().add(item)

    def __iter__(self) -> Iterator[Any]:
        order = self._order | dict.fromkeys(super().__iter__())
        return iter([each for each in order if each in self])

    def pop(self) -> Any:
        for item in self:
            self.remove(item)
            return item
        return super().pop()


def _set(items: Iterable[Any] = ()) -> set[Any]:
    return _OrderedSet(items) if type(asyncio._get_running_loop()) is BodyLoop else set(items)


def install() -> None:
    vars(asyncio.tasks)["set"] = _set

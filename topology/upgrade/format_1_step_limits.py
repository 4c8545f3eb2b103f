"""Gives steps' limits the names that `tidegate.worker.step_limits` gives them today.

Format 1 had a key's function in the name, and numbered a step's limits as they were written. The
limits that one step has are known here from its buckets and its waits.
"""

import re
from collections import defaultdict
from collections.abc import Iterable

from tidegate.schemas.declarations.limits import ANY_FUNCTION
from tidegate.schemas.keys import PLACE, bucket, control_of, key_of

_NAME = re.compile(r"(?P<step>\w+/(?!pool:).*?)\((?P<label>[^()]*(?:\(\))?)\)(?:#(?P<number>\d+))?")


class StepLimitNames:
    def __init__(self, seen: Iterable[tuple[str, int]]) -> None:
        """`seen` has the address and the period of steps' buckets."""
        periods: dict[str, int] = {}
        for address, period_ms in seen:
            name = control_of(address)
            periods[name] = max(period_ms, periods.get(name, 0))
        siblings = defaultdict(list)
        for name, period_ms in periods.items():
            if found := _NAME.fullmatch(name):
                label = found["label"]
                first = f"{found['step']}({ANY_FUNCTION if label.endswith('()') else label})"
                siblings[first].append((-period_ms, label, int(found["number"] or 1), name))
        self._names = {
            name: first if number == 1 else f"{first}#{number}"
            for first, limits in siblings.items()
            for number, (*_, name) in enumerate(sorted(limits), 1)
        }

    def address(self, address: str) -> str:
        if (name := self._names.get(control_of(address))) is None:
            return address
        key = key_of(address)  # which may be masked, so that only the address has its place
        return bucket(name, key, None if key is None else address[:PLACE])

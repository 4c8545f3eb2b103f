"""What a simulation did to each workflow's starts, runs and steps."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from tidegate.schemas.keys import control_of, key_of
from tidegate.schemas.records import Admission, DeadLetter, Outcome, Output, Receipt, dropped_by
from tidegate.schemas.starts import Charge

_TOP_KEYS = 5


@dataclass
class _Figures:
    fates: Counter[str] = field(default_factory=Counter)
    outcomes: Counter[str] = field(default_factory=Counter)
    waits_ms: list[int] = field(default_factory=list)
    live: int = 0
    peak: int = 0
    waiting: int = 0
    waited_ms: Counter[tuple[str, str | None]] = field(default_factory=Counter)
    dropped: Counter[str] = field(default_factory=Counter)
    units: Counter[str] = field(default_factory=Counter)  # by limit
    shares: dict[tuple[str, str], list[int]] = field(default_factory=dict)  # their runs' waits
    step_waits_ms: dict[str, list[int]] = field(default_factory=dict)  # by limit
    steps_waiting: Counter[str] = field(default_factory=Counter)  # by limit, at the end


@dataclass
class _Attempt:
    """A step's attempt that does not have all its permits yet."""

    workflow: str
    since_ms: int
    limit: str  # at which it waits
    waited_ms: Counter[str] = field(default_factory=Counter)  # by limit, until `since_ms`


class Summary:
    def __init__(self) -> None:
        self._workflows: defaultdict[str, _Figures] = defaultdict(_Figures)
        self._waits: dict[str, tuple[_Figures, str, str | None, int, int]] = {}
        self._attempts: dict[str, _Attempt] = {}
        self._dead_letters = 0

    def on_record(self, record: Output) -> None:
        if type(record) is Receipt:
            self._workflows[record.workflow].fates[record.status] += 1
            if record.status == "dropped":
                self._workflows[record.workflow].dropped[dropped_by(record)] += 1
        elif type(record) is Admission:
            figures = self._workflows[record.workflow]
            figures.waits_ms.append(record.waited_ms)
            figures.live += 1
            figures.peak = max(figures.peak, figures.live)
        elif type(record) is Outcome:
            figures = self._workflows[record.workflow]
            figures.outcomes[record.status] += 1
            figures.live -= 1
        elif type(record) is DeadLetter:
            self._dead_letters += 1

    def on_charges(self, admission: Admission, charges: dict[str, Charge]) -> None:
        """What an admitted run has taken of the limits that have a cost or are fair."""
        figures = self._workflows[admission.workflow]
        for bucket, charge in charges.items():
            if charge.cost is not None:
                figures.units[control_of(bucket)] += charge.cost
            if charge.share is not None:
                share = control_of(bucket), charge.share
                figures.shares.setdefault(share, []).append(admission.waited_ms)

    def on_wait(
        self,
        subject: str,
        workflow: str,
        control: str,
        bucket: str | None,
        starts: int,
        now_ms: int,
    ) -> None:
        """So many starts now wait at this control; none, when they have left."""
        self._end_wait(subject, now_ms)
        if starts:
            self._waits[subject] = (self._workflows[workflow], control, bucket, starts, now_ms)

    def _end_wait(self, subject: str, now_ms: int) -> None:
        if (wait := self._waits.pop(subject, None)) and now_ms > wait[4]:
            figures, control, bucket, starts, since_ms = wait
            figures.waited_ms[control, bucket and key_of(bucket)] += starts * (now_ms - since_ms)

    def on_step_wait(self, ticket: str, workflow: str, bucket: str | None, now_ms: int) -> None:
        """An attempt now waits at this bucket; at none, when it has its permits or has left."""
        if (attempt := self._attempts.get(ticket)) is None:
            if bucket is not None:
                self._attempts[ticket] = _Attempt(workflow, now_ms, control_of(bucket))
            return
        attempt.waited_ms[attempt.limit] += now_ms - attempt.since_ms
        if bucket is not None:
            attempt.since_ms, attempt.limit = now_ms, control_of(bucket)
            return
        del self._attempts[ticket]
        for limit, waited_ms in attempt.waited_ms.items():
            self._workflows[attempt.workflow].step_waits_ms.setdefault(limit, []).append(waited_ms)

    def close(self, now_ms: int) -> dict[str, Any]:
        for subject, (figures, _, _, starts, _) in list(self._waits.items()):
            figures.waiting += starts
            self._end_wait(subject, now_ms)
        for ticket, attempt in list(self._attempts.items()):
            self._workflows[attempt.workflow].steps_waiting[attempt.limit] += 1
            self.on_step_wait(ticket, attempt.workflow, None, now_ms)
        workflows = {name: _plain(each) for name, each in sorted(self._workflows.items())}
        return {"until": now_ms / 1000, "dead_letters": self._dead_letters, "workflows": workflows}


def _plain(figures: _Figures) -> dict[str, Any]:
    controls: Counter[str] = Counter()
    for (control, _), waited_ms in figures.waited_ms.items():
        controls[control] += waited_ms
    keyed = Counter({where: ms for where, ms in figures.waited_ms.items() if where[1] is not None})
    return {
        "starts": figures.fates.total() + figures.waiting,
        "fates": dict(figures.fates.most_common()),
        "still_waiting": figures.waiting,
        "runs": len(figures.waits_ms),
        "outcomes": dict(figures.outcomes.most_common()),
        "still_running": figures.live,
        "peak_concurrency": figures.peak,
        "wait_ms": _percentiles(figures.waits_ms),
        "waited_ms_by_control": dict(controls.most_common()),
        "waited_ms_by_key": [
            {"control": control, "key": key, "waited_ms": waited_ms}
            for (control, key), waited_ms in keyed.most_common(_TOP_KEYS)
        ],
    } | {name: found for name, found in _of_quotas(figures).items() if found}


def _of_quotas(figures: _Figures) -> dict[str, Any]:
    """Of fair shares, it gives those with the most runs and those with the fewest."""
    shares = sorted(figures.shares.items(), key=lambda each: (-len(each[1]), each[0]))
    return {
        "dropped_by": dict(figures.dropped.most_common()),
        "units_by_limit": dict(sorted(figures.units.items())),
        "wait_ms_by_share": [
            {"limit": limit, "share": share, "runs": len(waits), **_percentiles(waits)}
            for (limit, share), waits in shares[:_TOP_KEYS] + shares[_TOP_KEYS:][-_TOP_KEYS:]
        ],
        "step_wait_ms_by_limit": [
            {
                "limit": limit,
                "attempts": len(waits),
                "still_waiting": figures.steps_waiting[limit],
                "total": sum(waits),
                **_percentiles(waits),
            }
            for limit, waits in sorted(figures.step_waits_ms.items())
        ],
    }


def _percentiles(waits_ms: list[int]) -> dict[str, int]:
    waits = sorted(waits_ms)
    parts = {"p50": 0.5, "p90": 0.9, "p99": 0.99, "max": 1} if waits else {}
    return {name: waits[math.ceil(len(waits) * at) - 1] for name, at in parts.items()}

"""What the topics' ends have shown lately, in a fixed amount of memory. No I/O."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from typing import Any

from tidegate.console.values import brief
from tidegate.schemas.records import Admission, DeadLetter, LedgerEntry, Outcome, Receipt

SLOT_MS = 5000
SLOTS = 180
_FEWEST_SLOTS = 24
_MOST_NOTES = 500
_ROUTINE = ("step", "waiting", "awaiting")  # `describe` tells of these
_UNDECLARED = ""  # anyone can make up names, so they share one series

Json = dict[str, Any]


class Activity:
    """Counts by workflow and slot of time. Runs that end `cancelled` are counted as `stopped`."""

    def __init__(self, workflows: Iterable[str], now_ms: int) -> None:
        self._workflows = frozenset(workflows)
        self._first = now_ms // SLOT_MS
        self._slots: dict[int, defaultdict[str, Counter[str]]] = {}
        self._gaps: deque[tuple[int, int]] = deque(maxlen=4 * SLOTS)
        self._notes: deque[Json] = deque(maxlen=_MOST_NOTES)

    def add(self, record: object, at_ms: int) -> None:
        match record:
            case Receipt(status=status) if status != "admitted":
                self._counts(record.workflow, at_ms)[status] += 1
            case Admission():
                counts = self._counts(record.workflow, at_ms)
                counts["admitted"] += 1
                counts["waited_ms"] += record.waited_ms
                counts["longest_ms"] = max(counts["longest_ms"], record.waited_ms)
            case Outcome(status=status):
                name = "stopped" if status == "cancelled" else status
                self._counts(record.workflow, at_ms)[name] += 1
                if status == "failed" and record.error:
                    why = f"{record.error.type}: {record.error.message}"
                    self._note("failed", record.run_id, record.workflow, why, record.at)
            case LedgerEntry(type=kind) if kind not in _ROUTINE:
                self._note(kind, record.subject, record.workflow, record.detail, record.at)
            case DeadLetter():
                self._note("dead_letter", record.id, None, record.reason, record.at)

    def skipped(self, from_ms: int, to_ms: int) -> None:
        self._gaps.append((from_ms // SLOT_MS, to_ms // SLOT_MS))

    def series(self, now_ms: int, workflow: str | None = None) -> Json:
        """Each count by slot, oldest first; and each workflow's totals and admissions."""
        last = now_ms // SLOT_MS
        span = range(max(min(self._first, last - _FEWEST_SLOTS + 1), last - SLOTS + 1), last + 1)
        counts: defaultdict[str, list[int]] = defaultdict(lambda: [0] * len(span))
        admitted: defaultdict[str, list[int]] = defaultdict(lambda: [0] * len(span))
        totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for index, slot in enumerate(span):
            for owner, found in self._slots.get(slot, {}).items():
                if workflow not in (None, owner):
                    continue
                admitted[owner][index] = found["admitted"]
                for name, count in found.items():
                    so_far = counts[name][index]
                    if name == "longest_ms":
                        counts[name][index] = max(so_far, count)
                    else:
                        counts[name][index] = so_far + count
                        totals[owner][name] += count
        skipped = {slot for low, high in self._gaps for slot in span if low <= slot <= high}
        return {
            "from": span[0] * SLOT_MS,
            "since": max(span[0], self._first) * SLOT_MS,
            "slot_ms": SLOT_MS,
            "slots": len(span),
            "counts": counts,
            "admitted": admitted,
            "totals": totals,
            "partial": sorted(slot - span[0] for slot in skipped),
        }

    def notes(self, most: int, **wanted: str | None) -> list[Json]:
        """The latest first."""
        fields = {(name, value) for name, value in wanted.items() if value is not None}
        found = [note for note in self._notes if fields <= note.items()]
        return sorted(reversed(found), key=lambda note: -note["at"])[:most]

    def _counts(self, workflow: str, at_ms: int) -> Counter[str]:
        slot = at_ms // SLOT_MS
        if slot not in self._slots:
            if len(self._slots) > SLOTS:
                del self._slots[min(self._slots)]
            self._slots[slot] = defaultdict(Counter)
        return self._slots[slot][workflow if workflow in self._workflows else _UNDECLARED]

    def _note(self, kind: str, subject: str, workflow: str | None, detail: object, at: int) -> None:
        self._notes.append(
            {
                "type": kind,
                "subject": subject,
                "workflow": workflow,
                "at": at,
                "text": brief(detail),
            }
        )

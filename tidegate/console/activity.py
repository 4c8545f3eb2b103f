"""The latest events that the topics' ends have shown, in a fixed amount of memory. No I/O."""

from collections import deque
from typing import Any

from tidegate.console.values import brief
from tidegate.schemas.records import DeadLetter, LedgerEntry

_MOST_NOTES = 500
_ROUTINE = ("step", "waiting", "awaiting")  # `describe` tells of these

Json = dict[str, Any]


class Activity:
    def __init__(self) -> None:
        self._notes: deque[Json] = deque(maxlen=_MOST_NOTES)

    def add(self, record: object) -> None:
        match record:
            case LedgerEntry(type=kind) if kind not in _ROUTINE:
                self._note(kind, record.subject, record.workflow, record.detail, record.at)
            case DeadLetter():
                self._note("dead_letter", record.id, None, record.reason, record.at)

    def notes(self, most: int, **wanted: str | None) -> list[Json]:
        """The latest first."""
        fields = {(name, value) for name, value in wanted.items() if value is not None}
        found = [note for note in self._notes if fields <= note.items()]
        return sorted(reversed(found), key=lambda note: -note["at"])[:most]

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

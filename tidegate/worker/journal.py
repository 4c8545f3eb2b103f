"""The worker's copy of a run's journal: the entries that are sure to be recorded, by name."""

from tidegate.schemas import limits
from tidegate.schemas.tasks import Entry


class Journal:
    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.end = 0  # every entry's `seq` is below this
        self.size = 0  # in bytes

    def add(self, entry: Entry) -> None:
        self.entries[entry.name] = entry
        self.end = entry.seq + 1
        self.size += entry.size

    def remove(self, name: str) -> int | None:
        """Take out a round of a call that repeats, which the next replaces. Gives its `seq`."""
        if (entry := self.entries.pop(name, None)) is None:
            return None
        self.size -= entry.size
        return entry.seq

    def has_room(self, size: int) -> bool:
        return self.size + size <= limits.JOURNAL_BYTES

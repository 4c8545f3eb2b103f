"""A run's place among the events of one name: which of them its waits have taken.

An event has a *cursor* at each address that it visits, and one *serial*, which is its cursor at the
address of its name. Within a lap every taken event is listed. What goes on to the next lap is
bounded: a key's mark stands for all its events up to there, so only the latest and those taken out
of turn stay listed. Beyond `MOST_CARRIED` the oldest go, and the run no longer looks back that far.
"""

from msgspec import field

from tidegate.schemas.keys import digest
from tidegate.schemas.stored import Loader, Stored

MOST_CARRIED = 1000
_STAY_LISTED = 16  # where clocks differ, neighbours' serials and cursors may differ in order
_TIME_DIGITS = 12  # with which a cursor begins
_KEYLESS = ""
_Rows = dict[str, tuple[str, str]]


class TakenEvents(Stored):
    # By the hash of a wait's key: the cursor up to which every event has been taken, and the
    # latest serial among those that are no longer listed.
    marks: _Rows = field(default_factory=dict)
    listed: _Rows = field(default_factory=dict)  # by serial: its cursor, and its wait's hash
    since_ms: int = 0  # no earlier event is wanted

    def after(self, key: str | None) -> str:
        """The cursor up to which a wait at this key need not look."""
        return self._mark(_hash(key))[0]

    def has(self, serial: str, other: str | None) -> bool:
        """Whether it was taken. `other` is the key of the other kind of wait that can take it."""
        return serial in self.listed or serial <= self._mark(_hash(other))[1]

    def listed_after(self, cursor: str) -> list[str]:
        return [serial for serial, (at, _) in self.listed.items() if at > cursor]

    def add(self, key: str | None, cursor: str, serial: str) -> None:
        self.listed[serial] = cursor, _hash(key)

    def advance(self, key: str | None, cursor: str) -> None:
        """Note that the waits at this key have left out nothing up to there."""
        old, serial = self._mark(hashed := _hash(key))
        self.marks[hashed] = max(old, cursor), serial

    def for_next_lap(self) -> "TakenEvents":
        marks, listed = dict(self.marks), dict(self.listed)
        for serial, (cursor, hashed) in list(listed.items())[:-_STAY_LISTED]:
            if hashed in marks and cursor <= marks[hashed][0]:
                marks[hashed] = marks[hashed][0], max(serial, marks[hashed][1])
                del listed[serial]
        return TakenEvents(marks, listed, max(self.since_ms, _trim(marks), _trim(listed)))

    def _mark(self, hashed: str) -> tuple[str, str]:
        return self.marks.get(hashed, ("", ""))


def _hash(key: str | None) -> str:
    return _KEYLESS if key is None else digest(key)


def _trim(rows: _Rows) -> int:
    """Delete the oldest that are too many, and give the first time that is after them all."""
    oldest = sorted(rows, key=rows.__getitem__)[:-MOST_CARRIED]
    return max([int(rows.pop(each)[0][:_TIME_DIGITS], 16) + 1 for each in oldest], default=0)


load_taken: Loader[dict[str, TakenEvents]] = Loader(dict[str, TakenEvents])

"""Each call of a body has a name of its own, which is how a replay finds its result."""

from collections import deque

from tidegate.schemas import limits
from tidegate.schemas.errors import InvalidInput, InvalidStep, SizeLimitExceeded
from tidegate.schemas.tasks import Entry

_CHARACTERS = 200
_NAMED_BY_USER = ("step", "raised", "sleep", "budget", "child", "emit")


class Names:
    def __init__(self, run_id: str) -> None:
        self._run_id = run_id
        self.repeated: list[str] = []
        self.lost: dict[str, list[str]] = {}  # by kind, the waits for a message that lost a race
        self._claimed: set[str] = set()
        self._numbers: dict[str, int] = {}
        self._recorded: set[str] = set()
        self._unreached: deque[Entry] | None = None

    def about(self, name: str, problem: str) -> str:
        return f"run {self._run_id}: step {name!r} {problem}"

    def expect(self, entry: Entry) -> None:
        """An earlier execution made this call."""
        if self._unreached is None:
            self._unreached = deque()
        self._unreached.append(entry)
        if entry.kind in _NAMED_BY_USER and entry.name == entry.call:
            self._recorded.add(entry.name)

    def check(self, name: str) -> None:
        try:
            limits.check_name("a step's name", name)
        except InvalidInput as error:
            raise InvalidStep(f"run {self._run_id}: {error}") from None
        if len(name) > _CHARACTERS:
            raise InvalidStep(self.about(name[:50], f"has a name of over {_CHARACTERS} characters"))

    def claim(self, name: str) -> None:
        if name in self._claimed:
            if name not in self._recorded or self._recorded <= self._claimed:
                raise InvalidStep(self.about(name, "is used twice; give each call its own name"))
            self.repeated.append(name)  # the code has changed under a run that is still replaying
        elif len(self._claimed) >= limits.JOURNAL_STEPS:
            problem = f"is over the limit of {limits.JOURNAL_STEPS:,} steps; use child runs"
            raise SizeLimitExceeded(self.about(name, problem))
        self._claimed.add(name)

    def claim_next(self, kind: str, first: str | None = None) -> str:
        """A name for one of several calls that the user does not tell apart."""
        number = self._numbers[kind] = self._numbers.get(kind, 0) + 1
        name = first if first and number == 1 else f"{kind}#{number}"
        self.claim(name)
        return name

    def first_unreached(self) -> Entry | None:
        """The earliest entry whose call the replay has not made."""
        unreached = self._unreached
        while unreached and unreached[0].call in self._claimed:
            unreached.popleft()
        return unreached[0] if unreached else None

    def missed(self) -> list[str]:
        return sorted(self._recorded - self._claimed)

"""Each call of a body has a name of its own, which is how a replay finds its result."""

from tidegate.schemas import limits
from tidegate.schemas.errors import InvalidInput, InvalidStep, SizeLimitExceeded
from tidegate.schemas.tasks import PART, Entry
from tidegate.worker.home import HomeLink

_CHARACTERS = 200


class Names:
    def __init__(self, home: HomeLink) -> None:
        self._home = home
        self.claimed: set[str] = set()
        self.repeated: list[str] = []
        # The calls that an earlier execution made, and that this one must make and has not yet.
        self.unreached: dict[str, None] = {}
        self._numbers: dict[str, int] = {}

    def expect(self, entry: Entry) -> None:
        if entry.binds == self._home.task.generation:
            self.unreached[entry.call] = None

    def expect_unfinished(self) -> None:
        task = self._home.task
        for wait in task.waits:
            if not wait.loose:
                self.unreached[wait.name.partition(PART)[0]] = None
        if task.doubtful:
            self.unreached |= {call: None for call, binds in task.doubtful.items() if binds}

    def check(self, name: str) -> None:
        try:
            limits.check_name("a step's name", name)
        except InvalidInput as error:
            raise InvalidStep(f"run {self._home.task.run_id}: {error}") from None
        if len(name) > _CHARACTERS:
            problem = f"has a name of over {_CHARACTERS} characters"
            raise InvalidStep(self._home.about(name[:50], problem))

    def claim(self, name: str) -> None:
        if name in self.claimed:
            self.repeated.append(name)
            raise InvalidStep(self._home.about(name, "is used twice; give each call its own name"))
        if len(self.claimed) >= limits.JOURNAL_STEPS:
            problem = f"is over the limit of {limits.JOURNAL_STEPS:,} steps; use child runs"
            raise SizeLimitExceeded(self._home.about(name, problem))
        self.claimed.add(name)
        self.unreached.pop(name, None)

    def claim_next(self, kind: str, first: str | None = None) -> str:
        """A name for one of several calls that the user does not tell apart."""
        number = self._numbers[kind] = self._numbers.get(kind, 0) + 1
        name = first if first and number == 1 else f"{kind}#{number}"
        self.claim(name)
        return name

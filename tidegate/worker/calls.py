"""Where a body's calls meet its journal.

A call has no effect when it is made. It leaves a future, and if it has no entry, an action that
would begin it. Each time that the body is idle, the execution does one of two things:

1. If an awaited call has an entry, it hands out the earliest such entry.
2. Otherwise the journal is used up, and it runs the actions.

Invariants:

- The body sees only entries that are sure to be recorded, one at a time, the earliest awaited
  first. The first execution and a replay follow this same rule, so they win the same races.
- Nothing new is begun while a recorded result could still be handed out. So a call that lost a
  race is cancelled before it can begin again, and a divergence is known before any effect.
"""

import asyncio
import heapq
from collections.abc import Callable, Container
from typing import Any, NamedTuple, NoReturn

import msgspec

from tidegate.schemas.commands import Race, Read
from tidegate.schemas.declarations.values import ValueType
from tidegate.schemas.errors import (
    InvalidStep,
    ReplayDiverged,
    SerializationError,
    SizeLimitExceeded,
)
from tidegate.schemas.limits import cut
from tidegate.schemas.sealing import MissingKey
from tidegate.schemas.tasks import AGAIN, JOURNAL_FULL, PART, Entry, EntryKind, ForMessage, WaitFor
from tidegate.worker.attempts import current_attempt
from tidegate.worker.errors import blamed, divergence
from tidegate.worker.home import HomeLink
from tidegate.worker.names import Names
from tidegate.worker.scheduler import BodyLoop
from tidegate.worker.values import Values

Action = Callable[[], object]
UNREADABLE = (SerializationError, MissingKey)  # a deploy or a key can mend these

_MOST_REFUSED = 1000
_CANCEL = f"{PART}cancel"


class NextLap(NamedTuple):
    """As in `Continue`."""

    payload: bytes
    batched: bool
    events: bytes | None


class BodyCalls:
    def __init__(self, home: HomeLink, loop: BodyLoop, values: Values) -> None:
        self.home, self.loop, self.values = home, loop, values
        self.names = Names(home)
        self.parks: BaseException | None = None  # why this code cannot go on with the run
        self.next_lap: NextLap | None = None  # what the body has asked to continue with
        self.read: list[Entry] = []  # the signals that it got
        self._told = 0  # how many of those the home knows of
        self._messages: dict[str, str] = {}  # what each wait for a signal or update is for
        self._rivals = home.task.rivals
        self.size = 0  # the bytes of the entries that it got, the same on every replay
        self.over = False  # the body is being unwound, and its calls lead nowhere
        self.leaving = False  # and that is only because the run leaves this worker
        self.skipped: dict[str, None] = {}  # the effects that it has asked for since
        self.awaited: dict[str, list[asyncio.Future[Entry]]] = {}
        self.latest = ""  # the name of the entry that was handed out last
        self._effects: dict[str, None] = {}
        self._ready: list[tuple[int, str]] = []
        self._actions: dict[str, Action] = {}
        self._values: list[Entry] = []
        self.position = -1  # of the latest entry that was handed out
        self._refused = 0

    @property
    def replaying(self) -> bool:
        """Whether an earlier execution is known to have run the code that is running now."""
        return bool(self.names.unreached) or self.position < self.home.task.shown

    @property
    def in_body(self) -> bool:
        return self.loop.inside and current_attempt.get() is None

    # The body's side.

    async def enter(self, name: str, *, effect: bool = False) -> None:
        """Each call begins here. One with an `effect` changes something outside the run."""
        if not self.in_body:
            problem = "is called inside another step; call it from the body"
            raise InvalidStep(self.home.about(name, problem))
        if effect:
            (self.skipped if self.over else self._effects)[cut(str(name))] = None
        if self.over:
            await self._hang()
        self._refused += 1  # until it gets as far as `result`
        if self._refused > _MOST_REFUSED:
            self.loop.refuse("catches the error of a ctx call and repeats the call, without end")
            await self._hang()

    async def result(
        self, name: str, kinds: Container[EntryKind], begin: Action, cancel: Action | None = None
    ) -> Entry:
        """`begin` must do nothing if the call is under way; `cancel` nothing if it is not."""
        self._refused = 0
        future: asyncio.Future[Entry] = self.loop.create_future()
        self.awaited.setdefault(name, []).append(future)
        if (entry := self.home.journal.entries.get(name)) is not None:
            heapq.heappush(self._ready, (entry.seq, name))
        else:
            self._actions[name] = begin
        try:
            entry = await future
        except asyncio.CancelledError:
            self._withdraw(name, future, cancel)
            raise
        if entry.kind not in kinds:
            problem = f"is recorded as another kind of call ({entry.kind}); give it a new name"
            await self.park(ReplayDiverged(self.home.about(entry.call, problem)))
        if entry.error == JOURNAL_FULL:
            refusal = SizeLimitExceeded(self.home.about(entry.call, JOURNAL_FULL.message))
            raise blamed(refusal, entry.call)
        return entry

    def _withdraw(self, name: str, future: "asyncio.Future[Entry]", cancel: Action | None) -> None:
        if future in (waiters := self.awaited.get(name, [])):
            waiters.remove(future)
        if not waiters:
            self.awaited.pop(name, None)
            self._actions.pop(name, None)
            if cancel is not None:
                self._actions[name + _CANCEL] = cancel

    async def wait(
        self,
        name: str,
        kind: EntryKind,
        what: WaitFor,
        note: bytes | None = None,
        cancel: Action | None = None,
        replaces: int | None = None,
    ) -> Entry:
        """A durable wait, which the home ends with an entry."""
        home = self.home
        if not home.has(name):
            home.check_room(name, 0)
        if isinstance(what, ForMessage):
            self._messages[name] = what.name
        return await self.result(
            name, (kind,), lambda: home.open_wait(name, kind, what, note, replaces=replaces), cancel
        )

    def value(self, kind: str, fresh: Callable[[str], object]) -> Any:
        """A time or an id. These have no names, so one that is added or removed shifts the rest.

        That shows, since a value is written after the results that came before it, and before the
        calls that follow it.
        """
        name = self.names.claim_next(kind)
        entry = self.home.journal.entries.get(name)
        if entry is None:
            shifted = bool(self.names.unreached) and not name.endswith("#1")
        else:
            shifted = entry.binds == self.home.task.generation and entry.seq < self.position
        if shifted:
            problem = f"calls ctx.{kind}() at other points than before, which mixes up its values"
            self.parks = self.parks or divergence(self.home.task.run_id, problem)
        return self.remember(name, lambda: fresh(name))

    def remember(self, name: str, fresh: Callable[[], object]) -> Any:
        """A recorded value, or a new one, which the body uses before it is committed."""
        if (entry := self.home.journal.entries.get(name)) is None:
            self._values.append(entry := Entry(name, "now", msgspec.json.encode(fresh())))
        return msgspec.json.decode(entry.value or b"")

    async def load(self, what: str, kind: ValueType[Any], text: bytes | None) -> Any:
        try:
            return self.values.load(what, kind, text)
        except UNREADABLE as error:
            await self.park(error)

    async def park(self, error: BaseException) -> NoReturn:
        """The body does not get the error, or it could catch it and take another path."""
        self.parks = self.parks or error
        await self._hang()

    async def end_lap(self, next_lap: NextLap) -> NoReturn:
        """Nothing is raised, which the body could catch. Of two branches, the first counts."""
        self.next_lap = self.next_lap or next_lap
        await self._hang()

    async def _hang(self) -> NoReturn:
        while True:
            await self.loop.create_future()

    # The execution's side.

    def arrived(self, entry: Entry) -> None:
        if entry.name in self.awaited:
            heapq.heappush(self._ready, (entry.seq, entry.name))

    def hand_out(self) -> bool:
        """False if the journal is used up."""
        while self._ready:
            seq, name = heapq.heappop(self._ready)
            entry = self.home.journal.entries.get(name)
            if entry is not None and entry.seq == seq and name in self.awaited:
                self.position, self.latest = max(self.position, seq), name
                if entry.kind != "event":  # a replay does not see the events that were passed over
                    back_off = self.home.journal.entries.get(name + AGAIN)
                    self.size += entry.size + (back_off.size if back_off else 0)
                self._actions.pop(name, None)
                for future in self.awaited.pop(name):
                    future.set_result(entry)
                return True
        return False

    def new_calls(self) -> list[str]:
        names = [value.name for value in self._values] + list(self.awaited)
        calls = dict.fromkeys(name.partition(PART)[0] for name in names if not self.home.has(name))
        return list(calls)

    def skip_new(self) -> None:
        """The body has ended, so the calls that its branches have just made will not begin."""
        self.skipped |= {name: None for name in self._actions if name in self._effects}

    def write_values(self) -> None:
        for value in self._values:
            self.home.write(value)
        self._values.clear()

    def report_posts(self) -> None:
        """Tell the home which posts the body has got. Called before it acts on them."""
        if self._told < len(self.read):
            if cursors := [each.cursor for each in self.read[self._told :] if each.is_post]:
                self.home.report(Read, cursors)
            self._told = len(self.read)

    def begin(self) -> None:
        self.report_posts()
        self.write_values()
        actions, self._actions = self._actions, {}
        if self._messages:
            self._report_rivals(actions)
        for action in actions.values():
            action()

    def _report_rivals(self, actions: dict[str, Action]) -> None:
        """Tell the home which names the body awaits at once, so that it gives the oldest first.

        That goes after the waits that are given up, and before the new ones. While no message is
        awaited it does not matter, so a loop over the same names reports them once.
        """
        names = {self._messages[it] for it in self.awaited if it in self._messages}
        rivals = tuple(sorted(names)) if len(names) > 1 else ()
        if names and rivals != self._rivals:
            for name in list(actions):
                if name.endswith(_CANCEL) and name.removesuffix(_CANCEL) in self._messages:
                    actions.pop(name)()
            self._rivals = rivals
            self.home.report(Race, rivals)

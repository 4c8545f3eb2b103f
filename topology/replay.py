"""Rebuilds an app's state from its topics. It publishes nothing, and calls no code of the app."""

import shutil
from bisect import insort
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import blake2b
from typing import Literal

from tidegate.processors.partition import Partition
from tidegate.processors.tables import rows_of
from tidegate.schemas.effects import Effects
from tidegate.schemas.errors import ConfigError, TidegateError
from tidegate.topology.engine.history import unplaced
from tidegate.topology.engine.quarantine import CallGuard
from tidegate.topology.engine.transaction import BASE_KEY, TURN_KEY, load_base, original_of
from tidegate.topology.engine.turn_log import TurnLog, load_turn
from tidegate.topology.engine.turns import TurnInput, run_turn
from tidegate.topology.offline import Offline, Progress, open_offline
from tidegate.topology.ports import Fetched, Store
from tidegate.topology.settings import Settings
from tidegate.topology.store import RocksStore


class DigestsDiffer(TidegateError):
    """The processors, run over the commands, did not arrive at the changelog's state."""


@dataclass(frozen=True)
class Replayed:
    digest: str
    rows: int
    partitions: int


def replay(
    app_name: str,
    settings: Settings,
    source: Literal["changelog", "commands"] = "changelog",
    progress: Progress | None = None,
) -> Replayed:
    """Fill `settings.state_dir` afresh, ready for a node. Other nodes may run meanwhile."""
    with open_offline(app_name, settings, progress) as app:
        if source == "commands":
            _require_whole_log(app)
        app.store.destroy()
        app.restore()
        restored = summarise(app.store, app.layout.partitions)
        if source == "commands" and (rerun := _rerun(app)) != restored:
            raise DigestsDiffer(
                f"the commands give digest {rerun.digest} ({rerun.rows:,} rows), and the changelog "
                f"{restored.digest} ({restored.rows:,} rows); if another release of Tidegate ran "
                "those commands, replay with that one. The state directory holds the changelog's"
            )
        return restored


def summarise(store: Store, partitions: int, *, pointers: bool = True) -> Replayed:
    """A node's store has `pointers` for the values of `history`. A `Rerun` keeps the values."""
    digest, count = blake2b(digest_size=16), 0
    for number in range(partitions):
        for key, value in unplaced(rows_of(store.backing(number)), pointers=pointers):
            assert value is not None
            digest.update(b"%d %d %d %b%b" % (number, len(key), len(value), key, value))
            count += 1
    return Replayed(digest.hexdigest(), count, partitions)


class Rerun:
    """Repeats one partition's turns by `run_turn`, each with the time and the commands that it had.

    Commands wait until a `TurnLog` says which turn took them. `goal` is the partition as the
    changelog has it, and tells where to stop.
    """

    def __init__(self, number: int, partitions: int, store: Store, goal: Partition) -> None:
        self._number, self._partitions, self._store = number, partitions, store
        # A running node may have gone on since the goal was read from the changelog.
        self._logs_left, self._last_turns = goal.meta.turn_logs, goal.meta.unlogged
        self._partition: Partition | None = None  # opened late, after a repartition's base rows
        self._waiting: deque[Fetched] = deque()

    def take(self, record: Fetched) -> None:
        """Take the next record of the partition's `commands`."""
        if record.key == BASE_KEY:
            rows = [(row.key, row.value) for row in load_base(record.value or b"")]
            self._store.write({self._number: rows}, {})
        elif original := original_of(record):
            insort(self._waiting, original, key=lambda it: it.offset)
        elif record.key != TURN_KEY:
            self._waiting.append(record)
        elif self._logs_left:
            self._logs_left -= 1
            turn = load_turn(record.value or b"")
            self._repeat_plain(turn.earlier)
            self._repeat(turn, recorded=True)

    def finish(self) -> None:
        """Repeat the last turns, which only the goal's row lists. Call it after the last record."""
        self._repeat_plain(self._last_turns)

    def _repeat_plain(self, turns: Iterable[tuple[int, int]]) -> None:
        for now_ms, offset in turns:
            self._repeat(TurnLog(now_ms, offset), recorded=False)

    def _repeat(self, turn: TurnLog, *, recorded: bool) -> None:
        if self._partition is None:
            backing = self._store.backing(self._number)
            self._partition = Partition(self._number, self._partitions, backing)
        records = []
        while self._waiting and self._waiting[0].offset < turn.offset:
            records.append(self._waiting.popleft())
        given = TurnInput(turn.now_ms, records, turn.offset, turn.direct, recorded=recorded)
        guard = CallGuard(dict.fromkeys(turn.skipped, "")) if turn.skipped else None
        result = run_turn(self._partition, given, Effects(self._partitions), guard)
        self._store.write({self._number: result.rows}, {})


def _rerun(app: Offline) -> Replayed:
    """Repeat every turn in a scratch store, and summarise the rows that this gives."""
    count, path = app.layout.partitions, app.folder.path / "rerun"
    shutil.rmtree(path, ignore_errors=True)
    scratch = RocksStore(path, "rerun")
    try:
        goals = [Partition(number, count, app.store.backing(number)) for number in range(count)]
        reruns = [Rerun(number, count, scratch, goal) for number, goal in enumerate(goals)]
        ends = app.settled_ends("commands")
        for number, batch in app.read("commands", dict.fromkeys(ends, 0), ends):
            for record in batch.records:
                reruns[number].take(record)
        for rerun in reruns:
            rerun.finish()
        return summarise(scratch, count, pointers=False)
    finally:
        scratch.close()
        shutil.rmtree(path, ignore_errors=True)


def _require_whole_log(app: Offline) -> None:
    for (_, number), start in sorted(app.reader.starts(app.shards("commands")).items()):
        if start > 0:
            raise ConfigError(
                f"the start of {app.reader.names['commands']} is gone: partition {number} begins "
                f"at offset {start}; replay from the changelog instead. With --retention "
                "commands=forever, a new app or a repartitioned one keeps its whole log"
            )

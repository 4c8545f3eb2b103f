"""Fills a transaction from what a node holds. Nothing here reaches Kafka or changes the store."""

import logging
from collections.abc import Collection
from functools import partial

from msgspec import Raw, json

from tidegate.schemas.codecs import Codec
from tidegate.schemas.commands import FireDeadlines, WorkerGone, WorkerUp
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.errors import RegistryUnavailable
from tidegate.schemas.keys import EVERYWHERE
from tidegate.schemas.records import LedgerEntry
from tidegate.topology.engine.assigned import AssignedPartitions, InputBuffer, OwnedPartition
from tidegate.topology.engine.inputs import InputReader
from tidegate.topology.engine.quarantine import log_bug, log_damaged
from tidegate.topology.engine.transaction import Transaction
from tidegate.topology.engine.turns import TurnInput, run_turn, run_turn_carefully
from tidegate.topology.ports import Clock
from tidegate.topology.roster import Roster

# Under a backlog these size a transaction: large enough to repay its fixed cost, and short enough
# for timers. Whoever was served last time goes to the back.
INTAKE_MS = 80
TURNS_MS = 200
REGISTRY_RETRY_MS = 2000

log = logging.getLogger("tidegate.node")


class Work:
    def __init__(
        self,
        catalog: Catalog,
        codec: Codec,
        assigned: AssignedPartitions,
        clock: Clock,
        *,
        careful: bool = False,
    ) -> None:
        """With `careful` it is slower, but what meets a bug becomes a dead letter."""
        self.careful = careful
        self.blocked: list[InputBuffer] = []  # inputs whose next record needs a registry now down
        self._reader = InputReader(catalog, codec, clock, careful)
        self._assigned, self._clock = assigned, clock

    def note_gaps(self, transaction: Transaction) -> None:
        for (topic, partition), feed in self._assigned.feeds.items():
            if feed.gap:
                first, start = feed.gap
                detail = {"topic": topic, "partition": partition, "from": first, "to": start - 1}
                entry = LedgerEntry(
                    subject=f"{topic}-{partition}",
                    type="input_lost",
                    detail=Raw(json.encode(detail)),
                    at=self._clock.now_ms(),
                )
                transaction.effects.records.append(entry)
                transaction.offsets[feed.shard] = feed.position
                feed.gap = None

    def take_inputs(self, transaction: Transaction, most: int) -> None:
        """A little of each in turn. An input that waited long would end its keys' bursts early."""
        inputs, until_ms = self._assigned.inputs, self._clock.ticks_ms() + INTAKE_MS
        self.blocked = []
        passed = 0  # inputs in a row that had nothing to take
        while passed < len(inputs):
            feed = inputs[0]
            inputs.rotate(-1)
            if not feed.records or feed in self.blocked:
                passed += 1
                continue
            passed, before, waiting = 0, feed.position, len(feed.records)
            try:
                self._reader.take_some(feed, transaction.effects)
            except RegistryUnavailable as error:
                log.warning("%s partition %d waits: %s", *feed.shard, error)
                self.blocked.append(feed)
            if feed.position != before:
                transaction.offsets[feed.shard] = feed.position
            most -= waiting - len(feed.records)
            if most <= 0 or self._clock.ticks_ms() >= until_ms:
                return

    def take_turns(self, transaction: Transaction, busy: Collection[int], half: bool) -> None:
        """`busy` homes have a commit under way. With `half`, it leaves work for the next one."""
        homes, clock = self._assigned.homes, self._clock
        now_ms, until_ms = clock.now_ms(), clock.ticks_ms() + TURNS_MS
        for home in homes if transaction.direct else ():
            if home.number in transaction.direct:
                self._turn(home, transaction, until_ms)
        most = (len(homes) + 1) // 2 if half else len(homes)
        for _ in range(len(homes)):
            home = homes[0]
            homes.rotate(-1)
            if home.number in transaction.direct or home.number in busy:
                continue
            if home.feed.records or (home.due_ms is not None and home.due_ms <= now_ms):
                self._turn(home, transaction, until_ms)
                if len(transaction.rows) >= most or clock.ticks_ms() >= until_ms:
                    return

    def _turn(self, home: OwnedPartition, transaction: Transaction, until_ms: int) -> None:
        """Run one partition's turn, and put its result into the transaction."""
        feed, clock = home.feed, self._clock
        given = TurnInput(
            now_ms=max(clock.now_ms(), feed.records[-1].at_ms if feed.records else 0),
            records=feed.records,
            end_offset=feed.fetched,
            direct=transaction.direct.get(home.number),
            out_of_time=lambda: clock.ticks_ms() >= until_ms,
        )
        if self.careful:
            reopen = partial(self._assigned.open, home.number)
            careful = run_turn_carefully(home.partition, given, transaction.effects, reopen)
            result, home.partition = careful.result, careful.partition
            for bug in careful.bugs:
                log_bug(feed.shard, bug)
            home.firing = False  # at worst `FireDeadlines` is sent twice, which does no harm
        else:
            result = run_turn(home.partition, given, transaction.effects)
        for record in result.damaged:
            log_damaged(feed.shard, record)
        for _ in range(result.taken):
            feed.pop()
        if home.firing and any(FireDeadlines in map(type, each) for each in result.envelopes):
            home.firing = False
        if result.log_record is not None:
            transaction.turn_logs[home.number] = result.log_record
        transaction.rows[home.number] = result.rows
        # Also when only timers fired: Kafka fences a transaction only by its offsets.
        transaction.offsets[feed.shard] = feed.position
        transaction.late_ms += home.partition.late_ms
        home.note_timers()

    def tell_of_workers(self, roster: Roster, transaction: Transaction) -> None:
        """Append a command wherever a partition's view differs, and none is on its way."""
        live = {worker: beat.info for worker, beat in roster.workers.items()}
        for home in self._assigned.homes:
            known = home.partition.workers()
            differing = {
                worker: live.get(worker)
                for worker in sorted({*live, *known})
                if live.get(worker) != known.get(worker)
            }
            for worker, info in differing.items():
                if worker not in home.told or home.told[worker] != info:
                    gone = WorkerGone(EVERYWHERE, worker, roster.crashed(worker))
                    news = WorkerUp(EVERYWHERE, info) if info else gone
                    transaction.effects.commands[home.number].append(news)
                    transaction.offsets[home.feed.shard] = home.feed.position
            home.told = differing

    def pass_markers(self, transaction: Transaction, commands_too: bool) -> None:
        """Else deadlines would wait on markers for ever, and their expiry would look like loss."""
        for shard, feed in self._assigned.feeds.items():
            if feed.position > feed.committed and (commands_too or shard[0] != "commands"):
                transaction.offsets[shard] = feed.position

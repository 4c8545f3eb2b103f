"""Fills a transaction from what a node holds. Nothing here reaches Kafka or changes the store."""

import logging
from collections.abc import Collection

from msgspec import Raw, json

from tidegate.schemas.asks import load_asks
from tidegate.schemas.codecs import Codec
from tidegate.schemas.commands import FireDeadlines, WorkerGone, WorkerUp
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.effects import Effects, load_commands
from tidegate.schemas.errors import InvalidInput, RegistryUnavailable
from tidegate.schemas.keys import EVERYWHERE
from tidegate.schemas.records import LedgerEntry, StartRecord
from tidegate.schemas.trace_context import adopt_headers
from tidegate.topology.engine.assigned import AssignedPartitions, InputBuffer, OwnedPartition
from tidegate.topology.engine.quarantine import damaged
from tidegate.topology.engine.transaction import Transaction, open_envelope
from tidegate.topology.engine.turn_log import TurnLog, end_turn, needs_record
from tidegate.topology.intake.records import InputPosition, Intake
from tidegate.topology.ports import Clock, Fetched, Shard
from tidegate.topology.roster import Roster

# Under a backlog these size a transaction: large enough to repay its fixed cost, and short enough
# for timers. Whoever was served last time goes to the back.
INTAKE_MS = 80
TURNS_MS = 200
REGISTRY_RETRY_MS = 2000
_INPUTS_AT_ONCE = 64

log = logging.getLogger("tidegate.node")


class Work:
    takes_shortcuts = True  # commands straight from intake, and a transaction begun ahead

    def __init__(
        self, catalog: Catalog, codec: Codec, assigned: AssignedPartitions, clock: Clock
    ) -> None:
        self._intake = Intake(catalog)
        self._codec, self._assigned, self._clock = codec, assigned, clock
        self.blocked: list[
            InputBuffer
        ] = []  # inputs whose next record needs a registry that is down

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
                self._take_some(feed, transaction.effects)
            except RegistryUnavailable as error:
                log.warning("%s partition %d waits: %s", *feed.shard, error)
                self.blocked.append(feed)
            if feed.position != before:
                transaction.offsets[feed.shard] = feed.position
            most -= waiting - len(feed.records)
            if most <= 0 or self._clock.ticks_ms() >= until_ms:
                return

    def _take_some(self, feed: InputBuffer, effects: Effects, most: int = _INPUTS_AT_ONCE) -> None:
        topic, partition = feed.shard
        if topic == "asks":
            self._answer(feed.shard, feed.records[0], effects)
            feed.pop()
            return
        read, intake, records = self._codec.read_input, self._intake, feed.records
        for _ in range(min(most, len(records))):
            record = records[0]
            source = InputPosition(
                topic, partition, record.offset, record.key, record.value, record.at_ms
            )
            try:
                understood = read(topic, record.value, record.headers)
            except InvalidInput as error:
                intake.refuse(error, source, effects)
            else:
                if record.headers and type(understood) is StartRecord:
                    adopt_headers(understood, record.headers)
                intake.take(understood, source, effects)
            feed.pop()

    def _answer(self, shard: Shard, record: Fetched, effects: Effects) -> None:
        asks = open_envelope(load_asks, record.value)
        if asks is None:
            effects.records.append(damaged(shard, record))
        now_ms = max(self._clock.now_ms(), record.at_ms)
        for ask in asks or ():
            self._intake.answer(ask, now_ms, effects)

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
        partition, feed, effects = home.partition, home.feed, transaction.effects
        now_ms = max(self._clock.now_ms(), feed.records[-1].at_ms if feed.records else 0)
        apply = partition.apply
        partition.begin(now_ms, effects)
        while feed.records and not partition.spent:
            record = feed.pop()
            commands = open_envelope(load_commands, record.value)
            if commands is None:
                effects.records.append(damaged(feed.shard, record))
                continue
            for command in commands:
                apply(command)
            if home.firing and any(type(command) is FireDeadlines for command in commands):
                home.firing = False
            if self._clock.ticks_ms() >= until_ms:
                break
        if direct := transaction.direct.get(home.number):
            for command in load_commands(direct):
                apply(command)
        self._end_turn(home, transaction, TurnLog(now_ms, feed.position, direct=direct))

    def _end_turn(self, home: OwnedPartition, transaction: Transaction, turn: TurnLog) -> None:
        partition, feed = home.partition, home.feed
        if recorded := needs_record(partition, turn):
            transaction.turn_logs[home.number] = turn
        transaction.rows[home.number] = end_turn(partition, turn, recorded=recorded)
        # Also when only timers fired: a transaction without offsets is fenced by nothing.
        transaction.offsets[feed.shard] = feed.position
        transaction.late_ms += partition.late_ms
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

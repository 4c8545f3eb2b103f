"""Makes sure that all earlier transactions are whole, before a node begins a series of its own.

`tears.py` has the protocol. The steps, each of which may have to wait for Kafka:

    offsets    every offset of the group has been outside a transaction, so no earlier owner of
               any shard can still ask to commit
    commands   the stable ends of its own `commands` have passed their ends, so the check will
               cover every transaction that wrote there
    manifests  the stable end of `transactions` has passed its end, so all before it are decided
    records    so have the stable ends of all topics, so those transactions have all their markers
    check      nothing is torn, or else it is repaired and the steps begin again

A wait that outlasts every transaction is a hang. The node then aborts an empty transaction in those
partitions, which ends the hang if its own producer left it. That is safe because the check follows.
Any other hang needs an operator, so the node names it and goes on waiting.
"""

import logging
from collections.abc import Collection, Generator, Iterable, Mapping
from contextlib import suppress
from hashlib import blake2b
from itertools import count

from tidegate.schemas.errors import TidegateError
from tidegate.schemas.records import INPUTS
from tidegate.topology.engine.assigned import Checked
from tidegate.topology.engine.manifests import COPY, MANIFESTS, NO_TAG, History, tag_of
from tidegate.topology.engine.series import Series
from tidegate.topology.engine.tears import Tear, find_tears, stores_ahead
from tidegate.topology.engine.transaction import copy_key
from tidegate.topology.engine.watch import HangWatch
from tidegate.topology.hangs import held_short_of
from tidegate.topology.ports import TAG_HEADER, Assignment, Clock, Fetched, Log, Shard, Store
from tidegate.topology.topics import ALL, INTAKE, topic_name

_OTHERS_REPAIR_MS = 500  # how long to wait for another node's repair before checking again
_LOOK_MS = 1000  # how often to look for hangs while it waits
_WRITTEN_INPUTS = ("events",)

log = logging.getLogger("tidegate.node")


class TornBeyondRepair(TidegateError):
    """Kafka aborted rows of a committed transaction, and has since removed them."""


class _Aborted(Exception):
    """The node has tried to end a hang, which may itself have left one. The steps begin again."""


class Recovery:
    def __init__(
        self,
        app_name: str,
        epoch: int,
        node_id: str,
        log: Log,
        store: Store,
        clock: Clock,
        accept_loss: bool,
    ) -> None:
        self._app_name, self._epoch, self._node_id = app_name, epoch, node_id
        self._log, self._store, self._clock, self._accept_loss = log, store, clock, accept_loss
        self.watch = HangWatch(app_name, epoch, log.hang_ms, clock)
        self.checked = Checked()  # by the last recovery that ended
        self._steps: Generator[None, None, Series | None] | None = None
        self._tried: set[tuple[Shard, int | None]] = set()  # the hangs that it has tried to end
        self._serials, self._look_ticks_ms = count(), clock.ticks_ms()

    @property
    def under_way(self) -> bool:
        return self._steps is not None

    def start_over(self, assignment: Assignment | None) -> None:
        self._steps = None
        if assignment is not None:
            self._steps = (self._recover if assignment.shards else self._await_all)(assignment)
        self._tried.clear()

    def advance(self) -> Series | None:
        """Go on until it must wait. Returns the new series once all is whole."""
        try:
            if self._steps is not None:
                next(self._steps)
        except StopIteration as done:
            self._steps = None
            series: Series | None = done.value
            return series
        return None

    def _await_all(self, assignment: Assignment) -> Generator[None, None, None]:
        """A node with no shards needs no series.

        But it commits its declarations, which would also commit an abort of its own that hangs.
        """
        while True:
            with suppress(_Aborted):
                yield from self._await_markers(self._ends(), assignment)
                self.watch.stop_for()
                return

    def _recover(self, assignment: Assignment) -> Generator[None, None, Series]:
        self._log.refresh()
        group = sorted({*self._log.shards((*INTAKE, "commands")), *assignment.shards})
        commands = [shard for shard in sorted(assignment.shards) if shard[0] == "commands"]
        spoiled_before = False
        while True:
            try:
                committed = yield from self._await_offsets(group, assignment)
                decided = self._log.ends(commands, stable=False)
                yield from self._await_markers(decided, assignment)
                manifests = self._log.ends([MANIFESTS], stable=False)
                yield from self._await_markers(manifests, assignment)
                ends = self._ends()
                yield from self._await_markers(ends, assignment)
            except _Aborted:
                continue
            self.watch.stop_for()
            ends |= manifests
            own = {shard: committed[shard] for shard in sorted(assignment.shards)}
            history = History(self._log, group, ends[MANIFESTS])
            tears = find_tears(self._log, history, ends)
            if any(tear.beyond_repair for tear in tears):
                if not spoiled_before:  # compaction may have raced with a live node's next commit
                    spoiled_before = True
                    continue
                self._refuse(tears)
            if not (torn := [tear for tear in tears if tear.lost]):
                alone = len(own) == len(group)
                self.checked = Checked(decided, history.sent(ends), alone)
                return self._begin_series(history, own, ends)
            if mine := [tear for tear in torn if tear.manifest.home in own]:
                self._repair(mine, own, assignment)
                continue
            log.info("waiting for another node to repair a transaction that Kafka tore")
            until_ms = self._clock.ticks_ms() + _OTHERS_REPAIR_MS
            while self._clock.ticks_ms() < until_ms:
                yield

    def _await_offsets(
        self, group: Collection[Shard], assignment: Assignment
    ) -> Generator[None, None, dict[Shard, int]]:
        committed = self._log.committed(group)
        while pending := [shard for shard in group if shard not in committed]:
            self._meet_hangs(pending, (), assignment)
            yield
            committed |= self._log.committed(pending)
        self.watch.offsets(())
        return committed

    def _await_markers(
        self, ends: Mapping[Shard, int], assignment: Assignment
    ) -> Generator[None, None, None]:
        while held := held_short_of(ends, self._log.ends(ends, stable=True)):
            self._meet_hangs((), held, assignment)
            yield

    def _ends(self) -> dict[Shard, int]:
        """The ends of all topics. An input's stops short of other programs' open transactions."""
        shards = self._log.shards(ALL)
        ends = self._log.ends(shards, stable=False)
        inputs = [shard for shard in shards if shard[0] in INPUTS]
        stable = self._log.ends(inputs, stable=True)
        open_ranges = {
            shard: (stable[shard], ends[shard])
            for shard in inputs
            if shard[0] in _WRITTEN_INPUTS and stable[shard] < ends[shard]
        }
        ends |= stable
        for shard, record in self._log.scan(open_ranges, committed=False):
            if tag_of(record) != NO_TAG:
                ends[shard] = record.offset + 1
        return ends

    def _meet_hangs(
        self, pending: Collection[Shard], awaited: Collection[Shard], assignment: Assignment
    ) -> None:
        """It looks at more than it waits for, so that one transaction's hangs show together."""
        if self._clock.ticks_ms() < self._look_ticks_ms:
            return
        self._look_ticks_ms = self._clock.ticks_ms() + _LOOK_MS
        shards = [it for it in self._log.shards(ALL) if it[0] not in INPUTS or it in awaited]
        ends, stable = self._log.ends(shards, stable=False), self._log.ends(shards, stable=True)
        records = self.watch.records(held_short_of(ends, stable))
        offsets = self.watch.offsets(pending)
        untried = {*records.items(), *offsets.items()} - self._tried
        if not untried:
            self.watch.stop_for(records, offsets)
            return
        self._tried |= untried
        firsts = {shard: (at, at + 1) for shard, at in records.items() if at is not None}
        # A record without the header is in no manifest, so nothing could bring it back.
        ours = [
            (shard, record)
            for shard, record in self._log.scan(firsts, committed=False)
            if any(name == TAG_HEADER for name, _ in record.headers or ())
        ]
        if ours or offsets:
            log.warning("a transaction hangs; trying to end it")
            self._log.begin()
            for shard, record in ours:  # a copy, which can harm no reader of aborted records
                self._write_again(shard, [record], NO_TAG)
            if offsets:
                self._log.send_offsets(dict.fromkeys(offsets, 0), assignment.membership)
            self._log.abort()
            raise _Aborted

    def _repair(self, tears: list[Tear], own: Mapping[Shard, int], assignment: Assignment) -> None:
        self._log.begin()
        for tear in tears:
            for shard, records in tear.lost.items():
                self._write_again(shard, records, tear.manifest.tag + COPY)
        self._log.send_offsets(own, assignment.membership)
        self._log.commit()
        for tear in tears:
            log.warning(
                "Kafka tore transaction %s; wrote %d records again that it had aborted in %s",
                tear.manifest.tag.decode(),
                sum(map(len, tear.lost.values())),
                self._names(tear.lost),
            )

    def _write_again(self, shard: Shard, records: list[Fetched], tag: bytes) -> None:
        self._log.label(tag)
        for record in records:
            is_envelope = shard[0] == "commands" and record.key is None
            key = copy_key(record.offset) if is_envelope else record.key
            headers = [each for each in record.headers if each[0] != TAG_HEADER]
            self._log.write([(*shard, key, record.value, headers)])

    def _refuse(self, tears: list[Tear]) -> None:
        where = self._names({shard for tear in tears for shard in tear.beyond_repair})
        what = (
            f"Kafka tore a transaction, and has compacted away the rows that it aborted in {where}"
        )
        if not self._accept_loss:
            raise TornBeyondRepair(
                f"{what}. Restore the app's topics from a backup. Or stop all nodes and start one "
                "with --accept-lost-input, which may repeat or lose what that transaction did"
            )
        log.warning("going on although %s", what)

    def _begin_series(
        self, history: History, own: Mapping[Shard, int], ends: Mapping[Shard, int]
    ) -> Series:
        numbers = [number for topic, number in own if topic == "commands"]
        for number in stores_ahead(self._log, self._store, numbers, ends):
            log.warning("rebuilding partition %d: its store has rows that Kafka aborted", number)
            self._store.wipe(number)
        known = history.offsets()
        offsets = {shard: known.get(shard, offset) for shard, offset in own.items()}
        offsets |= self._log.set_by_others([shard for shard in own if offsets[shard] != own[shard]])
        unique = (self._node_id, ends[MANIFESTS], self._clock.now_ms(), next(self._serials))
        name = blake2b(repr(unique).encode(), digest_size=6).hexdigest()
        return Series(name, offsets, self.checked.sent, ends, self.watch, self._log, self._clock)

    def _names(self, shards: Iterable[Shard]) -> str:
        return ", ".join(
            f"{topic_name(self._app_name, topic, self._epoch)} partition {number}"
            for topic, number in sorted(shards)
        )

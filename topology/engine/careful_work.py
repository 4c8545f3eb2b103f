"""How a node fills transactions for a while after one raised: slower, and with a way back."""

import logging
from contextlib import suppress
from functools import partial

from msgspec.structs import asdict, replace

from tidegate.schemas.asks import load_asks
from tidegate.schemas.effects import Effects
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.limits import INPUT_BYTES
from tidegate.schemas.stored import dump
from tidegate.topology.engine.assigned import InputBuffer, OwnedPartition
from tidegate.topology.engine.quarantine import (
    CarefulTurn,
    bug_reason,
    damaged,
    dead_letter,
    is_bug,
)
from tidegate.topology.engine.transaction import Transaction, open_envelope
from tidegate.topology.engine.turn_log import TurnLog
from tidegate.topology.engine.work import Work
from tidegate.topology.intake.records import InputPosition
from tidegate.topology.ports import Fetched, Shard

log = logging.getLogger("tidegate.node")


class CarefulWork(Work):
    takes_shortcuts = False

    def _take_some(self, feed: InputBuffer, effects: Effects, most: int = 1) -> None:
        own = Effects(effects.partitions)
        try:
            super()._take_some(feed, own, 1)
        except Exception as error:
            if not is_bug(error):
                raise
            self._refuse(feed.shard, feed.pop(), error, effects)
        else:
            effects.extend(own)

    def _refuse(self, shard: Shard, record: Fetched, error: Exception, effects: Effects) -> None:
        _report(shard, error)
        fields = {}
        with suppress(Exception):  # reading it may be what raised
            fields = asdict(self._codec.read_input(shard[0], record.value, record.headers))
        source = InputPosition(*shard, record.offset, record.key, record.value, record.at_ms)
        # Intake sees payloads in the clear, and an error's text may quote one.
        reason = bug_reason("reading this record", type(error).__name__)
        self._intake.refuse(InvalidInput(reason, fields), source, effects)

    def _answer(self, shard: Shard, record: Fetched, effects: Effects) -> None:
        asks = open_envelope(load_asks, record.value)
        if asks is None:
            effects.records.append(damaged(shard, record))
        for position, ask in enumerate(asks or ()):
            own = Effects(effects.partitions)
            try:
                self._intake.answer(ask, max(self._clock.now_ms(), record.at_ms), own)
            except Exception as error:
                if not is_bug(error):
                    raise
                _report(shard, error)
                what = f"{type(ask).__name__} for {ask.about!r}"
                letter = dead_letter(shard, record, bug_reason(what, type(error).__name__))
                value = dump(ask)[:INPUT_BYTES]
                effects.records.append(replace(letter, id=f"{letter.id}-{position}", value=value))
            else:
                effects.extend(own)

    def _turn(self, home: OwnedPartition, transaction: Transaction, until_ms: int) -> None:
        feed, clock = home.feed, self._clock
        now_ms = max(clock.now_ms(), feed.records[-1].at_ms if feed.records else 0)
        turn = CarefulTurn(home.partition, partial(self._assigned.open, home.number), now_ms)
        effects = turn.run(feed.records, feed.position, lambda: clock.ticks_ms() >= until_ms)
        for error in turn.errors.values():
            _report(feed.shard, error)
        for _ in range(turn.taken):
            feed.pop()
        transaction.effects.extend(effects)
        home.partition = turn.partition
        home.firing = False  # at worst the order is given twice, which does no harm
        self._end_turn(home, transaction, TurnLog(now_ms, feed.position, tuple(turn.errors)))


def _report(shard: Shard, error: Exception) -> None:
    log.error("%s partition %d met a bug in Tidegate: see dead-letters", *shard, exc_info=error)

"""A node's watch for hanging transactions. It outlasts start-overs, as a hang does."""

import logging
from collections.abc import Collection, Mapping

from tidegate.topology.hangs import Hang, Stalls, describe_hangs
from tidegate.topology.ports import Clock, Shard

_REPEAT_MS = 60_000

Held = Mapping[Shard, int | None]

log = logging.getLogger("tidegate.node")


class HangWatch:
    def __init__(self, app_name: str, epoch: int, hang_ms: int, clock: Clock) -> None:
        self._app_name, self._epoch, self._clock = app_name, epoch, clock
        self._records, self._offsets = Stalls(hang_ms), Stalls(hang_ms)
        self._said_ticks_ms: dict[Hang, int] = {}
        self.hangs: list[Hang] = []  # those that keep the node from working

    def records(self, held: Held) -> Held:
        """Take all stable ends that are short of the end, and return those that hang."""
        return self._records.note(held, self._clock.ticks_ms())

    def offsets(self, held: Collection[Shard]) -> Held:
        """The same for the shards whose group offsets are in an open transaction."""
        return self._offsets.note(dict.fromkeys(held), self._clock.ticks_ms())

    def stop_for(self, *hung: Held) -> None:
        """Name the hangs that the node waits for. With none, it waits no more."""
        self.hangs = [it for each in hung for it in self._describe(each)]
        self._say(logging.ERROR, "no work is done while %s", self.hangs)

    def warn_of_inputs(self, hung: Held) -> None:
        """Another program's transaction holds up one partition, and the rest goes on."""
        self._say(logging.WARNING, "input waits while %s", self._describe(hung))

    def _describe(self, hung: Held) -> list[Hang]:
        return describe_hangs(self._app_name, self._epoch, hung)

    def _say(self, level: int, text: str, hangs: list[Hang]) -> None:
        ticks_ms, said = self._clock.ticks_ms(), self._said_ticks_ms
        self._said_ticks_ms = {it: at for it, at in said.items() if ticks_ms - at < _REPEAT_MS}
        for hang in hangs:
            if hang not in self._said_ticks_ms:
                self._said_ticks_ms[hang] = ticks_ms
                log.log(level, text, hang)

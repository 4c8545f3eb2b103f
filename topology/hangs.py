"""Tells a hanging transaction from an open one, and words the way out. No I/O.

A transaction hangs where Kafka has ended it without writing its marker. Readers of committed
records then stop at its first record for good. It shows as a stable end that stays put, short of
the partition's end, for longer than Kafka lets a transaction stay open.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from tidegate.schemas.records import INPUTS
from tidegate.topology.ports import Shard
from tidegate.topology.topics import node_group, topic_name

_BLIND_MS = 15_000  # after so long without a look, Kafka may have been unable to end anything


@dataclass(frozen=True)
class Hang:
    """One partition that a transaction holds up. As text, it is the problem and then the remedy."""

    topic: str  # the full name
    partition: int
    offset: int | None  # of the transaction's first record; None if it holds the group's offset
    problem: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.problem}; {self.remedy}"


class Stalls:
    """Remembers since when each shard has been held at one offset."""

    def __init__(self, patience_ms: int) -> None:
        self._patience_ms = patience_ms
        self._held: dict[Shard, tuple[int | None, int]] = {}  # at which offset, and since when
        self._looked_ms = 0

    def note(self, held: Mapping[Shard, int | None], ticks_ms: int) -> dict[Shard, int | None]:
        """Take all that is held now, and return those of them that hang."""
        before = self._held if ticks_ms - self._looked_ms < _BLIND_MS else {}
        self._looked_ms = ticks_ms
        self._held = {
            shard: before[shard] if shard in before and before[shard][0] == at else (at, ticks_ms)
            for shard, at in held.items()
        }
        oldest_ms = ticks_ms - self._patience_ms
        return {shard: at for shard, (at, since_ms) in self._held.items() if since_ms <= oldest_ms}


def held_short_of(ends: Mapping[Shard, int], stable: Mapping[Shard, int]) -> dict[Shard, int]:
    """The stable ends that have not reached `ends`."""
    return {shard: stable[shard] for shard, end in ends.items() if stable[shard] < end}


def describe_hangs(app_name: str, epoch: int, hung: Mapping[Shard, int | None]) -> list[Hang]:
    return [_describe(app_name, epoch, shard, hung[shard]) for shard in sorted(hung)]


def summary(hangs: Collection[Hang]) -> str:
    return "\n".join(map(str, hangs))


def _describe(app_name: str, epoch: int, shard: Shard, offset: int | None) -> Hang:
    topic, partition = topic_name(app_name, shard[0], epoch), shard[1]
    where, tool = (
        f"{topic} partition {partition}",
        "kafka-transactions.sh --bootstrap-server BROKER",
    )
    if offset is None:
        problem = f"a transaction hangs on the offset of {where} in group {node_group(app_name)}"
        remedy = (
            f"find it with `{tool} find-hanging --topic __consumer_offsets "
            "--max-transaction-timeout 1`, and end it with that tool's `abort`. Nothing is lost"
        )
        return Hang(topic, partition, offset, problem, remedy)
    abort = f"`{tool} abort --topic {topic} --partition {partition} --start-offset {offset}`"
    if shard[0] in INPUTS:
        problem = f"a transaction has long been open at offset {offset} of {where}"
        remedy = (
            "if its producer is still at work, have that end it. Otherwise run "
            f"{abort}, and send again any of your own records that it held"
        )
    else:
        problem = f"a transaction hangs at offset {offset} of {where}, where its readers stop"
        remedy = f"run {abort}. The nodes then write again whatever it had committed"
    return Hang(topic, partition, offset, problem, remedy)

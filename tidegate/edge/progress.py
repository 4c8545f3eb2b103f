"""What a group's consumer has passed over, and where the topic no longer has its offset.

Left alone, aiokafka would move silently to the first offset that is left. Here it pauses the
partition instead, until `skip` is called. Everything but `handled` runs in the consumer's thread.
"""

from typing import Any, NamedTuple

from aiokafka import TopicPartition
from aiokafka.consumer.fetcher import OffsetResetStrategy
from aiokafka.errors import NoOffsetForPartitionError, OffsetOutOfRangeError

Where = tuple[str, int]


class Gap(NamedTuple):
    """The next offset to read is outside of those that a partition holds, `first` to `end`."""

    topic: str
    partition: int
    offset: int
    first: int
    end: int


class Progress:
    def __init__(self) -> None:
        self.handled: dict[Where, int] = {}  # the offset of each partition's latest record
        self._fetched: dict[Where, int] = {}

    def watch(self, consumer: Any) -> None:
        """Call it once the consumer has started, and before it has a partition."""
        fetcher = consumer._fetcher
        fetch, set_error = fetcher.fetched_records, fetcher._set_error

        async def fetched_records(*arguments: Any, **options: Any) -> Any:
            found = await fetch(*arguments, **options)
            self._fetched.update({where: records[-1].offset for where, records in found.items()})
            return found

        def on_error(where: TopicPartition, error: Exception) -> None:
            # With no offset in the group, nothing is fetched until the rebalance ends in a seek.
            if isinstance(error, OffsetOutOfRangeError):
                consumer.pause(where)
            elif not isinstance(error, NoOffsetForPartitionError):
                set_error(where, error)

        fetcher._default_reset_strategy = OffsetResetStrategy.NONE
        fetcher.fetched_records, fetcher._set_error = fetched_records, on_error

    def positions(self, consumer: Any) -> dict[Where, int]:
        """The next offset of each partition whose fetched records have all been handled."""
        found: dict[Where, int] = {}
        for where in consumer.assignment():
            state = consumer._subscription.subscription.assignment.state_value(where)
            if state.has_valid_position and self.handled.get(where) == self._fetched.get(where):
                found[where] = state.position
        return found

    async def gaps(self, consumer: Any) -> list[Gap]:
        """Those of partitions whose fetched records have all been handled."""
        positions = self.positions(consumer)
        if not (paused := [where for where in consumer.paused() if where in positions]):
            return []
        firsts, ends = await consumer.beginning_offsets(paused), await consumer.end_offsets(paused)
        gaps = []
        for where in paused:
            if firsts[where] <= positions[where] <= ends[where]:  # a replica was behind
                consumer.resume(where)
            else:
                gaps.append(
                    Gap(where.topic, where.partition, positions[where], firsts[where], ends[where])
                )
        return gaps

    def skip(self, consumer: Any, gap: Gap) -> None:
        where = TopicPartition(gap.topic, gap.partition)
        consumer.seek(where, gap.first)
        consumer.resume(where)

"""A node asks what is due between a turn's end and its commit, when the store is still behind."""

from tidegate.processors.partition import Partition
from tidegate.schemas.commands import Dispatch
from tidegate.schemas.effects import Effects
from tidegate.topology.memory import MemoryBacking


def test_the_timers_of_a_turn_count_before_its_rows_are_stored():
    backing = MemoryBacking()
    partition = Partition(0, 1, backing)
    partition.open(0, Effects(1))
    partition.turn.set_timer(Dispatch(""), 5)
    partition.turn.set_deadline(Dispatch(""), 7)
    partition.end(1)

    assert (partition.due_ms(), partition.deadline_ms()) == (5, 7)


def test_a_timer_beyond_those_read_ahead_is_not_lost_when_they_are_cancelled():
    backing = MemoryBacking()
    earlier = Partition(0, 1, backing)
    handles = [earlier.turn.set_timer(Dispatch(""), 1000 + 2 * each) for each in range(600)]
    backing.write(earlier.end(1))
    partition = Partition(0, 1, backing)
    partition.begin(0, Effects(1))
    for handle in handles[:500]:
        partition.turn.cancel_timer(handle)
    partition.turn.set_timer(Dispatch(""), 1999)
    partition.end(2)

    assert partition.due_ms() == 1999

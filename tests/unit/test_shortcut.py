from types import SimpleNamespace

import pytest

from tidegate.schemas.commands import Dispatch
from tidegate.schemas.effects import load_commands
from tidegate.topology.engine import shortcut
from tidegate.topology.engine.assigned import InputBuffer, OwnedPartition
from tidegate.topology.engine.transaction import Transaction

SHARD = ("commands", 0)


@pytest.fixture
def assigned():
    buffer = InputBuffer(SHARD, committed=0, fetched=0)
    return SimpleNamespace(partitions=[OwnedPartition(0, None, buffer)], buffers={SHARD: buffer})


def look(assigned, end):
    shortcut.find_clear_offsets(assigned, SimpleNamespace(ends=lambda shards, stable: {SHARD: end}))


def goes_straight(assigned, count=1, allowed=True):
    transaction, commands = Transaction(1), [Dispatch(f"{n:08x}") for n in range(count)]
    transaction.effects.commands[0] = list(commands)
    shortcut.divert(assigned, transaction, allowed=allowed)
    direct = load_commands(transaction.direct[0]) if transaction.direct else []
    assert direct + transaction.effects.commands[0] == commands
    return bool(direct)


def test_a_new_owner_first_reads_what_was_on_the_log(assigned):
    assert not goes_straight(assigned)
    look(assigned, end=7)
    assigned.buffers[SHARD].fetched = 6
    assert not goes_straight(assigned)
    look(assigned, end=9)
    assigned.buffers[SHARD].fetched = 9
    assert goes_straight(assigned)


@pytest.mark.parametrize("by_log", [{"count": 1000}, {"allowed": False}])
def test_nothing_overtakes_commands_that_went_by_the_log(assigned, by_log):
    look(assigned, end=0)
    assert goes_straight(assigned)
    assert not goes_straight(assigned, **by_log)
    assert not goes_straight(assigned)

from types import SimpleNamespace

import pytest

from tidegate.schemas.commands import Dispatch
from tidegate.schemas.effects import load_commands
from tidegate.topology import shortcut
from tidegate.topology.holdings import Feed, Home
from tidegate.topology.transaction import Transaction

SHARD = ("commands", 0)


@pytest.fixture
def holdings():
    feed = Feed(SHARD, committed=0, fetched=0)
    return SimpleNamespace(homes=[Home(0, None, feed)], feeds={SHARD: feed})


def look(holdings, end):
    shortcut.find_clear(holdings, SimpleNamespace(ends=lambda shards, stable: {SHARD: end}))


def goes_straight(holdings, count=1, allowed=True):
    transaction, commands = Transaction(1), [Dispatch(f"{n:08x}") for n in range(count)]
    transaction.effects.commands[0] = list(commands)
    shortcut.divert(holdings, transaction, allowed=allowed)
    direct = load_commands(transaction.direct[0]) if transaction.direct else []
    assert direct + transaction.effects.commands[0] == commands
    return bool(direct)


def test_a_new_owner_first_reads_what_was_on_the_log(holdings):
    assert not goes_straight(holdings)
    look(holdings, end=7)
    holdings.feeds[SHARD].fetched = 6
    assert not goes_straight(holdings)
    look(holdings, end=9)
    holdings.feeds[SHARD].fetched = 9
    assert goes_straight(holdings)


@pytest.mark.parametrize("by_log", [{"count": 1000}, {"allowed": False}])
def test_nothing_overtakes_commands_that_went_by_the_log(holdings, by_log):
    look(holdings, end=0)
    assert goes_straight(holdings)
    assert not goes_straight(holdings, **by_log)
    assert not goes_straight(holdings)

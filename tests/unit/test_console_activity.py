"""What the console keeps of the topics, and how seldom it asks."""

import asyncio
import pickle

from tidegate.console import following
from tidegate.console.activity import Activity
from tidegate.console.following import LATE_MS, LATE_RECORDS, Follower
from tidegate.console.sharing import Shared
from tidegate.edge.reader import Message
from tidegate.schemas.codecs import Codec
from tidegate.schemas.records import LedgerEntry
from tidegate.topology.settings import Settings

NOW = 1_800_000_000_000


def retry(at_ms=0):
    return LedgerEntry(subject="r", type="retry", detail="x" * 2000, at=at_ms)


def test_memory_does_not_grow_with_time():
    activity, sizes = Activity(), []
    for n in range(3000):
        activity.add(retry(NOW + n))
        if n in (1000, 2999):
            sizes.append(len(pickle.dumps(activity)))
    assert sizes[1] < 1.05 * sizes[0]
    assert [note["at"] for note in activity.notes(2)] == [NOW + 2999, NOW + 2998]


def follow(monkeypatch, delays_ms):
    """How often a follower skips, when records come with these delays."""
    codec, activity, skips = Codec("shop", "json"), Activity(), []
    follower = Follower("shop", Settings(), codec, activity)

    async def skip_to_end():
        skips.append(True)
        return True

    async def scenario():
        value = codec.write(retry())
        for delay_ms in delays_ms:
            await follower.take(Message("shop.ledger", 0, 0, None, value, [], NOW - delay_ms))

    monkeypatch.setattr(following, "now_ms", lambda: NOW)
    monkeypatch.setattr(follower.reader, "skip_to_end", skip_to_end)
    asyncio.run(scenario())
    assert activity.notes(1)
    return len(skips)


def test_a_follower_that_lags_skips_once(monkeypatch):
    assert follow(monkeypatch, [0] + [2 * LATE_MS] * 3 * LATE_RECORDS) == 1


def test_neither_a_slow_transaction_nor_another_clock_is_lag(monkeypatch):
    for delays_ms in ([0, *[10_000] * 100] * 30, [3_600_000] * 2 * LATE_RECORDS):
        assert follow(monkeypatch, delays_ms) == 0


def test_browsers_that_want_the_same_share_one_question_until_something_changes():
    asked = []

    async def ask():
        asked.append(True)
        return len(asked)

    async def scenario():
        shared = Shared(fresh_s=60)
        assert await asyncio.gather(*(shared.get("runs", ask) for _ in range(9))) == [1] * 9
        assert await shared.get("runs", ask) == 1
        shared.forget()
        assert await shared.get("runs", ask) == 2

    asyncio.run(scenario())

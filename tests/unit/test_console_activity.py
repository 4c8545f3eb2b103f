"""What the console keeps of the topics, and how seldom it asks."""

import asyncio
import pickle

from tidegate.console import following
from tidegate.console.activity import SLOT_MS, SLOTS, Activity
from tidegate.console.following import LATE_MS, LATE_RECORDS, Follower
from tidegate.console.sharing import Shared
from tidegate.edge.reader import Message
from tidegate.schemas.codecs import Codec
from tidegate.schemas.records import Admission, LedgerEntry, Receipt
from tidegate.topology.settings import Settings

NOW = 1_800_000_000_000


def receipt(workflow="ship"):
    return Receipt(start_id="s", workflow=workflow, status="dropped", reason="", at=0)


def admission(workflow, waited_ms):
    ids = {"run_id": "r", "generation": 1, "start_id": "s", "collapsed": 1}
    return Admission(**ids, workflow=workflow, payload=1, waited_ms=waited_ms, reason="", at=0)


def test_series_add_up_over_workflows_but_keep_the_longest_wait():
    activity = Activity(["ship", "bill"], NOW)
    for workflow, waited_ms in (("ship", 10), ("ship", 30), ("bill", 20)):
        activity.add(admission(workflow, waited_ms), NOW)

    def latest(workflow):
        return {name: each[-1] for name, each in activity.series(NOW, workflow)["counts"].items()}

    assert latest(None) == {"admitted": 3, "waited_ms": 60, "longest_ms": 30}
    assert latest("bill") == {"admitted": 1, "waited_ms": 20, "longest_ms": 20}


def test_memory_does_not_grow_with_time_or_with_made_up_names():
    activity, sizes = Activity(["ship"], NOW), []
    for n in range(10_000):
        at_ms = NOW + n * SLOT_MS
        activity.add(receipt(f"made-up-{n}"), at_ms)
        activity.add(LedgerEntry(subject="r", type="retry", detail="x" * 2000, at=at_ms), at_ms)
        activity.skipped(at_ms, at_ms)
        if n in (1000, 9999):
            sizes.append(len(pickle.dumps(activity)))
    assert sizes[1] < 1.05 * sizes[0]
    assert activity.series(at_ms)["totals"] == {"": {"dropped": SLOTS}}


def follow(monkeypatch, delays_ms):
    """How often a follower skips, and its series, when records come with these delays."""
    codec, activity, skips = Codec("shop", "json"), Activity(["ship"], NOW), []
    follower = Follower("shop", Settings(), codec, activity)

    async def skip_to_end():
        skips.append(True)
        return True

    async def scenario():
        value = codec.write(receipt())
        for delay_ms in delays_ms:
            await follower.take(Message("shop.receipts", 0, 0, None, value, [], NOW - delay_ms))

    monkeypatch.setattr(following, "now_ms", lambda: NOW)
    monkeypatch.setattr(follower.reader, "skip_to_end", skip_to_end)
    asyncio.run(scenario())
    return len(skips), activity.series(NOW)


def test_a_follower_that_lags_skips_once_and_marks_the_counts(monkeypatch):
    skips, series = follow(monkeypatch, [0] + [2 * LATE_MS] * 3 * LATE_RECORDS)
    assert skips == 1 and series["partial"][-1] == series["slots"] - 1


def test_neither_a_slow_transaction_nor_another_clock_is_lag(monkeypatch):
    for delays_ms in ([0, *[10_000] * 100] * 30, [3_600_000] * 2 * LATE_RECORDS):
        skips, series = follow(monkeypatch, delays_ms)
        assert (skips, series["partial"]) == (0, [])
        assert sum(series["counts"]["dropped"]) == len(delays_ms)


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

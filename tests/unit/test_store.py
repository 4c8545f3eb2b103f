import random
import re
from contextlib import closing, suppress

import pytest

from tests.support.waiting import wait_until
from tidegate.schemas.limits import MIB
from tidegate.schemas.stored import dump
from tidegate.topology.engine.restore import Restore
from tidegate.topology.ports import Checkpoint, Fetched, Interrupted, RecordBatch
from tidegate.topology.store import RocksBacking, RocksStore

DAY_MS = 86_400_000


@pytest.fixture
def store(tmp_path):
    opened = RocksStore(tmp_path / "db", "origin")
    yield opened
    opened.close()


def test_scans_agree_with_a_dictionary_among_many_deletes(store):
    rng, model = random.Random(1), {}
    store.write({0: [(b"z", b"below")], 2: [(b"", b"above")]}, {})
    for _ in range(40):
        first, value = rng.randrange(2000), rng.choice([None, None, b"v"])
        changes = [(b"%04d" % n, value) for n in range(first, first + rng.randrange(600))]
        store.write({1: changes}, {})
        model = {key: each for key, each in {**model, **dict(changes)}.items() if each}
        for _ in range(10):
            low, high = (b"%04d" % rng.randrange(2700) for _ in range(2))
            limit, reverse = rng.choice([1, 5, 5000]), rng.random() < 0.5
            rows = sorted((row for row in model.items() if low <= row[0] < high), reverse=reverse)
            assert store.backing(1).scan(low, high, limit, reverse) == rows[:limit]
            assert store.backing(1).get(high) == model.get(high)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_does_not_pass_the_deletes_beyond_its_range(store, monkeypatch, reverse):
    keys = [b"%c%05d" % (side, n) for side in b"az" for n in range(5000)]
    store.write({0: [(key, b"v") for key in keys]}, {})
    store.write({0: [*((key, None) for key in keys), (b"m1", b"v")]}, {})
    walk = RocksBacking._walk

    def always_bounded(backing, low, high, limit, reverse, _):
        return walk(backing, low, high, limit, reverse, backing._bounded_skips)

    monkeypatch.setattr(RocksBacking, "_walk", always_bounded)
    assert store.backing(0).scan(b"m", b"n", 10, reverse) == [(b"m1", b"v")]


@pytest.mark.parametrize(
    ("checkpoint", "start", "end", "kept"),
    [
        (Checkpoint(10, 9 * DAY_MS), 0, 50, True),
        (Checkpoint(10, 0), 0, 11, True),  # old, but nothing was written since
        (Checkpoint(10, 8 * DAY_MS), 0, 50, False),  # a delete may have been compacted away
        (Checkpoint(60, 9 * DAY_MS), 0, 50, False),
        (Checkpoint(10, 9 * DAY_MS), 20, 50, False),
    ],
)
def test_a_store_is_kept_only_if_it_can_catch_up(store, checkpoint, start, end, kept):
    store.write({0: [(b"k", b"v")], 1: [(b"k", b"other")]}, {0: checkpoint})
    restore = Restore(store, 0, start, end, now_ms=9 * DAY_MS, kept_ms=DAY_MS)
    assert restore.position == (checkpoint.offset if kept else start)
    assert (store.backing(0).get(b"k") == b"v") == kept
    assert store.backing(1).get(b"k") == b"other"


def test_a_restore_that_is_cut_short_does_not_make_the_store_look_fresh(store):
    store.write({}, {0: Checkpoint(10, 0)})
    restore = Restore(store, 0, 0, 50, 1000, DAY_MS)
    restore.take(RecordBatch([Fetched(10, b"k", dump(1), 0)], 11), 1000)
    with pytest.raises(Interrupted, match="outlasted"):
        restore.take(RecordBatch([], 50), DAY_MS + 1)
    assert store.checkpoint(0) == Checkpoint(11, 0)


def test_a_deleted_rows_bytes_leave_the_files_although_little_is_written(tmp_path, monkeypatch):
    def is_on_disk():
        opened.write({0: [(b"M", b"a turn")]}, {})
        with suppress(FileNotFoundError):  # a compaction has just removed it
            return any(marker in each.read_bytes() for each in tmp_path.glob("*.sst"))

    monkeypatch.setattr("tidegate.topology.store.FLUSH_SECONDS", 0.5)
    monkeypatch.setattr("tidegate.topology.store.COMPACT_SECONDS", 1)
    marker = random.Random(1).randbytes(100_000)  # which does not compress
    with closing(RocksStore(tmp_path, "origin")) as opened:
        opened.write({0: [(b"x%d" % n, b"%d" % n) for n in range(1000)] + [(b"xy", marker)]}, {})
        opened.db.compact_range(None, None)  # as an old row, it lies at the lowest level
        assert is_on_disk()
        opened.write({0: [(b"xy", None)]}, {})
        wait_until(lambda: is_on_disk() is False, 30, "a compaction")


def test_a_store_that_is_opened_again_keeps_its_filters_and_its_cache(tmp_path):
    def tuning():
        with closing(RocksStore(tmp_path, "origin")) as opened:
            opened.write({0: [(b"%d" % n, b"row") for n in range(1000)]}, {})
            opened.db.compact_range(None, None)
            files = opened.db.property_value("rocksdb.aggregated-table-properties")
            filtered = int(re.search(r"entries for filter=(\d+)", files)[1])
            return filtered, opened.db.property_int_value("rocksdb.block-cache-capacity")

    assert tuning() == tuning() == (1001, 32 * MIB)

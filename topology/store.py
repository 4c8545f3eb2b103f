"""Keeps the rows of all of a node's partitions in one RocksDB, each partition under a key prefix.

RocksDB's write-ahead log is off, because the changelog does that job. A crash loses whole batches
together with their checkpoints, and the next restore fetches them again.

A deleted row's bytes stay in a file until a compaction meets its delete. So that an erased tenant
leaves the disk too, deletes are flushed within an hour, and pushed through all levels within a day.
"""

import logging
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from operator import itemgetter
from pathlib import Path
from struct import Struct

from rocksdict import (
    BlockBasedIndexType,
    BlockBasedOptions,
    Cache,
    DBCompressionType,
    Options,
    Rdict,
    ReadOptions,
    WriteBatch,
    WriteOptions,
)

from tidegate.processors.tables import Change
from tidegate.schemas.errors import ConfigError
from tidegate.schemas.limits import MIB
from tidegate.topology.ports import Checkpoint, StoreDamaged

FLUSH_SECONDS, COMPACT_SECONDS = 3600, 24 * 3600
_ORIGIN = b"origin"
_CHECKPOINT = Struct(">qq")
_KEY = itemgetter(0)
_SENTINEL = b""  # the value of a temporary key that ends a scan; no real row is empty
_DISK_FAULTS = ("No space left", "quota", "File too large", "Read-only", "Permission", "Too many")

log = logging.getLogger("tidegate.node")


class RocksStore:
    def __init__(self, path: Path, origin: str) -> None:
        """`origin` identifies the changelog. A store filled from a different one is emptied."""
        self._path, self._origin = path, origin.encode()
        self._flush_at = time.monotonic() + FLUSH_SECONDS
        self._without_wal = WriteOptions()
        self._without_wal.disable_wal = True  # type: ignore[method-assign, assignment]
        try:
            self._open()
        except StoreDamaged as error:
            log.warning("rebuilding the store in %s: %s", path, error)
            self.destroy()

    def backing(self, partition: int) -> "RocksBacking":
        return RocksBacking(self, _prefix(partition))

    def checkpoint(self, partition: int) -> Checkpoint | None:
        with self.guarded():
            data = self.db.get(b"checkpoint%d" % partition)
        return None if data is None else Checkpoint(*_CHECKPOINT.unpack(data))

    def write(
        self, rows: Mapping[int, Sequence[Change]], checkpoints: Mapping[int, Checkpoint]
    ) -> None:
        if not rows and not checkpoints:
            return
        batch = WriteBatch(raw_mode=True)
        put, delete = batch.put, batch.delete
        for partition, changes in rows.items():
            prefix = _prefix(partition)
            for key, value in sorted(changes, key=_KEY):  # RocksDB inserts sorted keys faster
                if value is None:
                    delete(prefix + key)
                else:
                    put(prefix + key, value)
        for partition, checkpoint in checkpoints.items():
            put(b"checkpoint%d" % partition, _CHECKPOINT.pack(*checkpoint))
        with self.guarded():
            self.db.write(batch, self._without_wal)
            if time.monotonic() > self._flush_at:
                self._flush_at = time.monotonic() + FLUSH_SECONDS
                self.db.flush(wait=False)

    def wipe(self, partition: int) -> None:
        batch = WriteBatch(raw_mode=True)
        batch.delete_range(_prefix(partition), _prefix(partition + 1))
        batch.delete(b"checkpoint%d" % partition)
        with self.guarded():
            self.db.write(batch, self._without_wal)
            self.db.flush(wait=False)  # only then can a compaction free the space

    def destroy(self) -> None:
        with suppress(Exception):  # it may never have opened, and is about to go
            self.db.close()
        shutil.rmtree(self._path, ignore_errors=True)
        try:
            self._open()
        except StoreDamaged as error:
            raise self._unusable(error) from None

    def close(self) -> None:
        with self.guarded():
            self.db.close()

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # rocksdict raises no narrower type
            raise self.fault(error) from None

    def fault(self, error: Exception) -> Exception:
        """What to raise for an error of RocksDB's: a rebuild mends damage, but not a full disk."""
        if any(cause in str(error) for cause in _DISK_FAULTS):
            return self._unusable(error)
        return StoreDamaged(str(error))

    def _unusable(self, error: Exception) -> ConfigError:
        return ConfigError(
            f"the store in {self._path} cannot be written ({error}); free some disk space or "
            "choose another --state-dir, then start the node again. Kafka has all of its state"
        )

    def _open(self) -> None:
        with self.guarded():
            # Unless the column family is named, rocksdict opens it again with no bloom filter.
            options = _options()
            self.db = Rdict(str(self._path), options, {"default": options})
            self.db.set_write_options(self._without_wal)
            self.db.set_options({"ttl": str(COMPACT_SECONDS)})
            origin = self.db.get(_ORIGIN)
            if origin is None and next(self.db.keys(), None) is None:
                self.db[_ORIGIN] = origin = self._origin
                self.db.flush()
        if origin != self._origin:
            raise StoreDamaged(
                "it belongs to another changelog, as it does after a migration or repartition"
            )


class RocksBacking:
    def __init__(self, store: RocksStore, prefix: bytes) -> None:
        self._store, self._prefix = store, prefix
        self._bounded_skips = ReadOptions()
        self._bounded_skips.set_max_skippable_internal_keys(128)

    def get(self, key: bytes) -> bytes | None:
        try:
            return self._store.db.get(self._prefix + key) or None
        except Exception as error:
            raise self._store.fault(error) from None

    def scan(
        self, low: bytes, high: bytes, limit: int, reverse: bool = False
    ) -> list[tuple[bytes, bytes]]:
        """Up to `limit` rows with keys from `low` to before `high`.

        An iterator stops only at a live key, so it may skip many deleted keys beyond the range.
        rocksdict's iterator bounds would prevent that, but in raw mode they give wrong rows. So a
        scan that meets many deletes gives up, and runs again with a temporary key at its end.
        """
        low, high = self._prefix + low, self._prefix + high
        if low >= high or limit < 1:
            return []
        try:
            return self._walk(low, high, limit, reverse, self._bounded_skips)
        except Exception:  # a real fault shows again below
            with self._store.guarded(), self._sentinel(low if reverse else high):
                return self._walk(low, high, limit, reverse, ReadOptions())

    @contextmanager
    def _sentinel(self, key: bytes) -> Iterator[None]:
        db = self._store.db
        if planted := db.get(key) is None:
            db[key] = _SENTINEL
        yield
        if planted:
            del db[key]

    def _walk(
        self, low: bytes, high: bytes, limit: int, reverse: bool, options: ReadOptions
    ) -> list[tuple[bytes, bytes]]:
        cursor, skip = self._store.db.iter(options), len(self._prefix)
        seek, move = (cursor.seek_for_prev, cursor.prev) if reverse else (cursor.seek, cursor.next)
        seek(high if reverse else low)
        if reverse and cursor.key() == high:
            move()
        rows = []
        while (key := cursor.key()) is not None and low <= key < high:
            if (value := cursor.value()) != _SENTINEL:
                rows.append((key[skip:], value))
            if len(rows) == limit or (reverse and key == low):
                break
            move()
        cursor.status()
        return rows


def _prefix(partition: int) -> bytes:
    return partition.to_bytes(3)


def _options() -> Options:
    table = BlockBasedOptions()
    # A cache of any size fills up with blocks of deleted files, so this one is mainly for indexes.
    # The tables cache the rows in use, and the operating system caches the files.
    table.set_block_cache(Cache(32 * MIB))
    # Indexes and filters grow with the rows, so they count against the cache, in small pieces.
    table.set_cache_index_and_filter_blocks(True)
    table.set_index_type(BlockBasedIndexType.two_level_index_search())
    table.set_partition_filters(True)
    table.set_pin_top_level_index_and_filter(True)
    table.set_pin_l0_filter_and_index_blocks_in_cache(True)
    table.set_bloom_filter(10, False)  # most reads are for a new start, and find nothing
    options = Options(raw_mode=True)
    options.set_block_based_table_factory(table)
    options.set_write_buffer_size(24 * MIB)
    options.set_max_write_buffer_number(3)
    options.set_allow_concurrent_memtable_write(False)  # one thread writes
    options.set_memtable_prefix_bloom_ratio(0.05)
    options.set_memtable_whole_key_filtering(True)
    options.set_compression_type(DBCompressionType.zstd())  # lz4 gains little on ids and hashes
    options.set_compression_options(-14, 1, 0, 0)  # its fastest level
    options.add_compact_on_deletion_collector_factory(20_000, 15_000, 0)
    options.set_max_open_files(512)
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(MIB)
    return options

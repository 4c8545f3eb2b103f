"""Brings one partition's store up to the end of its changelog."""

import logging

from tidegate.processors.tables import Change
from tidegate.schemas.stored import FORMAT
from tidegate.topology.engine.transaction import refuse_if_newer
from tidegate.topology.ports import Checkpoint, Interrupted, RecordBatch, Store

_MARK = bytes([FORMAT])

log = logging.getLogger("tidegate.node")


class Restore:
    """It ends by position, because the last offset is often a marker or a compaction gap."""

    def __init__(self, store: Store, number: int, start: int, end: int, now_ms: int, kept_ms: int):
        """`start` and `end` bound the changelog, which keeps a delete for `kept_ms`."""
        self.number, self.end = number, end
        self._store, self._began_ms = store, now_ms
        checkpoint = store.checkpoint(number)
        if checkpoint and (why := _useless(checkpoint, start, end, now_ms - kept_ms // 2)):
            log.warning("rebuilding partition %d: its store %s", number, why)
            store.wipe(number)
            checkpoint = None
        self.position, self._whole_ms = checkpoint or (start, now_ms)
        # After this, the changelog may have dropped the delete of a row that the store holds.
        self._expires_ms = max(self._whole_ms, now_ms - kept_ms // 2) + kept_ms

    @property
    def done(self) -> bool:
        return self.position >= self.end

    def take(self, batch: RecordBatch, now_ms: int) -> None:
        if now_ms > self._expires_ms:
            raise Interrupted(
                f"the restore of partition {self.number} has outlasted the changelog's "
                "delete.retention.ms; if this recurs, raise that setting"
            )
        rows: list[Change] = []
        for record in batch.records:
            key, value = record.key, record.value
            if key and (value is None or value[:1] == _MARK):
                rows.append((key, value))
            else:
                refuse_if_newer(value)
                log.error(
                    "skipped offset %d of changelog partition %d: Tidegate did not write it",
                    *(record.offset, self.number),
                )
        self.position = max(self.position, batch.position)
        whole_ms = self._began_ms if self.done else self._whole_ms
        self._store.write({self.number: rows}, {self.number: Checkpoint(self.position, whole_ms)})


def _useless(checkpoint: Checkpoint, start: int, end: int, oldest_ms: int) -> str | None:
    if checkpoint.offset > end:
        return "is ahead of the changelog"
    if checkpoint.offset < start:
        return "is older than the changelog's first record"
    # One further offset is the marker of the store's own last transaction.
    if checkpoint.at_ms < oldest_ms and end > checkpoint.offset + 1:
        return "is so old that it may have missed deletes"
    return None

"""Brings one partition's store up to the end of its changelog."""

import logging

from tidegate.processors.tables import Change
from tidegate.schemas.errors import ConfigError
from tidegate.schemas.stored import FORMAT, NewerFormat
from tidegate.topology.engine.transaction import format_of
from tidegate.topology.ports import Checkpoint, Interrupted, RecordBatch, Store

log = logging.getLogger("tidegate.node")


class Restore:
    """It ends by position, because the last offset is often a marker or a compaction gap."""

    def __init__(
        self,
        store: Store,
        number: int,
        start: int,
        end: int,
        now_ms: int,
        kept_ms: int,
        version: int = FORMAT,
    ) -> None:
        """`start` and `end` bound the changelog, which keeps a delete for `kept_ms`."""
        self._mark = bytes([version])
        self.number, self.end = number, end
        self._store, self._began_ms, self._kept_ms = store, now_ms, kept_ms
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

    def has_expired(self, now_ms: int) -> bool:
        return now_ms > self._expires_ms

    def extend(self, end: int, now_ms: int) -> None:
        """Go on to `end`, which is where the committed rows ended at `now_ms`."""
        if self.done:
            self._whole_ms = self._began_ms
            self._expires_ms = self._whole_ms + self._kept_ms
        self.end, self._began_ms = end, now_ms

    def take(self, batch: RecordBatch, now_ms: int) -> None:
        if self.has_expired(now_ms):
            raise Interrupted(
                f"the restore of partition {self.number} has outlasted the changelog's "
                "delete.retention.ms; if this recurs, raise that setting"
            )
        rows: list[Change] = []
        for record in batch.records:
            key, value = record.key, record.value
            if key and (value is None or value[:1] == self._mark):
                rows.append((key, value))
            else:
                self._refuse_row(record.offset, format_of(value) if key else None)
        self.position = max(self.position, batch.position)
        whole_ms = self._began_ms if self.done else self._whole_ms
        self._store.write({self.number: rows}, {self.number: Checkpoint(self.position, whole_ms)})

    def _refuse_row(self, offset: int, version: int | None) -> None:
        """A row of another format is state, so it must not be skipped."""
        where = f"offset {offset} of changelog partition {self.number}"
        if version is None:
            log.error("skipped %s: Tidegate did not write it", where)
        elif version > FORMAT:
            raise NewerFormat(version)
        else:
            raise ConfigError(
                f"{where} has format {version}, and the app's layout says {self._mark[0]}; "
                "restore the topics `meta`, `changelog` and `commands` from one backup"
            )


def _useless(checkpoint: Checkpoint, start: int, end: int, oldest_ms: int) -> str | None:
    if checkpoint.offset > end:
        return "is ahead of the changelog"
    if checkpoint.offset < start:
        return "is older than the changelog's first record"
    # One further offset is the marker of the store's own last transaction.
    if checkpoint.at_ms < oldest_ms and end > checkpoint.offset + 1:
        return "is so old that it may have missed deletes"
    return None

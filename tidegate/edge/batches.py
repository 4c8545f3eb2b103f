"""Lets aiokafka read two things that Kafka allows and that would stall it at one offset for good.

One is a header name that is not UTF-8. The other is a transaction marker that compaction has
emptied. aiokafka has no hook for either, so `install` replaces two of its fetcher's classes.
"""

from collections.abc import Iterator
from typing import Any

from aiokafka.consumer import fetcher
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import _MemoryRecordsPy


def install() -> None:
    fetcher.MemoryRecords = _Batches
    fetcher.PartitionRecords = _PartitionRecords


class _PartitionRecords(fetcher.PartitionRecords):  # type: ignore[misc]
    def _contains_abort_marker(self, batch: "_Batch") -> bool:
        """An empty one has outlived all the records of its transaction, so it ends nothing."""
        return any(
            super(_PartitionRecords, self)._contains_abort_marker(iter([it])) for it in batch
        )


class _Batches(_MemoryRecordsPy):  # type: ignore[misc]
    def next_batch(self) -> "_Batch":
        data = self._next_slice
        return _Batch(super().next_batch(), data)


class _Batch:
    """The compiled parser's batch. From a header name that it refuses, the Python one goes on."""

    def __init__(self, compiled: Any, data: memoryview) -> None:
        self._compiled, self._data = compiled, data

    def __getattr__(self, name: str) -> Any:
        return getattr(self._compiled, name)

    def __iter__(self) -> Iterator[Any]:
        try:
            yield from self._compiled
        except UnicodeDecodeError:  # the fetcher passes over the records that come again
            batch = iter(_DefaultRecordBatchPy(self._data))
            batch._buffer = _Forgiving(batch._buffer)
            yield from batch


class _Forgiving(bytearray):
    """Its slices decode whatever they hold. The parser decodes only header names."""

    def __getitem__(self, where: Any) -> Any:
        found = super().__getitem__(where)
        return _Forgiving(found) if isinstance(where, slice) else found

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)

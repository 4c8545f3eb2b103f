from unittest.mock import Mock

from tidegate.processors.tables import Table
from tidegate.topology.memory import MemoryBacking


def test_rows_stay_cached_after_a_turn_and_absent_keys_do_not():
    backing = Mock(wraps=MemoryBacking())
    table = Table("t", int, backing, cache_rows=100)
    assert table.get("made") is table.get("unknown") is None
    table.put("made", 1)
    table.flush([])
    backing.reset_mock()

    assert (table.get("made"), table.get("unknown")) == (1, None)
    backing.get.assert_called_once_with(b"tunknown")

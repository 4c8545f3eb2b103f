from hypothesis import given
from hypothesis import strategies as st

from tidegate.schemas.stored import ENVELOPE_BYTES, envelopes
from tidegate.topology.engine.transaction import BaseRow, load_base

SIZES = st.sampled_from([0, 100, 5000, ENVELOPE_BYTES // 2, ENVELOPE_BYTES + 1])


@given(st.lists(SIZES, max_size=60))
def test_envelopes_keep_the_order_and_only_a_single_message_exceeds_their_size(sizes):
    rows = [BaseRow(b"%d" % at, bytes(size)) for at, size in enumerate(sizes)]
    packed = envelopes(rows)
    assert [row for each in packed for row in load_base(each)] == rows
    assert all(len(each) <= ENVELOPE_BYTES or len(load_base(each)) == 1 for each in packed)
    assert all(map(load_base, packed))

from hypothesis import given
from hypothesis import strategies as st

from turnout.log.ack_state import AckState


@given(st.integers(0, 20), st.sets(st.integers(0, 19)))
def test_the_last_unacked_offset_is_found_behind_any_holes(end, acked):
    acks = AckState(0)
    for offset in acked & set(range(end)):
        acks.add(offset)
    assert acks.last_unacked(end) == max(set(range(end)) - acked, default=None)

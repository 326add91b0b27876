from hypothesis import given
from hypothesis import strategies as st
from pyroaring import BitMap64

from tests.support.seeded import seeded
from turnout.log.ack_state import AckState


@given(st.integers(0, 20), st.sets(st.integers(0, 19)))
def test_the_last_unacked_offset_is_found_behind_any_holes(end, acked):
    acks = AckState(0)
    for offset in acked & set(range(end)):
        acks.add(offset)
    assert acks.last_unacked(end) == max(set(range(end)) - acked, default=None)


@seeded
@given(st.lists(st.tuples(st.sets(st.integers(0, 15), min_size=1), st.integers(0, 15))))
def test_many_acks_at_once_have_the_effect_of_one_after_another(steps):
    at_once, singly = AckState(3), AckState(3)
    for offsets, partly in steps:
        at_once.add_many(BitMap64(offsets))
        for offset in offsets:
            singly.add(offset)
        for acks in (at_once, singly):
            acks.add_part(partly, 0b10)
        assert vars(at_once) == vars(singly)
        assert set(at_once.among(BitMap64(range(17)))) == {offset for offset in range(17) if offset in singly}
        assert at_once.next_acked(at_once.floor, 16) == min(singly.above, default=16)

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.seeded import seeded
from turnout.model.errors import BadHashRanges
from turnout.topics.hash_ranges import SLOTS, HashRanges


def slots(ranges, owner):
    return sum((2 << last) - (1 << first) for first, last in ranges.ranges_of(owner))


@seeded
@given(st.lists(st.sampled_from("abcdefg"), max_size=20))
def test_as_consumers_come_and_go_shares_stay_equal_and_no_slot_moves_needlessly(toggles):
    ranges, owners = HashRanges(), []
    for toggled in toggles:
        before = {owner: slots(ranges, owner) for owner in owners}
        owners = [owner for owner in owners if owner != toggled] if toggled in owners else [*owners, toggled]
        ranges.rebalance(owners)
        after = {owner: slots(ranges, owner) for owner in owners}
        assert sum(after.values()) == ((1 << SLOTS) - 1 if owners else 0)
        for owner, held in after.items():
            assert abs(held.bit_count() - SLOTS / len(owners)) < 1
            assert held & before.get(owner, 0) in (held, before.get(owner, 0))
            assert {ranges.owner_of(slot) for run in ranges.ranges_of(owner) for slot in run} == {owner}


@seeded
@given(st.lists(st.tuples(st.integers(-1, 30), st.integers(-1, 30)), max_size=8))
def test_a_claim_that_is_backwards_or_overlaps_changes_nothing(claims):
    ranges, owners = HashRanges(), {}
    for owner, (first, last) in enumerate(claims):
        if 0 <= first <= last and not owners.keys() & range(first, last + 1):
            ranges.claim(owner, [(first, last)])
            owners |= dict.fromkeys(range(first, last + 1), owner)
        else:
            with pytest.raises(BadHashRanges):
                ranges.claim(owner, [(first, last)])
    assert [ranges.owner_of(slot) for slot in range(32)] == [owners.get(slot) for slot in range(32)]

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.seeded import seeded
from turnout.errors import BadHashRanges
from turnout.protocol.entries import SLOTS
from turnout.topics.dispatch.hash_ranges import POINTS_PER_OWNER, HashRanges, HashRing


def slots(ranges, owner):
    return sum((2 << last) - (1 << first) for first, last in ranges.ranges_of(owner))


@seeded
@given(st.lists(st.sampled_from("abcdefg"), max_size=20))
def test_as_consumers_come_and_go_shares_stay_near_equal_and_no_slot_moves_needlessly(toggles):
    ranges, owners = HashRing(), []
    for toggled in toggles:
        before = {owner: slots(ranges, owner) for owner in owners}
        if toggled in owners:
            owners.remove(toggled)
            ranges.remove(toggled)
        else:
            owners.append(toggled)
            ranges.add(toggled, name="same" if toggled < "d" else toggled)
        after = {owner: slots(ranges, owner) for owner in owners}
        assert sum(after.values()) == ((1 << SLOTS) - 1 if owners else 0)
        for owner, held in after.items():
            assert 0.65 < held.bit_count() / (SLOTS / len(owners)) < 1.35
            assert held & before.get(owner, 0) in (held, before.get(owner, 0))
            assert {ranges.owner_of(slot) for run in ranges.ranges_of(owner) for slot in run} == {owner}


def test_the_ranges_grow_no_faster_than_the_consumers_and_one_that_returns_gets_its_keys_back():
    ring = HashRing()
    for owner in range(200):
        ring.add(owner, f"consumer-{owner}")
    for owner in range(100):
        ring.remove(owner)
    assert sum(len(ring.ranges_of(owner)) for owner in range(100, 200)) <= 100 * POINTS_PER_OWNER + 1
    before = ring.ranges_of(199)
    ring.remove(199)
    ring.add("again", "consumer-199")
    assert ring.ranges_of("again") == before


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

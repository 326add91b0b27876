import random

from hypothesis import given, settings
from hypothesis import strategies as st

from turnout.storage.bookkeeper.placement import parse_racks, place, racks_of
from turnout.storage.bookkeeper.quorums import write_set
from turnout.storage.ledger_storage import Quorum

RACKS = {"a1": "a", "a2": "a", "a3": "a", "b1": "b", "b2": "b", "c1": "c"}
SEEDED = settings(derandomize=True, max_examples=100, deadline=None)


@SEEDED
@given(st.integers(), st.sampled_from([Quorum(2, 2, 2), Quorum(3, 3, 2), Quorum(3, 2, 2), Quorum(4, 2, 2)]))
def test_every_copy_of_an_entry_is_in_a_rack_of_its_own(seed, quorum):
    ensemble = place([None] * quorum.ensemble, quorum, RACKS, set(), RACKS, random.Random(seed))
    assert len(set(ensemble)) == quorum.ensemble
    for entry_id in range(quorum.ensemble):
        assert len({RACKS[ensemble[slot]] for slot in write_set(entry_id, quorum)}) == quorum.write


@SEEDED
@given(st.integers())
def test_a_replacement_takes_another_rack_unless_only_quarantined_bookies_are_there(seed):
    def replacement(quarantined):
        return place(["a1", None], Quorum(2, 2, 2), RACKS, quarantined, RACKS, random.Random(seed))[1]

    assert replacement({"b1", "b2"}) == "c1"
    assert replacement({"b1", "b2", "c1", "a2"}) == "a3"


def test_too_few_bookies_place_nothing():
    assert place(["a1", None], Quorum(2, 2, 2), ["a1"], set(), RACKS, random.Random(0)) is None


def test_a_rack_is_given_for_a_bookie_or_its_host():
    listed = parse_racks(b'{"default": {"one:3181": {"rack": "/a"}}, "ssd": {"two": {"rack": "b", "hostname": "x"}}}')
    assert racks_of(["one:3181", "two:3181", "three:3181"], listed) == {
        "one:3181": "a",
        "two:3181": "b",
        "three:3181": "",
    }

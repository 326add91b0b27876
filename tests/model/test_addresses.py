from hypothesis import given
from hypothesis import strategies as st

from tests.support.seeded import seeded
from turnout.model.ledger_address import LedgerAddress, LedgerCopies, user_properties
from turnout.protocol.pb.stored_pb2 import LedgerList

ADDRESSES = st.builds(LedgerAddress, st.sampled_from(["default", "ssd", "a:1", "b=c"]), st.integers(0, 5))
COPIES = st.lists(ADDRESSES, min_size=1, max_size=4, unique=True).map(lambda all: LedgerCopies(all[0], tuple(all[1:])))


@seeded
@given(st.integers(0, 5), COPIES, COPIES)
def test_a_stamp_replaces_the_one_before_and_leaves_other_properties(ledger_id, before, after):
    properties = LedgerList.Ledger(id=ledger_id, properties=[{"key": "mine", "value": "kept"}]).properties
    before.stamp(ledger_id, properties)
    after.stamp(ledger_id, properties)
    assert LedgerCopies.read(ledger_id, properties, "first") == after
    assert user_properties(properties) == {"mine": "kept"}


def test_an_unstamped_ledger_is_on_the_first_cluster():
    assert LedgerCopies.read(7, LedgerList.Ledger(id=7).properties, "first") == LedgerCopies(LedgerAddress("first", 7))


@seeded
@given(COPIES, ADDRESSES)
def test_a_promotion_forgets_no_copy_and_never_retires_the_live_one(copies, target):
    if target != copies.live:
        promoted = copies.promote(target)
        assert promoted.live == target
        assert sorted(promoted.all) == sorted({*copies.all, target})

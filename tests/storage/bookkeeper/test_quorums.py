"""The bitmaps of stripes and acks say what a count for each entry would."""

import random

import pytest

from turnout.storage.bookkeeper.quorums import AckSet, stripe, write_set
from turnout.storage.ledger_storage import Quorum

QUORUMS = pytest.mark.parametrize(
    "quorum", [Quorum(1, 1, 1), Quorum(2, 2, 1), Quorum(3, 2, 2), Quorum(3, 3, 2), Quorum(7, 4, 3)], ids=str
)


@QUORUMS
def test_a_stripe_has_the_entries_whose_write_sets_name_its_slot(quorum):
    for slot in range(quorum.ensemble):
        for first, count in [(0, 0), (0, 1), (1, 2), (5, 7), (2**40, 300)]:
            taken = [at for at in range(count) if slot in write_set(first + at, quorum)]
            assert stripe(slot, first, count, quorum) == sum(1 << at for at in taken)


@QUORUMS
@pytest.mark.parametrize("seed", range(5))
def test_an_entry_is_confirmable_when_it_and_all_before_it_have_enough_acks(quorum, seed):
    rng, confirmed = random.Random(seed), 99
    acks, holders = AckSet(quorum.ensemble, quorum.ack, confirmed), [set() for _ in range(quorum.ensemble)]
    for _ in range(1000):
        slot, first, bitmap = rng.randrange(quorum.ensemble), confirmed + rng.randint(-9, 9), rng.getrandbits(12)
        acks.note(slot, first, bitmap)
        holders[slot] |= {first + at for at in range(12) if bitmap >> at & 1}
        if rng.random() < 0.05:
            acks.forget(slot)
            holders[slot].clear()
        last = confirmed
        while sum(last + 1 in held for held in holders) >= quorum.ack:
            last += 1
        assert acks.last_confirmable() == last
        acks.confirm(confirmed := rng.randint(confirmed, last))
    assert confirmed > 200

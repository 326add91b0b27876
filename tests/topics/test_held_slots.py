import random
import tracemalloc
from array import array

import pytest
from pyroaring import BitMap64

from turnout.topics.dispatch.held_slots import HeldSlots


@pytest.mark.parametrize("seed", range(3))
def test_the_slot_of_every_held_entry_is_found_however_long_it_has_been_held(seed):
    rng, known, held, slots = random.Random(seed), HeldSlots(), BitMap64(), array("H")
    is_wanted = bytearray(rng.choices([0, 1], k=65536))
    for _ in range(400):
        start, count = len(slots), rng.choice([1, 5, 1000])
        slots.extend(rng.choices(range(1, 65536), k=count))
        held.add_range(start, len(slots))
        if count == 1:
            known.add(start, slots[start], held)
        else:
            known.add_range(start, memoryview(slots[start:]), held)
        kept = rng.choice([0, 0.005, 0.5])
        held -= BitMap64(offset for offset in range(max(0, start - 20), len(slots)) if rng.random() >= kept)
    assert known.find(is_wanted, held) == {offset: slots[offset] for offset in held if is_wanted[slots[offset]]}


def test_an_entry_whose_row_has_no_slot_keeps_the_slot_that_it_was_added_with():
    known, held, everything = HeldSlots(), BitMap64([1]), bytearray([1]) * 65536
    known.add(1, 77, held)
    for _ in range(400):  # Enough for the ranges to be pruned.
        known.add_range(0, memoryview(array("H", [5, 0, 5])), held)
        assert known.find(everything, held) == {1: 77}


def test_a_few_old_entries_do_not_keep_their_ranges_in_memory():
    known, held, slots = HeldSlots(), BitMap64(), memoryview(array("H", range(2000)))
    tracemalloc.start()
    for start in range(0, 2_000_000, 2000):
        held.add(start)
        known.add_range(start, slots, held)
    used_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert used_bytes < 400_000

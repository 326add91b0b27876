from turnout.kernels.entry_range import EntryRange
from turnout.log.cache import CacheBudget, CachedRange, EntryCache


def test_small_slices_of_one_buffer_cost_only_their_own_bytes():
    budget = CacheBudget(2**20)
    other, cache = EntryCache(budget), EntryCache(budget)
    other.add(CachedRange(0, 1, 0, EntryRange.of([b"kept"])))
    entries = EntryRange.of(b"%0128d" % number for number in range(2000))
    for offset in range(0, 2000, 2):
        cache.add(CachedRange(offset, 2, offset, entries[offset : offset + 2]))
    assert other.find(0).entries == [b"kept"]
    assert [(run := cache.find(offset)).entries[offset - run.start] for offset in range(2000)] == list(entries)

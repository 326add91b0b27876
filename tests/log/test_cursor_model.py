"""A cursor's acks beside a plain set, and through both stored forms."""

from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from tests.support.seeded import seeded
from turnout.kernels.entry_range import EntryRange
from turnout.log import cursor_format
from turnout.log.ack_state import AckState
from turnout.log.cache import CacheBudget, CachedRange, EntryCache
from turnout.log.offset_index import Ledger, LedgerIndex
from turnout.log.retention import droppable
from turnout.model.ledger_address import LedgerAddress, LedgerCopies
from turnout.model.policy_table import Retention
from turnout.protocol.pb.stored_pb2 import CursorRecord, CursorSnapshot

END = 150
OFFSETS = st.integers(0, END - 1)
STEPS = st.lists(
    st.tuples(st.just("add"), OFFSETS)
    | st.tuples(OFFSETS, st.integers(0, 70)).map(lambda run: ("add_range", run[0], min(END, sum(run))))
    | st.tuples(st.just("add_part"), st.integers(0, 9) | OFFSETS, st.integers(0, 7) | st.integers(0, 2**70)),
    max_size=30,
)
CUTS = st.lists(st.integers(0, END), max_size=6).map(sorted)


def index_of(cuts):
    """Ledgers with gaps between their ids, of which the last may be empty."""
    index = LedgerIndex()
    for number, (start, stop) in enumerate(zip([0, *cuts], [*cuts, END], strict=True)):
        index.append(
            Ledger(3 * number + 5, LedgerCopies(LedgerAddress("a", number)), stop - start, 2**19 * (stop - start), 1)
        )
    return index


def replay(steps):
    acks, acked, partial = AckState(0), set(), {}
    for name, offset, *more in steps:
        getattr(acks, name)(offset, *more)
        if name != "add_part":
            acked.update(range(offset, more[0] if more else offset + 1))
        elif left := partial.get(offset, -1) & more[0]:
            partial[offset] = left
        else:
            acked.add(offset)
    return acks, acked, {offset: left for offset, left in partial.items() if offset not in acked}


def by_position(acks, index):
    acked = {index.position(offset) for offset in range(index.start, index.end) if offset in acks}
    return acked, {index.position(offset): left for offset, left in acks.partial.items() if offset >= index.start}


@seeded
@given(STEPS)
def test_acks_behave_as_a_set(steps):
    acks, acked, partial = replay(steps)
    unacked = [offset for offset in range(END + 1) if offset not in acked]
    assert [offset for offset in range(END + 1) if offset not in acks] == unacked
    assert (acks.floor, acks.backlog(END), acks.partial) == (unacked[0], len(unacked) - 1, partial)
    assert [acks.next_unacked(at) for at in range(END)] == [next(o for o in unacked if o >= at) for at in range(END)]
    assert [offset for run in acks.ranges() for offset in range(*run)] == sorted(o for o in acked if o > acks.floor)


@seeded
@given(STEPS, CUTS, st.sampled_from([0, 1000]), st.integers(0, 6))
def test_a_snapshot_reads_back_after_ledgers_were_trimmed_and_added(steps, cuts, max_ranges, trimmed):
    acks, index = replay(steps)[0], index_of(cuts)
    with mock.patch.object(cursor_format, "MAX_RANGES", max_ranges):
        data = cursor_format.encode(acks, {"n": 7}, index).SerializeToString()
    index.drop_first(min(trimmed, len(index.ledgers) - 1))
    reloaded = LedgerIndex()  # It numbers its offsets from 0 again.
    for ledger in [*index.ledgers, Ledger(99, LedgerCopies(LedgerAddress("a", 99)), 4)]:
        reloaded.append(Ledger(ledger.id, ledger.copies, ledger.entries))
    read, numbers = cursor_format.decode(CursorSnapshot.FromString(data), reloaded)
    assert by_position(read, reloaded) == by_position(acks, index)
    assert numbers == {"n": 7}


@seeded
@given(st.lists(STEPS, min_size=1, max_size=5), CUTS, st.sampled_from([0, 1000]), st.sampled_from([7, 2**20]))
def test_a_snapshot_in_pieces_and_its_changes_read_back_and_one_entry_alone_never_acks_more(
    saves, cuts, max_ranges, entry_bytes
):
    acks, index, entries = AckState(0), index_of(cuts), []
    for number, steps in enumerate(saves):
        for name, *arguments in steps:
            getattr(acks, name)(*arguments)
        changes = acks.take_changes()
        with mock.patch.object(cursor_format, "MAX_RANGES", max_ranges):
            if entries:
                entries.append(cursor_format.encode(changes, {"n": number}, index).SerializeToString())
            else:
                entries = cursor_format.to_entries(cursor_format.encode(acks, {"n": number}, index), entry_bytes)
        read, numbers = cursor_format.decode(cursor_format.from_entries(entries, "a ledger"), index)
        assert (by_position(read, index), numbers) == (by_position(acks, index), {"n": number})
        alone, numbers = cursor_format.decode(CursorSnapshot.FromString(entries[-1]), index)
        assert (alone.floor, numbers) == (acks.floor, {"n": number})
        assert by_position(alone, index)[0] <= by_position(acks, index)[0]
        assert all(left & acks.partial.get(at, 0) == acks.partial.get(at, 0) for at, left in alone.partial.items())


def test_a_few_holes_under_very_many_acks_take_little_room():
    index, acks = LedgerIndex(), AckState(0)
    index.append(Ledger(5, LedgerCopies(LedgerAddress("a", 5)), 35_000_000))
    for hole in range(0, 35_000_000 - 31_000, 31_000):
        acks.add_range(hole + 1, hole + 31_000)
    (entry,) = cursor_format.to_entries(cursor_format.encode(acks, {}, index), 2**20)
    assert len(entry) < 30_000
    assert cursor_format.decode(CursorSnapshot.FromString(entry), index)[0].above == acks.above


@seeded
@given(STEPS, CUTS, st.sampled_from([1, 1000]))
def test_a_record_holds_every_ack_or_only_the_mark_and_never_more(steps, cuts, max_ranges):
    acks, index, record = replay(steps)[0], index_of(cuts), CursorRecord(ledger=-1)
    with mock.patch.object(cursor_format, "MAX_RANGES", max_ranges):
        cursor_format.write_into(record, snapshot := cursor_format.encode(acks, {}, index))
        expected = acks if cursor_format.fits_a_record(snapshot) else AckState(acks.floor)
    assert by_position(cursor_format.decode(record, index)[0], index) == by_position(expected, index)


@seeded
@given(CUTS, st.integers(-1, 30), st.integers(-2, END + 2))
def test_any_position_leads_to_the_first_entry_at_or_after_it(cuts, ledger, entry):
    index = index_of(cuts)
    positions = [index.position(offset) for offset in range(END)]
    assert positions == sorted(set(positions))
    assert index.offset_from(ledger, entry) == sum(position < (ledger, entry) for position in positions)
    assert index.offset(ledger, entry) == (positions.index((ledger, entry)) if (ledger, entry) in positions else None)


@seeded
@given(CUTS, st.integers(0, END), st.integers(-1, 80))
def test_trimming_keeps_the_backlog_the_last_ledger_and_no_more_than_retention_asks(cuts, needed_from, megabytes):
    ledgers = index_of(cuts).ledgers
    kept = ledgers[droppable(ledgers, needed_from, Retention(-1, megabytes), now_ms=10**9) :]

    def is_enough(rest):
        retains = megabytes >= 0 and sum(ledger.size_bytes for ledger in rest) >= megabytes << 20
        return bool(rest) and rest[0].base <= needed_from and retains

    assert kept == ledgers or is_enough(kept)
    assert not is_enough(kept[1:])


@seeded
@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 60), st.integers(1, 8)), max_size=40), st.integers(0, 5000))
def test_the_cache_stays_within_its_bound_and_never_gives_a_wrong_entry(reads, capacity):
    budget = CacheBudget(capacity)
    caches = [EntryCache(budget), EntryCache(budget)]
    for topic, start, count in reads:
        entries = [b"%d:%d" % (topic, offset) for offset in range(start, start + count)]
        caches[topic].add(CachedRange(start, 1, start, EntryRange.of(entries)))
        assert budget.used_bytes == sum(run.cost_bytes for run in budget.runs) <= capacity
    for topic, cache in enumerate(caches):
        for offset in range(70):
            if run := cache.find(offset):
                assert run.entries[offset - run.start] == b"%d:%d" % (topic, offset)
        cache.drop_below(70)
    assert budget.used_bytes == 0

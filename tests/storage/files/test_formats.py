"""The block and batch codecs, with no disk."""

from hypothesis import given, settings
from hypothesis import strategies as st

from turnout.storage.files import journal_format, ledger_format
from turnout.storage.files.journal_format import JournalRecord
from turnout.storage.files.ledger_format import FileExtent

TOKEN, SALT = bytes.fromhex("9a3c51e70b6d84f2"), bytes.fromhex("47d1b8296ec305fa")

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
appends = st.lists(st.lists(st.binary(max_size=40), min_size=1, max_size=4), min_size=1, max_size=5)


def encoded(groups):
    return [ledger_format.encode(TOKEN, sum(map(len, groups[:n])), group) for n, group in enumerate(groups)]


def decoded(data):
    found = ((block.first, ledger_format.decode(data, block)) for block in ledger_format.find_all(data, TOKEN))
    return {first: entries for first, entries in found if entries is not None}


def by_first_entry(groups):
    return {sum(map(len, groups[:n])): group for n, group in enumerate(groups)}


def flipped(data, at, bit=0):
    return data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :]


def test_the_stored_bytes_are_those_of_format_1():
    block = ledger_format.encode(TOKEN, 7, [b"ab", b"c"])
    assert block.hex() == "9a3c51e70b6d84f20700000000000000020000000b0000008e9ff2bf33b3f2a80200000001000000616263"
    table = bytes.fromhex("47d1b8296ec305fa8056d0f4400000000000000001000000050000000000000020000000000000002b000000")
    assert journal_format.encode(SALT, 64, [JournalRecord(5, 32, block)]) == [table, block, table]


@quick
@given(appends)
def test_blocks_come_back_as_they_were(groups):
    assert decoded(b"".join(encoded(groups))) == by_first_entry(groups)
    assert all(map(ledger_format.is_sound, encoded(groups)))


@quick
@given(appends, st.data())
def test_a_flipped_bit_costs_exactly_its_own_block(groups, data):
    parts, hit = encoded(groups), data.draw(st.integers(0, len(groups) - 1))
    parts[hit] = flipped(parts[hit], data.draw(st.integers(0, len(parts[hit]) - 1)), data.draw(st.integers(0, 7)))
    expected = by_first_entry(groups)
    del expected[list(expected)[hit]]
    assert decoded(b"".join(parts)) == expected
    assert not ledger_format.is_sound(parts[hit])


@quick
@given(appends, st.data())
def test_a_cut_keeps_exactly_the_whole_blocks(groups, data):
    parts = encoded(groups)
    cut = data.draw(st.integers(0, sum(map(len, parts))))
    whole = sum(sum(map(len, parts[: n + 1])) <= cut for n in range(len(parts)))
    assert decoded(b"".join(parts)[:cut]) == by_first_entry(groups[:whole])


@quick
@given(st.lists(st.binary(max_size=60) | st.sampled_from([TOKEN, SALT]), max_size=8))
def test_noise_is_never_taken_for_data(parts):
    noise = b"".join(parts)
    assert decoded(noise) == {}
    assert not ledger_format.is_sound(noise)
    assert journal_format.decode(noise, SALT, is_last=True).records == []


@quick
@given(st.lists(st.tuples(st.integers(1, 5), st.integers(0, 200_000)), min_size=1, max_size=20), st.data())
def test_the_span_to_read_holds_the_first_entry_and_ends_between_blocks(sizes, data):
    extent, places = FileExtent(), []
    for count, size in sizes:
        start, end = extent.file_bytes, extent.file_bytes + 32 + 4 * count + size
        extent.add(extent.entries, count, start, end)
        places += [(start, end)] * count
    first = data.draw(st.integers(0, extent.entries - 1))
    start, end = extent.span(first, data.draw(st.integers(first, 2**40)), data.draw(st.integers(0, 2**21)))
    assert start <= places[first][0] < places[first][1] <= end
    assert {start, end} <= {edge for place in places for edge in place}
    assert extent.size_bytes == sum(size for _, size in sizes)


def three_batches():
    """Returns a segment, each batch's blocks, and where each batch ends."""
    data, records, ends = b"", [], []
    for n in range(3):
        records.append(
            [JournalRecord(ledger, 50 * n, ledger_format.encode(TOKEN, n, [b"entry %d" % n])) for ledger in (1, 2)]
        )
        data += b"".join(journal_format.encode(SALT, len(data), records[-1]))
        ends.append(len(data))
    return data, records, ends


def test_a_tail_torn_at_any_byte_keeps_every_earlier_batch_and_is_no_damage():
    data, (one, two, three), ends = three_batches()
    for cut in range(ends[1], len(data)):
        for torn in (data[:cut], data[:cut].ljust(len(data), b"\0"), data[: ends[1]].ljust(cut, b"\0") + data[cut:]):
            segment = journal_format.decode(torn, SALT, is_last=True)
            assert segment.records in (one + two, one + two + three)
            assert segment.lost_before is None


def test_damage_at_any_byte_before_the_last_batch_never_hides_a_block():
    data, records, ends = three_batches()
    everything = [block for in_batch in records for block in in_batch]
    for at in range(ends[1]):
        segment = journal_format.decode(flipped(data, at), SALT, is_last=True)
        assert (segment.torn, segment.lost_before) == (False, None)
        assert [found[:2] for found in segment.records] == [block[:2] for block in everything]
        for found, block in zip(segment.records, everything, strict=True):
            assert found == block or not ledger_format.is_sound(found.block)


def test_a_batch_that_is_wiped_out_is_known_to_be_lost():
    data, (one, _, three), ends = three_batches()
    segment = journal_format.decode(data[: ends[0]].ljust(ends[1], b"\0") + data[ends[1] :], SALT, is_last=True)
    assert (segment.records, segment.lost_before) == (one + three, len(one))


def test_only_the_last_segment_may_be_torn():
    data, (one, two, three), ends = three_batches()
    for cut in range(ends[1] + 1, len(data)):
        segment = journal_format.decode(data[:cut], SALT, is_last=False)
        assert not segment.torn
        assert segment.lost_before == len(one + two) or len(segment.records) == len(one + two + three)

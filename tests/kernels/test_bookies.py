"""The compiled kernels for bookies return what their Python twins return."""

import random
import struct

import pytest

from tests.kernels.samples import Samples
from turnout.kernels import compiled, twins
from turnout.kernels.entry_range import EntryRange
from turnout.kernels.rows import ROW
from turnout.kernels.twins.bookies import MAX_RUN_ENTRIES

KEY = bytes(range(20))
ADD_PREFIX_BYTES = 28
IDS = [-(2**63), -1, 0, 1, 2**32, 2**63 - 1]


@pytest.fixture(params=[0, 0.02, 0.1, 0.3])
def samples(request):
    return [Samples(random.Random(seed), request.param) for seed in range(150)]


def agreed(kernel, *arguments):
    result = getattr(compiled, kernel)(*arguments)
    assert result == getattr(twins, kernel)(*arguments), arguments
    return result


def payloads(rng):
    """A slice, so that the buffer holds other bytes too."""
    sizes = rng.choices([0, 1, 7, 100, 767, 768, 2500], k=rng.randrange(1, 20))
    return EntryRange.of(map(rng.randbytes, sizes))[1:]


def adds(entries, ledger_id=5, first=0, confirmed=-1, ledger_bytes=0, flags=0):
    how = (ledger_id, first, confirmed, ledger_bytes, KEY, flags)
    return EntryRange(*agreed("build_adds", entries.data, entries.rows, *how))


def batch_of(frames):
    return [struct.pack(">I", len(frame) - ADD_PREFIX_BYTES) + frame[ADD_PREFIX_BYTES:] for frame in frames]


def reply(ledger_id, entry_id, status=0):
    return struct.pack(">IBBHIqq", 24, 2, 1, 0, status, ledger_id, entry_id)


def test_building_adds(samples):
    for it in samples:
        entries, rng = payloads(it.rng), it.rng
        first, ledger_bytes = rng.choice([0, 2**32 - 3, 2**62]), rng.choice([0, 2**32 - 3, 2**62])
        frames = adds(entries, rng.choice(IDS), first, rng.choice(IDS), ledger_bytes, rng.choice([0, 6, 65535]))
        assert [frame[64:] for frame in frames] == entries
        assert b"".join(frames) == frames.data


def test_selecting_entries(samples):
    for it in samples:
        entries, bitmap = payloads(it.rng), it.rng.randbytes(it.rng.randrange(5))
        chosen = [entry for at, entry in enumerate(entries) if int.from_bytes(bitmap, "little") >> at & 1]
        assert EntryRange(*agreed("select_entries", entries.data, entries.rows, bitmap)) == chosen


def test_scanning_replies_to_adds(samples):
    for it in samples:
        rng, replies = it.rng, []
        last_ids = {ledger_id: rng.choice(IDS) for ledger_id in rng.sample(IDS, rng.randint(1, 3))}
        for ledger_id in rng.choices(list(last_ids), k=rng.randrange(60)):
            step = rng.choice([-1, 0, 2, 9, MAX_RUN_ENTRIES - 2, MAX_RUN_ENTRIES, 2**63]) if it.is_odd() else 1
            last_ids[ledger_id] = (last_ids[ledger_id] + step + 2**63) % 2**64 - 2**63
            replies.append(reply(ledger_id, last_ids[ledger_id]))
        if replies:
            at = rng.randrange(len(replies))
            replies[at] = it.damaged(replies[at])
        runs, used_bytes = agreed("scan_add_replies", b"".join(replies))
        assert sum(bitmap.bit_count() for _, _, bitmap in runs) * len(reply(0, 0)) == used_bytes


def test_a_run_has_gaps_and_ends_at_a_repeat_at_its_greatest_length_or_at_a_refusal():
    far = 10 + MAX_RUN_ENTRIES
    stored = b"".join(reply(*ids) for ids in [(1, 7), (2, 0), (1, 8), (1, 10), (1, 10), (1, far - 1), (1, far)])
    runs, used_bytes = agreed("scan_add_replies", stored + reply(2, 1, status=106) + reply(2, 2))
    assert runs == [(1, 7, 0b1011), (2, 0, 1), (1, 10, 1 | 1 << MAX_RUN_ENTRIES - 1), (1, far, 1)]
    assert used_bytes == len(stored)


def test_scanning_batches(samples):
    for it in samples:
        entries, rng = payloads(it.rng), it.rng
        ledger_id, first = rng.choice([0, 2**62]), rng.choice([0, 2**32 - 3, 2**62])
        data = b"".join(map(it.damaged, batch_of(adds(entries, ledger_id, first))))
        asked = (ledger_id + it.is_odd(), first + it.is_odd(), rng.choice([-1, 0, 3, 99, 99, 99]))
        found = EntryRange(data, agreed("scan_batch", data, *asked))
        assert found == entries[: len(found)]


def test_a_batch_ends_before_an_entry_with_any_bit_changed_or_any_byte_missing():
    first, second = batch_of(adds(EntryRange.of([b"first", b"second"])))
    number = int.from_bytes(second)
    flipped = [(number ^ 1 << bit).to_bytes(len(second)) for bit in range(8 * len(second))]
    assert EntryRange(first + second, agreed("scan_batch", first + second, 5, 0, 9)) == [b"first", b"second"]
    for damaged in [*flipped, *(second[:size] for size in range(len(second))), first]:
        assert EntryRange(first + damaged, agreed("scan_batch", first + damaged, 5, 0, 9)) == [b"first"]


def test_entry_ids_in_a_batch_do_not_wrap_around():
    data = b"".join(batch_of(adds(EntryRange.of([b"x"]), first=first))[0] for first in (2**63 - 1, -(2**63)))
    assert len(agreed("scan_batch", data, 5, 2**63 - 1, 9)) == ROW.size


OUTSIDE = ROW.pack(2**32 - 1, 2, 1, 0, 0)
OVER_4_GIB = (bytes(2**20), ROW.pack(0, 2**20, 1, 0, 0) * 4097)


@pytest.mark.parametrize(
    ("kernel", "arguments"),
    [
        ("build_adds", (b"abc", OUTSIDE, 0, 0, 0, 0, KEY, 0)),
        ("build_adds", (b"abc", ROW.pack(0, 2, 1, 0, 0), 0, 0, 0, 0, KEY + b"x", 0)),
        ("build_adds", (*OVER_4_GIB, 0, 0, 0, 0, KEY, 0)),
        ("select_entries", (b"abc", OUTSIDE, b"\1")),
        ("select_entries", (*OVER_4_GIB, b"\xff" * 513)),
    ],
    ids=["row", "key", "size", "selected row", "selected size"],
)
def test_a_compiled_kernel_refuses_to_go_outside_what_it_was_given(kernel, arguments):
    with pytest.raises(ValueError, match=r"outside its buffer|20 bytes|4 GiB"):
        getattr(compiled, kernel)(*arguments)

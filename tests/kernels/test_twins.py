"""Each compiled kernel returns what its Python twin returns."""

import random
import struct
from array import array

import pytest

from tests.kernels.samples import Samples, content, number
from turnout.kernels import compiled, twins
from turnout.kernels.entry_range import EntryRange
from turnout.kernels.rows import NO_LIMIT, ROW, UNREAD, AckGroup, SendGroup
from turnout.protocol.entries import crc32c

ROUNDS = 150


@pytest.fixture(params=[0, 0.02, 0.1, 0.3])
def samples(request):
    return [Samples(random.Random(seed), request.param) for seed in range(ROUNDS)]


def agreed(kernel, *arguments):
    result = getattr(compiled, kernel)(*arguments)
    assert result == getattr(twins, kernel)(*arguments), arguments
    return result


def stored(it, *fields):
    entries = EntryRange.of(it.stored_entry(*fields) for _ in range(it.rng.randrange(12)))
    return EntryRange(entries.data, agreed("read_headers", entries.data, entries.rows))


def limits(it):
    return it.rng.choice([-1, 0, 1, 7, NO_LIMIT, NO_LIMIT]), it.rng.choice([0, 1, 3000, NO_LIMIT, NO_LIMIT])


def test_both_have_the_same_kernels():
    assert {name for name, value in vars(compiled).items() if type(value) is type(compiled.measure)} == {*twins.__all__}


def test_scanning_frames(samples):
    found = [each for it in samples * 4 for each in agreed("scan_frames", it.read(), it.edge(2**20))[0]]
    assert {type(each) for each in found} == {SendGroup, AckGroup, tuple}


def test_reading_headers(samples):
    rows = [row for it in samples * 4 for row in ROW.iter_unpack(stored(it).rows)]
    assert len({slot for _, _, _, slot, _ in rows}) > 100


def test_measuring_and_shifting_rows(samples):
    for it in samples:
        rows, mask = stored(it).rows, it.rng.randrange(2 * UNREAD)
        agreed(
            "measure", rows, it.rng.randrange(4), it.rng.randrange(20), mask, it.rng.choice([0, 0, mask]), *limits(it)
        )
        agreed("shift_rows", rows, it.rng.randrange(2**31))


def test_routing_keys(samples):
    for it in samples:
        entries, base = stored(it), it.rng.randrange(2**40)
        near = [slot + it.rng.randint(-1, 0) for slot in entries.slots if slot and it.rng.random() < 0.5]
        ends = sorted([*near, *it.rng.sample(range(65536), it.rng.randrange(9)), 65535])
        owners = array("I", (it.rng.randrange(4) for _ in ends))
        span = (base + it.rng.randint(0, len(entries)), base + len(entries))
        agreed("route_keys", entries.rows, base, *span, array("H", ends).tobytes(), owners.tobytes())


def test_building_receipts(samples):
    for it in samples:
        ids = array("Q", (it.edge() for _ in range(2 * it.rng.randrange(200))))
        agreed(
            "build_receipts", it.edge(), it.rng.choice([-1, 0, 2**62]), it.rng.choice([-1, 120, 2**62]), ids.tobytes()
        )


def test_building_deliveries(samples):
    for it in samples:
        entries, base, rng = stored(it), it.rng.randrange(2**40), it.rng
        offsets = range(base + rng.randint(0, len(entries)), base + len(entries))
        offsets = rng.choice([offsets, array("Q", (each for each in offsets if rng.random() < 0.6))])
        recipient = (it.edge(), rng.choice([-1, 0, 2**31 - 1]), rng.choice([None, it.edge()]))
        ids = (rng.choice([0, 2**62]), rng.choice([0, 125, 2**62]))
        agreed(
            "build_deliveries",
            entries.data,
            entries.rows,
            base,
            *ids,
            offsets,
            recipient,
            it.edge(0) % 512,
            *limits(it),
        )


def test_building_and_scanning_blocks(samples):
    for it in samples:
        token, first, blocks = it.rng.randbytes(8), (start := it.rng.choice([0, 2**40])), []
        for _ in range(it.rng.randrange(5)):
            entries = stored(it)
            blocks.append(it.damaged(agreed("build_block", token, first, entries.data, entries.rows)))
            first += len(entries) + it.is_odd()
        wanted = start + it.rng.randrange(12)
        agreed("scan_blocks", b"".join(blocks), it.damaged(token), wanted, wanted + it.rng.randint(-1, 30))


def test_a_block_whose_sizes_do_not_add_up_is_not_read_though_its_checksums_hold():
    for count, sizes in [(1, [4]), (1, [2]), (2, [2**32 - 1, 4]), (2**32 - 1, [3])]:
        body = struct.pack(f"<{len(sizes)}I", *sizes) + b"abc"
        fields = struct.pack("<8sQIII", b"12345678", 0, count, len(body), crc32c(body))
        assert agreed("scan_blocks", fields + struct.pack("<I", crc32c(fields)) + body, b"12345678", 0, 9) == b""


def test_the_checksum_at_every_size_and_alignment():
    data = random.Random(0).randbytes(3000)
    for size in range(2400):
        agreed("build_block", bytes(8), 0, data, ROW.pack(size % 9, size, 1, 0, 0))


def test_building_a_replicators_sends(samples):
    for it in samples:
        entries, base, rng = (
            stored(it, content(16, version := it.rng.choice([b"", b"v"]))),
            it.rng.randrange(999),
            it.rng,
        )
        offsets = range(base + rng.randint(0, len(entries)), base + len(entries))
        how = (it.edge(), version, content(5, rng.randbytes(rng.randrange(200))), rng.choice([300, 2**20]))
        agreed("build_replica_sends", entries.data, entries.rows, base, rng.choice([0, 2**62]), offsets, *how)


def test_scanning_origins(samples):
    for it in samples:
        origins = [(it.damaged(b"log"), it.edge(at // 3), it.edge(at % 3)) for at in range(it.rng.randrange(6))]
        entries = EntryRange.of(it.entry(content(1001, a), number(1002, b), number(1003, c)) for a, b, c in origins)
        agreed("scan_origins", entries.data, entries.rows)


OUTSIDE = ROW.pack(2**32 - 1, 2, 1, 0, 0)
INSIDE = ROW.pack(0, 2, 1, 0, 0)
DELIVERY = ((0, -1, None), 0, NO_LIMIT, NO_LIMIT)


@pytest.mark.parametrize(
    ("kernel", "arguments"),
    [
        ("read_headers", (b"abc", OUTSIDE)),
        ("scan_origins", (b"abc", ROW.pack(2, 2, 1, 0, 0))),
        ("shift_rows", (OUTSIDE, 1)),
        ("build_block", (bytes(8), 0, b"abc", OUTSIDE)),
        ("build_block", (bytes(9), 0, b"abc", INSIDE)),
        ("build_deliveries", (b"abc", OUTSIDE, 0, 0, 0, range(1), *DELIVERY)),
        ("build_deliveries", (b"abc", INSIDE, 0, 0, 0, range(2), *DELIVERY)),
        ("build_deliveries", (b"abc", INSIDE, 5, 0, 0, array("Q", [4]), *DELIVERY)),
        ("build_replica_sends", (b"abc", INSIDE, 0, 0, range(1, 2), 0, b"", b"", 99)),
        ("route_keys", (INSIDE, 0, 0, 2, b"\xff\xff", bytes(4))),
        ("route_keys", (INSIDE, 0, 0, 1, b"\xff\xff", b"")),
        ("route_keys", (INSIDE, 0, 0, 1, b"", b"")),
    ],
)
def test_a_compiled_kernel_refuses_to_go_outside_what_it_was_given(kernel, arguments):
    with pytest.raises(ValueError, match=r"outside its buffer|no such row|4 GiB|cover all slots"):
        getattr(compiled, kernel)(*arguments)

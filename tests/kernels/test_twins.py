"""Each compiled kernel returns what its Python twin returns."""

import random
import struct
from array import array

import pytest

from tests.kernels.fuzzing import check, samples
from tests.kernels.targets import TARGETS
from turnout.kernels import compiled, twins
from turnout.kernels.rows import NO_LIMIT, ROW, AckGroup, SendGroup
from turnout.protocol.entries import crc32c


def agreed(kernel, *arguments):
    result = getattr(compiled, kernel)(*arguments)
    assert result == getattr(twins, kernel)(*arguments), arguments
    return result


def test_both_have_the_same_kernels():
    assert {name for name, value in vars(compiled).items() if type(value) is type(compiled.measure)} == {*twins.__all__}


@pytest.mark.parametrize("kernel", TARGETS)
def test_a_kernel_returns_what_its_twin_returns(kernel):
    assert all(check(getattr(compiled, kernel), kernel, arguments) for arguments in samples(kernel, 600))


def test_scanning_frames():
    found = [each for arguments in samples("scan_frames", 2400) for each in agreed("scan_frames", *arguments)[0]]
    assert {type(each) for each in found} == {SendGroup, AckGroup, tuple}


def test_reading_headers():
    rows = b"".join(agreed("read_headers", *arguments) for arguments in samples("read_headers", 2400))
    assert len({slot for _, _, _, slot, _ in ROW.iter_unpack(rows)}) > 100


def test_a_block_whose_sizes_do_not_add_up_is_not_read_though_its_checksums_hold():
    for count, sizes in [(1, [4]), (1, [2]), (2, [2**32 - 1, 4]), (2**32 - 1, [3])]:
        body = struct.pack(f"<{len(sizes)}I", *sizes) + b"abc"
        fields = struct.pack("<8sQIII", b"12345678", 0, count, len(body), crc32c(body))
        assert agreed("scan_blocks", fields + struct.pack("<I", crc32c(fields)) + body, b"12345678", 0, 9) == b""


def test_the_checksum_at_every_size_and_alignment():
    data = random.Random(0).randbytes(3000)
    for size in range(2400):
        agreed("build_block", bytes(8), 0, data, ROW.pack(size % 9, size, 1, 0, 0))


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


@pytest.mark.parametrize(
    ("kernel", "arguments"),
    [
        ("build_deliveries", (b"abc", INSIDE * 3, 0, 0, 0, range(0, 3, 2), *DELIVERY)),
        ("build_deliveries", (b"abc", INSIDE * 3, 0, 0, 0, array("I", [1, 0]), *DELIVERY)),
        ("build_replica_sends", (b"abc", INSIDE * 3, 0, 0, range(0, 3, 2), 0, b"", b"", 99)),
    ],
)
def test_a_compiled_kernel_refuses_offsets_that_it_would_take_for_other_entries(kernel, arguments):
    with pytest.raises(ValueError, match="a range with no step, or an array of type Q"):
        getattr(compiled, kernel)(*arguments)

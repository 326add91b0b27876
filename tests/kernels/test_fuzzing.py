"""A short run of the fuzzer, with fixed seeds in place of libFuzzer's guidance."""

import contextlib
import gc
import random
import sys
import tracemalloc

import pytest

from tests.kernels.fuzzing import check, mutated, samples
from tests.kernels.mutator import Mutator
from tests.kernels.targets import TARGETS
from turnout.kernels import compiled, twins


def calls(kernel, count):
    """Each sample after one change, after two, and so on."""
    for seed, arguments in enumerate(samples(kernel, count)):
        mutator = Mutator(random.Random(seed))
        for _ in range(12):
            yield (arguments := mutated(kernel, arguments, mutator))


def test_every_kernel_has_a_target():
    assert set(TARGETS) == set(twins.__all__)


@pytest.mark.parametrize("kernel", TARGETS)
def test_a_kernel_agrees_with_its_twin_or_survives_what_that_does_not_specify(kernel):
    were_specified = [check(getattr(compiled, kernel), kernel, arguments) for arguments in calls(kernel, 100)]
    assert sum(were_specified) > 100


def test_the_changes_reach_rows_that_point_outside_their_buffer():
    with pytest.raises(ValueError, match="outside its buffer"):
        [compiled.scan_origins(*arguments) for arguments in calls("scan_origins", 10)]


def test_a_wrong_result_is_found():
    def without_the_last_frame(data, max_frame_bytes):
        return compiled.scan_frames(data[:-1], max_frame_bytes)

    with pytest.raises(AssertionError, match="and its twin returns"):
        [check(without_the_last_frame, "scan_frames", arguments) for arguments in calls("scan_frames", 10)]


@pytest.mark.parametrize("kernel", TARGETS)
def test_a_kernel_keeps_no_memory_and_no_reference_whether_it_returns_or_refuses(kernel):
    prepared, function = list(calls(kernel, 40)), getattr(compiled, kernel)
    # Python shares small numbers and single bytes, so their counts change for other reasons.
    given = [each for arguments in prepared for each in arguments if type(each) is bytes and len(each) > 1]

    def blocks_after(rounds):
        for arguments in prepared * rounds:
            with contextlib.suppress(ValueError, OverflowError):
                function(*arguments)
        gc.collect()  # It also empties Python's lists of free objects.
        return len(tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, __file__)]).traces)

    references = list(map(sys.getrefcount, given))
    tracemalloc.start()
    try:
        before, after = blocks_after(1), blocks_after(10)
    finally:
        tracemalloc.stop()
    assert after - before < 10  # A leak in even one of the calls would leave a block in each round.
    assert list(map(sys.getrefcount, given)) == references

from dataclasses import replace
from random import Random

import pytest

from turnout.errors import Unavailable
from turnout.runtime import simulation_seam
from turnout.runtime.retry import Retry


@pytest.fixture
def clock():
    now = [0.0]
    token = simulation_seam.CURRENT.set(
        replace(simulation_seam.CURRENT.get(), monotonic=lambda: now[0], random=Random(1))
    )
    yield now
    simulation_seam.CURRENT.reset(token)


def test_delays_double_up_to_the_longest_and_start_again_after_progress(clock):
    retry = Retry(1, 8)
    for _ in range(2):
        for nominal_s in (1, 2, 4, 8, 8):
            assert 0.75 * nominal_s <= retry.next_delay_s() <= nominal_s
        assert retry.waits == 5
        retry.reset()


def test_those_who_fail_together_come_back_apart(clock):
    assert len({Retry(1, 8).next_delay_s() for _ in range(20)}) == 20


@pytest.mark.parametrize(("from_now", "ends_at_s"), [(False, 16), (True, 10)])
def test_the_time_limit_counts_from_the_first_failure_or_from_the_start(clock, from_now, ends_at_s):
    retry = Retry(timeout_s=10, from_now=from_now)
    for clock[0] in range(6, 20):
        assert retry.has_timed_out() == (clock[0] >= ends_at_s)
    retry.reset()
    assert not retry.has_timed_out()


def test_blocking_code_gives_up_with_the_last_error(clock):
    retry = Retry(0.001, timeout_s=5)
    retry.block_after(OSError("first"), "read orders")
    clock[0] = 5
    with pytest.raises(Unavailable, match="cannot read orders, after trying for 5 s: last"):
        retry.block_after(OSError("last"), "read orders")

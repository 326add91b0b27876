import math

import pytest

from turnout.runtime.latencies import LatencyBuckets, LatencySummary


def test_a_latency_is_in_the_first_bucket_that_reaches_it_once_its_period_has_ended():
    buckets = LatencyBuckets((1, 5), period_s=60)
    for latency_s, count in ((0, 1), (1, 2), (1.5, 4), (5, 8), (6, 16)):
        buckets.add(130, latency_s, count)
    assert buckets.last_period(179) is None
    buckets.add(180, 1, 100)
    assert buckets.last_period(180) == buckets.last_period(239) == ([3, 12, 16], 2 + 6 + 40 + 96)
    assert buckets.last_period(240) == ([100, 0, 0], 100)
    assert buckets.last_period(300) is None


def test_what_came_before_a_silence_is_not_reported_as_recent():
    buckets = LatencyBuckets((1,), period_s=60)
    buckets.add(10, 1, 1)
    buckets.add(125, 2, 1)
    assert buckets.last_period(126) is None
    assert buckets.last_period(180) == ([0, 1], 2)


def test_quantiles_are_within_a_twentieth_and_are_forgotten_while_the_totals_stay():
    summary = LatencySummary()
    summary.add(50, 0.002, 900)
    summary.add(70, 0.1, 99)
    summary.add(70, 3, 1)
    found = summary.quantiles_s(70, (0, 0.5, 0.95, 0.999, 1))
    assert all(true <= each <= true * 1.05 for true, each in zip((0.002, 0.002, 0.1, 0.1, 3), found, strict=True))
    assert summary.quantiles_s(120, (0,)) == [found[2]]
    assert math.isnan(summary.quantiles_s(180, (0.5,))[0])
    assert (summary.count, summary.sum_s) == (1000, pytest.approx(14.7))

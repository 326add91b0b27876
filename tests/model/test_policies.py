from types import SimpleNamespace
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from tests.support.seeded import seeded
from turnout.config.settings import Settings
from turnout.model.policy_table import resolve, unenforced
from turnout.runtime.rates import TokenBucket

LIMITS = st.none() | st.integers(0, 9)


@seeded
@given(LIMITS, LIMITS, st.integers(0, 9))
def test_the_narrowest_level_that_sets_a_policy_decides_even_with_zero(of_topic, of_namespace, of_broker):
    levels = [{"max_producers_per_topic": limit} for limit in (of_topic, of_namespace)]
    expected = next(limit for limit in (of_topic, of_namespace, of_broker) if limit is not None)
    assert resolve(Settings(max_producers=of_broker), *levels).max_producers == expected


def test_a_namespace_as_pulsar_stores_it_is_understood():
    stored = {
        "topicDispatchRate": {"blue": {"dispatchThrottlingRateInMsg": 5}, "green": {"dispatchThrottlingRateInMsg": 7}},
        "publishMaxMessageRate": {"green": {"publishThrottlingRateInMsg": 9}},
        "backlog_quota_map": {"destination_storage": {"limit": 1024}},
        "subscription_types_enabled": [],
        "offload_threshold": -1,
        "encryption_required": True,
        "resource_group_name": "gold",
    }
    policies = resolve(Settings(cluster_name="blue", quota_s=60), stored)
    assert (policies.dispatch_rate.messages, policies.publish_rate.messages) == (5, 0)
    assert (policies.size_quota.limit_bytes, policies.age_quota.limit_s) == (1024, 60)
    assert len(policies.subscription_types) == 4
    assert unenforced(stored) == ["resource_group_name"]
    assert policies.encryption_required


def test_the_older_schema_strategy_holds_where_the_newer_is_not_set():
    older = {"schema_auto_update_compatibility_strategy": "Forward", "schema_compatibility_strategy": "UNDEFINED"}
    newer = {"schema_compatibility_strategy": "BACKWARD"}
    assert resolve(Settings(), {}, older).schema_strategy == "FORWARD"
    assert resolve(Settings(), {}, older | newer).schema_strategy == "BACKWARD"
    assert resolve(Settings(), newer, older).schema_strategy == "BACKWARD"


@seeded
@given(st.integers(1, 50), st.lists(st.tuples(st.floats(0, 2), st.integers(1, 20)), max_size=60))
def test_an_allowance_lets_through_its_rate_and_one_period_and_one_batch_at_most(rate, steps):
    clock, sent = [0.0], 0
    with mock.patch("turnout.runtime.rates.clock", SimpleNamespace(monotonic=lambda: clock[0])):
        (allowance := TokenBucket()).set(rate, -1)
        for pause_s, batch in steps:
            clock[0] += pause_s
            if wait_s := allowance.wait_s():
                clock[0] += wait_s + 1e-9
                assert not allowance.wait_s()
            assert sent < rate * (clock[0] + 1)
            allowance.spend(batch, 100)
            sent += batch

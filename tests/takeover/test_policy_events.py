"""Topic policies on their way into Pulsar's events and back, and the operator's wishes."""

import io
import random

import fastavro
import pytest

from turnout.errors import Conflict
from turnout.model.effective_clusters import REPLICATION
from turnout.model.migration_types import Scope
from turnout.model.policy_table import POLICIES
from turnout.protocol.names import NamespaceName, TopicName
from turnout.takeover import policy_events
from turnout.takeover.green import translation
from turnout.takeover.join_record import JoinRecord

ORDERS = TopicName.parse("acme/shop/orders")
SAMPLES = {
    "retention": {"retentionTimeInMinutes": 5, "retentionSizeInMB": 2**40},
    "persistence": {"bookkeeperEnsemble": 3},
    "schema_strategy": "FORWARD",
    "publish_rate": {"publishThrottlingRateInMsg": 7},
    "subscribe_rate": {"subscribeThrottlingRatePerConsumer": 8},
    "size_quota": {"limitSize": 9, "policy": "producer_exception"},
    "age_quota": {"limitTime": 10},
    "inactivity": {"deleteWhileInactive": True, "maxInactiveDurationSeconds": 11},
    "delays": {"active": False, "tickTime": 12},
    "auto_subscription": {"allowAutoSubscriptionCreation": False},
    "subscription_types": ["Shared", "Key_Shared"],
    **{
        field: {"dispatchThrottlingRateInMsg": 13}
        for field in ("dispatch_rate", "subscription_rate", "replicator_rate")
    },
}


def sample(policy, rng):
    """As the admin API would store it."""
    return policy.parse(SAMPLES.get(policy.field) or (rng.random() < 0.5 if policy.kind is bool else rng.randrange(3)))


def after(events, key, value):
    encoded = policy_events.changed_event(ORDERS, events, key, value)
    return events | {str(ORDERS): fastavro.schemaless_reader(io.BytesIO(encoded), policy_events.SCHEMA)}


@pytest.mark.parametrize("seed", range(5))
def test_any_series_of_changes_to_any_topic_policy_is_imported_as_it_was_made(seed):
    rng, events, expected = random.Random(seed), {}, {}
    rows = [policy for policy in POLICIES if policy.topic_route]
    for policy in rng.sample([*rows, None] * 3, 3 * len(rows) + 3):
        key, value = (policy.topic_key, sample(policy, rng)) if policy else (REPLICATION, ["east", "west"])
        expected[key] = None if key in expected and rng.random() < 0.5 else value
        events = after(events, key, expected[key])
        assert policy_events.by_topic(events)[ORDERS] == ({k: v for k, v in expected.items() if v is not None}, [])


def test_a_change_leaves_global_policies_alone_and_never_drops_one_that_only_pulsar_knows():
    def event(**policies):
        named = {"domain": "persistent", "tenant": "acme", "namespace": "shop", "topic": "orders"}
        return {"actionType": "UPDATE", "topicPoliciesEvent": named | {"policies": policies}}

    events = after({f"__G__{ORDERS}": event(isGlobal=True, messageTTLInSeconds=1)}, "max_producers_per_topic", 2)
    assert policy_events.by_topic(events)[ORDERS].policies == {
        "message_ttl_in_seconds": 1,
        "max_producers_per_topic": 2,
    }
    assert events[str(ORDERS)]["topicPoliciesEvent"]["policies"]["messageTTLInSeconds"] is None
    with pytest.raises(Conflict, match="it also has shadowTopics"):
        after({str(ORDERS): event(shadowTopics=["copy"])}, "max_producers_per_topic", 2)
    assert after({str(ORDERS): event(dispatcherPauseOnAckStatePersistentEnabled=False)}, "max_producers_per_topic", 2)


def test_offload_policies_are_taken_from_pulsar_without_their_credentials():
    kept = {"managedLedgerOffloadThresholdInBytes": 5, "s3ManagedLedgerOffloadBucket": "cold"}
    stored = kept | {"s3ManagedLedgerOffloadCredentialSecret": "hunter2", "fileSystemURI": None}
    named = {"domain": "persistent", "tenant": "acme", "namespace": "shop", "topic": "orders"}
    change = named | {"policies": {"offloadPolicies": stored}}
    events = {str(ORDERS): {"actionType": "UPDATE", "topicPoliciesEvent": change}}
    assert policy_events.by_topic(events)[ORDERS] == ({"offload_policies": kept}, [])
    with pytest.raises(Conflict, match="it also has offloadPolicies"):
        after(events, "max_producers_per_topic", 2)
    for_green, lacking = translation.namespace_policies({"offload_policies": stored}, "blue", "green")
    assert (for_green["offload_policies"], lacking) == (kept, [])


@pytest.mark.parametrize("seed", range(10))
def test_the_last_wish_that_covers_a_namespace_decides(seed):
    rng, record, expected = random.Random(seed), JoinRecord("", ""), {}
    names = [NamespaceName(tenant, local) for tenant in ("a", "ab") for local in ("x", "xy")]
    for _ in range(30):
        text, wish = rng.choice(["", "a", "ab", *map(str, names)]), rng.random() < 0.5
        record = record.wishing(Scope(text), wish)
        expected |= {name: wish for name in names if text in ("", name.tenant, str(name))}
        assert [record.wants(name) for name in names] == [expected.get(name, False) for name in names]
        assert not record.wants(NamespaceName("pulsar", "system"))

"""Offload policies go with their topics, and the credentials that Apache Pulsar stored in them do not."""

from tests.support.long_topics import in_store
from tests.support.messaging import publish, stored
from turnout.cluster import paths
from turnout.model import json_records
from turnout.model.offload_policies import BUCKET, KEY, THRESHOLD_BYTES, THRESHOLD_S
from turnout.protocol.names import NamespaceName
from turnout.testing import operations

SECRET = "hunter2"


def test_green_gets_the_policy_of_a_namespace_without_its_credentials(blue, green, topic, namespace):
    path = paths.namespace(NamespaceName.parse(namespace))
    of_pulsar = {KEY: {THRESHOLD_BYTES: 5, BUCKET: "cold", "s3ManagedLedgerOffloadCredentialSecret": SECRET}}
    in_store(blue, lambda store: store.update(path, lambda record: json_records.merge(record.value, of_pulsar)))
    publish(blue.client(), topic, "ab")
    for route in ("", "/offloadPolicies"):
        assert SECRET not in str(blue.admin.get(f"/namespaces/{namespace}{route}"))

    operations.migrate(blue, green, namespace, "carry")

    assert green.admin.get(f"/namespaces/{namespace}/offloadPolicies")[BUCKET] == "cold"
    assert SECRET.encode() not in in_store(green, lambda store: store.get(path)).value
    assert stored(green.client(), topic) == ["a", "b"]


def test_a_topic_takes_along_what_it_would_not_inherit_on_green(blue, green, topic, namespace):
    route = f"/{topic.replace('://', '/')}"
    green.admin.put(f"/namespaces/{namespace}")
    blue.admin.put(f"/namespaces/{namespace}/offloadThreshold", 5)
    blue.admin.put(route)
    blue.admin.post(f"{route}/offloadPolicies", {"managedLedgerOffloadDriver": "filesystem", THRESHOLD_S: 60})

    operations.migrate(blue, green, topic, "carry")

    own = green.admin.get(f"{route}/offloadPolicies")
    assert (own[THRESHOLD_BYTES], own[THRESHOLD_S]) == (5, 60)
    assert green.admin.get(f"/namespaces/{namespace}/offloadThreshold") == -1

"""Admin calls that involve another cluster."""

import pytest

from tests.support.jvm.process import free_port
from tests.support.messaging import publish, stored
from tests.support.refusals import refusal
from turnout.testing import clusters, operations, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def pair():
    with clusters(linked=True) as running:
        yield running


def new_namespace(name, *where, **policies):
    for cluster in where:
        cluster.admin.put(f"/namespaces/public/{name}", policies)
    return f"public/{name}"


def test_replication_can_be_made_to_start_only_where_topics_have_the_same_shape(pair):
    blue, green = pair
    namespace = new_namespace("compared", blue, green)

    def start():
        blue.admin.post(f"/namespaces/{namespace}/replication", ["blue", "green"], compareTopicPartitions=True)

    blue.admin.put(f"/persistent/{namespace}/t/partitions", 2)
    green.admin.put(f"/persistent/{namespace}/t/partitions", 1)
    assert refusal(start).reason.startswith("Partition count mismatch")
    green.admin.post(f"/persistent/{namespace}/t/partitions", 2)
    creation = {"allowAutoTopicCreation": True, "topicType": "partitioned", "defaultNumPartitions": 2}
    green.admin.post(f"/namespaces/{namespace}/autoTopicCreation", creation)
    assert refusal(start).reason.startswith("Effective auto-topic creation policy mismatch")
    assert blue.admin.get(f"/namespaces/{namespace}/replication") == ["blue"]
    blue.admin.post(f"/namespaces/{namespace}/autoTopicCreation", creation)
    start()
    assert blue.admin.get(f"/namespaces/{namespace}/replication") == ["blue", "green"]


def test_a_replicator_asks_for_the_listener_that_the_cluster_s_record_names(pair):
    blue, green = pair
    record = blue.admin.get("/clusters/green")
    pair.replicate(namespace := new_namespace("listening", blue, green))
    blue.admin.post("/clusters/green", record | {"listenerName": "inner"})
    try:
        publish(blue.client(), f"{namespace}/t", ["a"])
        wait_until(lambda: "inner" in str(blue.admin.get(f"/persistent/{namespace}/t/stats")["replication"]))
    finally:
        blue.admin.post("/clusters/green", record)


def test_a_migrated_topic_keeps_its_new_policies_and_its_time_of_creation(pair):
    blue, green = pair
    inherited = {"subscription_expiration_time_minutes": 600, "schema_auto_update_compatibility_strategy": "Forward"}
    namespace = new_namespace("kept", blue, **inherited)
    new_namespace("kept", green)
    rate = {"subscribeThrottlingRatePerConsumer": 50, "ratePeriodInSecond": 1}
    blue.admin.post(f"/namespaces/{namespace}/subscribeRate", rate)
    blue.admin.put(topic := f"/persistent/{namespace}/t")
    blue.admin.post(f"{topic}/deduplicationSnapshotInterval", 7)
    created_ms = blue.admin.get(f"{topic}/stats")["topicCreationTimeStamp"]
    start = {"targetAdminUrl": green.admin_url, "scope": f"persistent://{namespace}/t"}

    blue.admin.post(f"/namespaces/{namespace}/encryptionRequired", True)
    [blocker] = blue.admin.post("/migrations", start | {"dryRun": True})["blockers"]
    assert "requires encryption here only" in blocker
    blue.admin.post(f"/namespaces/{namespace}/encryptionRequired", False)

    operations.reach(blue, blue.admin.post("/migrations", start)["id"])
    wanted = {
        "subscriptionExpirationTime": 600,
        "schemaCompatibilityStrategy": "FORWARD",
        "subscribeRate": rate,
        "deduplicationSnapshotInterval": 7,
    }
    assert {route: green.admin.get(f"{topic}/{route}", applied=True) for route in wanted} == wanted
    assert green.admin.get(f"{topic}/stats")["topicCreationTimeStamp"] == created_ms > 0


def test_a_migration_may_name_tls_urls_that_are_not_in_use(pair):
    blue, green = pair
    unused = {
        "serviceUrlTls": f"https://127.0.0.1:{free_port()}",
        "brokerServiceUrlTls": f"pulsar+ssl://127.0.0.1:{free_port()}",
    }
    blue.admin.post("/clusters/blue", blue.admin.get("/clusters/blue") | unused)
    namespace = new_namespace("plain", blue, retention_policies={"retentionTimeInMinutes": -1, "retentionSizeInMB": -1})
    producer = blue.client().create_producer(f"{namespace}/t")
    urls = {"serviceUrl": green.admin_url, "brokerServiceUrl": green.service_url} | unused
    blue.admin.post("/clusters/blue/migrate", urls, migrated=False)
    blue.admin.post(f"/namespaces/{namespace}/migration", True)
    [migration] = (each for each in blue.admin.get("/migrations") if each["scope"] == namespace)
    operations.reach(blue, migration["id"])
    producer.send(b"a")
    assert stored(green.client(), f"{namespace}/t") == ["a"]

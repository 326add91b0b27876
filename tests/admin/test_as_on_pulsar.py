"""What Apache Pulsar 4.2.4 takes and answers, checked without it. `test_against_pulsar.py` compares the two."""

import json
import socket
import time
from urllib.parse import quote, quote_plus, urlsplit

import pulsar
import pytest

from tests.admin.test_bad_requests import send
from tests.support.messaging import path, publish, receive, subscribe, texts
from tests.support.refusals import refusal, status_of
from turnout.config.settings import Settings
from turnout.model.policy_table import resolve
from turnout.takeover.policy_events import translate

NAMES = ["a/b", "night run", "night+run", "50%", "a%2Fb", "é"]


@pytest.fixture
def namespace(cluster, topic):
    cluster.admin.put(f"/namespaces/public/{topic[:200]}")
    return f"public/{topic[:200]}"


@pytest.mark.parametrize("ending", ["DLQ", "RETRY"])
def test_dead_letter_and_retry_topics_are_created_without_partitions(cluster, client, namespace, ending):
    creation = {"allowAutoTopicCreation": True, "topicType": "partitioned", "defaultNumPartitions": 2}
    cluster.admin.post(f"/namespaces/{namespace}/autoTopicCreation", creation)
    assert len(client.get_topic_partitions(f"{namespace}/orders")) == 2
    name = f"persistent://{namespace}/orders-partition-0-sub-{ending}"
    consumer = subscribe(client, name)
    publish(client, name, ["dead"])
    assert texts(receive(consumer, 1)) == ["dead"]
    assert client.get_topic_partitions(f"{namespace}/orders-{ending}") == [f"persistent://{namespace}/orders-{ending}"]


def test_dead_letters_arrive_where_new_topics_are_partitioned(cluster, client, namespace):
    creation = {"allowAutoTopicCreation": True, "topicType": "partitioned", "defaultNumPartitions": 1}
    cluster.admin.post(f"/namespaces/{namespace}/autoTopicCreation", creation)
    policy = pulsar.ConsumerDeadLetterPolicy(1)
    consumer = subscribe(
        client, f"{namespace}/orders", "Shared", dead_letter_policy=policy, negative_ack_redelivery_delay_ms=10
    )
    dead = subscribe(client, f"{namespace}/orders-partition-0-sub-DLQ")
    publish(client, f"{namespace}/orders", ["poison"])
    for _ in range(2):
        consumer.negative_acknowledge(*receive(consumer, 1))
    assert texts(receive(dead, 1)) == ["poison"]


@pytest.mark.parametrize("partitions", [0, 2])
def test_subscription_names_that_are_encoded_twice(cluster, topic, partitions):
    if partitions:
        cluster.admin.put(f"{path(topic)}/partitions", partitions)
    routes = {name: f"{path(topic)}/subscription/{quote_plus(quote_plus(name))}" for name in NAMES}
    for name, route in routes.items():
        cluster.admin.put(route, {"properties": {"name": name}})
    assert cluster.admin.get(f"{path(topic)}/subscriptions") == sorted(NAMES)
    for name, route in routes.items():
        cluster.admin.post(f"{route}/resetcursor/0")
        assert cluster.admin.get(f"{route}/properties") == {"name": name}
    for route in routes.values():
        cluster.admin.delete(route)
    assert cluster.admin.get(f"{path(topic)}/subscriptions") == []


@pytest.mark.parametrize("name", NAMES)
def test_a_name_that_is_encoded_once_still_finds_its_subscription(cluster, client, topic, name):
    subscribe(client, topic, name=name).close()
    cluster.admin.delete(f"{path(topic)}/subscription/{quote(name, safe='')}")
    assert cluster.admin.get(f"{path(topic)}/subscriptions") == []


def test_a_name_that_is_encoded_once_finds_a_subscription_that_is_not_stored(cluster, client, topic):
    subscribe(client, f"non-persistent://public/default/{topic}", name="a+b")
    route = f"/non-persistent/public/default/{topic}/subscription/a%2Bb"
    assert status_of(cluster.admin.delete, route) == 412  # It is found, and has a consumer.


def test_a_non_persistent_topic_has_no_ledger_metadata_to_show(cluster, topic):
    cluster.admin.put(route := f"/non-persistent/public/default/{topic}")
    assert cluster.admin.get(f"{route}/internalStats", metadata=True) == cluster.admin.get(f"{route}/internalStats")


def test_each_client_s_own_encoding_holds_where_both_readings_are_possible(cluster, topic):
    route = f"/admin/v2{path(topic)}/subscription/a%2Bb"
    first_release = {"User-Agent": "Python-urllib/3.11", "Accept": "application/json, */*"}
    assert send(cluster, "PUT", route, **first_release)[0] == 204
    assert send(cluster, "DELETE", route, **{"User-Agent": "Pulsar-Java-v4.2.4"})[0] == 404
    assert cluster.admin.get(f"{path(topic)}/subscriptions") == ["a+b"]


@pytest.mark.parametrize(
    ("route", "given", "shown"),
    [
        ("messageTTL", "60", 60),
        ("messageTTL", 60.9, 60),
        ("deduplication", "true", True),
        ("deduplication", 0, False),
        ("retention", {"retentionTimeInMinutes": " 5 ", "retentionSizeInMB": "-1"}, {"retentionTimeInMinutes": 5}),
        ("autoTopicCreation", {"allowAutoTopicCreation": False, "topicType": ""}, {"allowAutoTopicCreation": False}),
        (
            "autoTopicCreation",
            {"allowAutoTopicCreation": "true", "topicType": "PARTITIONED", "defaultNumPartitions": "2"},
            {"topicType": "partitioned", "defaultNumPartitions": 2},
        ),
        ("autoSubscriptionCreation", {}, {"allowAutoSubscriptionCreation": False}),
        ("dispatchRate", {"ratePeriodInSecond": 0, "relativeToPublishRate": None}, {"ratePeriodInSecond": 1}),
        (
            "persistence",
            {"managedLedgerMaxMarkDeleteRate": "0.5"},
            {"managedLedgerMaxMarkDeleteRate": 0.5, "bookkeeperEnsemble": 2},
        ),
        ("backlogQuota", {"limit": "10240", "limitTime": "", "policy": "producer_exception"}, {"limitSize": 10240}),
    ],
)
def test_json_is_read_as_jackson_reads_it(cluster, namespace, route, given, shown):
    cluster.admin.post(f"/namespaces/{namespace}/{route}", given)
    if route == "backlogQuota":
        found = cluster.admin.get(f"/namespaces/{namespace}/backlogQuotaMap")["destination_storage"]
    else:
        found = cluster.admin.get(f"/namespaces/{namespace}/{route}")
    assert ({key: found[key] for key in shown} if isinstance(shown, dict) else found) == shown


@pytest.mark.parametrize("given", ["ten", "1.5", True, [1], "9" * 30, 1e30])
def test_what_jackson_refuses_is_refused(cluster, given):
    assert refusal(cluster.admin.post, "/namespaces/public/default/messageTTL", given).status in (400, 412)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_body_from_a_windows_tool_is_read(cluster, topic, encoding):
    assert send(cluster, "PUT", f"/admin/v2{path(topic)}", '{"n": 1, "ok": true, "é": "x"}'.encode(encoding))[0] == 204
    assert cluster.admin.get(f"{path(topic)}/properties") == {"n": "1", "ok": "true", "é": "x"}


def test_a_body_of_very_many_values_is_refused_but_not_a_long_string(cluster, namespace):
    route = f"/namespaces/{namespace}"
    assert "at most 50000 values" in refusal(cluster.admin.post, f"{route}/replication", ["a"] * 60_000).reason
    cluster.admin.put(f"{route}/properties", {"commas": '",\\' * 100 + "," * 60_000})


def test_a_false_that_is_written_as_a_string_is_false(cluster):
    cluster.admin.put("/clusters/quoted", {"brokerClientTlsEnabled": "true", "tlsAllowInsecureConnection": "false"})
    assert cluster.admin.get("/clusters/quoted") == {
        "brokerClientTlsEnabled": True,
        "tlsAllowInsecureConnection": False,
    }


@pytest.mark.parametrize(
    ("header", "status"),
    [
        ("User-Agent: a", 200),
        ("content-type: application/json", 200),
        ("Content-Length: 0", 400),
        ("Host: localhost", 400),
    ],
)
def test_a_header_may_be_repeated_unless_it_says_where_the_request_goes_or_ends(cluster, header, status):
    url = urlsplit(cluster.admin_url)
    with socket.create_connection((url.hostname, url.port), timeout=30) as connection:
        connection.sendall(
            f"GET /admin/v2/tenants HTTP/1.1\r\nHost: localhost\r\n{header}\r\n{header}\r\n\r\n".encode()
        )
        with connection.makefile("rb") as answer:
            assert int(answer.readline().split()[1]) == status


def test_the_status_page_says_ok(cluster):
    assert (cluster.admin.get("/status.html"), cluster.admin.get("/brokers/ready")) == ("OK", "ok")


@pytest.mark.parametrize(
    ("call", "opening"),
    [
        ("GET /clusters/none", "Cluster does not exist"),
        ("GET /tenants/none", "Tenant does not exist"),
        ("DELETE /tenants/none", "Tenant doesn't exist"),
        ("GET /namespaces/none", "Tenant not found"),
        ("PUT /namespaces/public/default", "Namespace already exists"),
        ("GET /namespaces/public/none/retention", "Namespace does not exist"),
        ("DELETE /namespaces/public/none", "Namespace public/none does not exist"),
        ("PUT /persistent/public/none/t", "Namespace not found"),
        ("GET /persistent/public/default/none/stats", "Topic persistent://public/default/none not found"),
        ("GET /persistent/public/default/none/partitioned-stats", "Partitioned Topic persistent://public/default/none"),
        ("PUT /tenants/a%20b", "Tenant name is not valid"),
    ],
)
def test_a_reason_begins_with_pulsar_s_words_and_goes_on(cluster, call, opening):
    reason = refusal(cluster.admin.request, *call.split()).reason
    assert reason.startswith(opening)
    assert len(reason) > len(opening) + 10


def test_a_client_s_error_begins_with_pulsar_s_words(connect):
    peer = connect()
    assert peer.ask("lookup", "lookup_response", topic="public/none/t").reason.startswith("Namespace not found")
    missing = peer.ask("partitions", "partitions_response", topic="none", may_create_topic=False)
    assert missing.reason.startswith("Topic not found persistent://public/default/none")


def test_a_new_namespace_has_all_that_its_body_says(cluster):
    rate = {"dispatchThrottlingRateInMsg": 5, "dispatchThrottlingRateInByte": 6, "ratePeriodInSecond": 7}
    rates = {"standalone": rate | {"relativeToPublishRate": False}}
    given = {
        "auth_policies": {"namespace_auth": {"ann": ["consume"]}},
        "subscription_auth_mode": "Prefix",
        "replicatorDispatchRate": rates,
        "clusterSubscribeRate": {"standalone": {"subscribeThrottlingRatePerConsumer": 1, "ratePeriodInSecond": 2}},
        "subscription_expiration_time_minutes": 9,
        "encryption_required": True,
        "deduplicationSnapshotIntervalSeconds": 8,
        "schema_auto_update_compatibility_strategy": "Forward",
        "latency_stats_sample_rate": {"standalone": 1},
    }
    cluster.admin.put("/namespaces/public/original", given | {"clusterDispatchRate": rates, "newer": 1})
    assert "without ['newer']" in cluster.brokers[0].log()
    shown = cluster.admin.get("/namespaces/public/original")
    assert {key: shown[key] for key in (*given, "topicDispatchRate")} == given | {"topicDispatchRate": rates}
    cluster.admin.put("/namespaces/public/copy", shown)
    assert cluster.admin.get("/namespaces/public/copy") == shown
    cluster.admin.put("/persistent/public/copy/t")
    assert cluster.admin.get("/persistent/public/copy/t/schemaCompatibilityStrategy", applied=True) == "FORWARD"


def test_growing_gives_every_partition_the_subscriptions_of_the_first(cluster, client, topic):
    cluster.admin.put(f"{path(topic)}/partitions", {"partitions": 2, "properties": {"team": "billing"}})
    properties = {"owner": "ann", "#pulsar.internal.delayed.bucket_1_2": "3"}
    cluster.admin.put(f"{path(topic)}-partition-0/subscription/a%252Fb", {"properties": properties}, replicated=True)
    reader = client.create_reader(f"{topic}-partition-0", pulsar.MessageId.earliest)
    publish(client, f"{topic}-partition-1", ["before"])
    cluster.admin.post(f"{path(topic)}/partitions", 3)
    reader.close()
    for index, backlog in ((1, 1), (2, 0)):
        [(name, found)] = cluster.admin.get(f"{path(topic)}-partition-{index}/stats")["subscriptions"].items()
        assert (name, found["replicated"], found["subscriptionProperties"]) == ("a/b", True, {"owner": "ann"})
        assert found["msgBacklog"] == backlog
    assert cluster.admin.get(f"{path(topic)}/properties") == {"team": "billing"}


def test_a_local_creation_adds_the_partitions_that_a_shared_record_lacks(cluster, topic):
    cluster.admin.put(f"{path(topic)}/partitions", 2)
    cluster.admin.delete(f"{path(topic)}-partition-1")
    cluster.admin.put(f"{path(topic)}/partitions", 2, createLocalTopicOnly=True)
    assert f"persistent://public/default/{topic}-partition-1" in cluster.admin.get("/persistent/public/default")
    assert status_of(cluster.admin.put, f"{path(topic)}/partitions", 3, createLocalTopicOnly=True) == 409


def test_a_topic_has_no_global_policy(cluster, topic):
    cluster.admin.put(path(topic))
    cluster.admin.post(f"{path(topic)}/messageTTL", messageTTL=60)
    assert cluster.admin.get(f"{path(topic)}/messageTTL", isGlobal=True) is None
    cluster.admin.post(f"{path(topic)}/messageTTL")
    assert cluster.admin.get(f"{path(topic)}/messageTTL") is None


def test_a_topic_knows_when_it_was_created(cluster, topic):
    before_ms = int(time.time() * 1000)
    cluster.admin.put(f"{path(topic)}/partitions", 1)
    after_ms = time.time() * 1000
    cluster.admin.post(f"{path(topic)}/partitions", 2)
    cluster.admin.put(f"{path(topic)}/unload")
    stats = cluster.admin.get(f"{path(topic)}/partitioned-stats")
    first, second = (each["topicCreationTimeStamp"] for each in stats["partitions"].values())
    assert before_ms <= stats["topicCreationTimeStamp"] == first <= after_ms
    assert second >= first
    assert cluster.admin.get(f"{path(topic)}-partition-0/properties") == {}


def test_internal_info_shows_what_is_stored(cluster, client, topic):
    cluster.admin.put(path(topic), {"team": "billing"})
    cluster.admin.put(f"{path(topic)}/subscription/sub", "earliest")
    (ledger, entry, _), _ = publish(client, topic, ["a", "b"])
    cluster.admin.post(f"{path(topic)}/subscription/sub/skip/1")
    cluster.admin.put(f"{path(topic)}/unload")
    info = cluster.admin.get(f"{path(topic)}/internal-info")
    assert (info["ledgers"][0]["ledgerId"], info["ledgers"][0]["entries"]) == (ledger, 2)
    assert info["cursors"]["sub"]["markDelete"] == {"ledgerId": ledger, "entryId": entry}
    assert (info["properties"], json.dumps(info).count("turnout.")) == ({"team": "billing"}, 0)


def test_a_health_check_is_of_the_broker_that_it_names(cluster):
    assert cluster.admin.get("/brokers/health", brokerId=cluster.brokers[0].id) == "ok"
    assert status_of(cluster.admin.get, "/brokers/health", brokerId="gone:8080") == 404


def test_a_topic_s_policies_from_pulsar_are_understood():
    rate = {"subscribeThrottlingRatePerConsumer": 1, "ratePeriodInSecond": 2}
    given = {"subscribeRate": rate, "subscriptionExpirationTimeInMinutes": 3, "deduplicationSnapshotIntervalSeconds": 4}
    found = translate(given | {"replicatorDispatchRate": {"dispatchThrottlingRateInMsg": 5}})
    namespace = {"autoTopicCreationOverride": {"allowAutoTopicCreation": False, "topicType": ""}}
    policies = resolve(Settings(), found.policies, namespace)
    assert (found.unenforced, policies.auto_creation.allowed, policies.subscribe_rate.count) == ([], False, 1)
    assert (policies.subscription_expiry_minutes, policies.deduplication_snapshot_s) == (3, 4)
    assert policies.replicator_rate.messages == 5

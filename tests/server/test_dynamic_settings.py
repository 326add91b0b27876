"""A setting is changed through one broker, and takes effect on another, whose topic is loaded and in use."""

import asyncio
import itertools
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pulsar
import pytest
from pulsar.schema import AvroSchema, Integer, Record, String

from tests.auth.test_tls import turnout
from tests.support.faults import InjectedFaults
from tests.support.messaging import numbers, path, stored, subscribe
from tests.support.peer import Peer, entry, send_frame
from tests.support.refusals import refusal, status_of
from tests.support.regions import held, new_namespace, replicator, send, settle
from tests.support.reloading import CONFIG, delete_all, in_force, set_dynamic, set_everywhere
from turnout.cluster import paths
from turnout.metadata.backends import open_metadata
from turnout.testing import clusters, standalone, wait_until
from turnout.testing.operations import transfer

pytestmark = pytest.mark.slow

_NUMBERS = itertools.count()
SELDOM = {
    "brokerDeleteInactiveTopicsFrequencySeconds": 3600,
    "loadBalancerSheddingIntervalMinutes": 60,
    "loadBalancerReportUpdateMinIntervalMillis": 3_600_000,
}
"""So a test passes only if a wait that has begun is cut short."""


@pytest.fixture(scope="module")
def shared_cluster():
    with standalone(brokers=2, settings=SELDOM | {"maxTopicsPerNamespace": 500}) as running:
        yield running
        assert not [broker.log() for broker in running.brokers if "Traceback" in broker.log()]


@pytest.fixture
def topic():
    return f"orders-{next(_NUMBERS)}"


@pytest.fixture
def cluster(shared_cluster):
    yield shared_cluster
    delete_all(shared_cluster)


@pytest.fixture
def connect(cluster, topic):
    """Connects to the topic's owner, which is not the broker that the tests give their commands to."""

    def opened():
        peers.append(Peer(cluster.brokers[1].service_url))
        return peers[-1]

    peers = []
    cluster.admin.put(path(topic))
    if cluster.admin.get(f"/lookup/v2/topic{path(topic)}")["brokerUrl"] != cluster.brokers[1].service_url:
        transfer(cluster, topic, cluster.brokers[1])
    yield opened
    for peer in peers:
        peer.close()


def send_many(producer, count, text="x"):
    producer.write(b"".join(send_frame(entry(text, number), number) for number in range(count)))


def test_the_verbs_set_list_and_delete_and_the_file_s_value_comes_back(cluster):
    def brokers(*words):
        return turnout("admin", "--admin-url", cluster.admin_url, "brokers", *words)

    assert {"logLevel", "maxTopicsPerNamespace"} < set(brokers("list-dynamic-config").split())
    brokers("update-dynamic-config", "--config", "maxTopicsPerNamespace", "--value", "7")
    assert in_force(cluster.admin, "maxTopicsPerNamespace") == "7"
    assert json.loads(brokers("get-all-dynamic-config")) == {"maxTopicsPerNamespace": "7"}
    wait_until(lambda: "maxTopicsPerNamespace has changed from 500 to 7" in cluster.brokers[1].log())
    brokers("delete-dynamic-config", "--config", "maxTopicsPerNamespace")
    assert cluster.admin.get(f"{CONFIG}/values") == {}
    wait_until(lambda: in_force(cluster.brokers[1].admin, "maxTopicsPerNamespace") == "500")


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("defaultNumPartitions", "0", "Invalid dynamic-config value: .*at least 1"),
        ("maxMessageSize", "2048", "Can't update non-dynamic configuration: .*restart the brokers"),
        ("tokenSecretKey", "s3cret", "SIGHUP"),
        ("maxConcurrentLookupRequest", "5", "no effect in Turnout"),
        ("nonsense", "5", "is no setting"),
        ("brokerClientTlsEnabled", "true", "webServicePortTls"),
        ("brokerClientAuthenticationPlugin", "token", "does not hold a token"),
        ("brokerClientAuthenticationParameters", "token:s3cret", "must not hold a secret"),
    ],
)
def test_what_cannot_be_used_is_refused_and_not_stored(cluster, key, value, cause):
    status, reason = refusal(set_dynamic, cluster.admin, key, value)
    assert status == 412
    assert re.search(cause, reason)
    assert "s3cret" not in reason + cluster.brokers[0].log()
    assert cluster.admin.get(f"{CONFIG}/values") == {}


def test_a_deletion_that_would_break_another_setting_is_refused(cluster, tmp_path):
    (token := tmp_path / "token").write_text("abc")
    set_dynamic(cluster.admin, "brokerClientAuthenticationParameters", f"file:{token}")
    set_dynamic(cluster.admin, "brokerClientAuthenticationPlugin", "token")
    assert "Delete that one first" in refusal(cluster.admin.delete, f"{CONFIG}/brokerClientAuthenticationParameters")[1]
    cluster.admin.delete(f"{CONFIG}/brokerClientAuthenticationPlugin")
    assert status_of(cluster.admin.delete, f"{CONFIG}/clusterName") == 412


@pytest.mark.parametrize("level", ["Topic", "Subscription"])
@pytest.mark.parametrize("unit", ["Msg", "Byte"])
def test_a_dispatch_rate_slows_a_consumer_that_is_connected_until_it_is_deleted(cluster, topic, connect, level, unit):
    consumer, producer = connect().subscribe(topic), connect()
    producer.produce(topic)
    cluster.brokers[1].admin.post(f"{CONFIG}/dispatchThrottlingRatePer{level}In{unit}/1")
    for _ in range(200):
        producer.send("x")
    got = len(consumer.take_all())
    assert got < 200
    cluster.admin.delete(f"{CONFIG}/dispatchThrottlingRatePer{level}In{unit}")
    consumer.take(200 - got)


@pytest.mark.parametrize("unit", ["Messages", "Bytes"])
def test_a_publish_rate_slows_a_producer_that_is_connected_until_it_is_deleted(cluster, topic, connect, unit):
    (producer := connect()).produce(topic)
    cluster.brokers[1].admin.post(f"{CONFIG}/maxPublishRatePerTopicIn{unit}/1")
    send_many(producer, 200)
    producer.expect("send_receipt")
    assert cluster.admin.get(f"{path(topic)}/internalStats")["entriesAddedCounter"] < 200
    cluster.admin.delete(f"{CONFIG}/maxPublishRatePerTopicIn{unit}")
    for _ in range(199):
        producer.expect("send_receipt")


def test_a_loaded_topic_follows_the_rules_for_subscribing(cluster, topic, connect):
    def refusal_of(**fields):
        peer.write(peer.subscription_request(topic, **fields))
        name, answer = peer.reply()
        return answer.reason if name == "error" else peer.leave()

    peer, names = connect(), itertools.count()
    assert not refusal_of()
    set_everywhere(cluster, allowAutoSubscriptionCreation=False)
    assert "not exist" in wait_until(lambda: refusal_of(subscription=f"new-{next(names)}"))
    set_everywhere(cluster, subscribeThrottlingRatePerConsumer=1, subscribeRatePeriodPerConsumerInSecond=3600)
    assert wait_until(lambda: "in 3600 s" in (refusal_of() or ""))


class Order(Record):
    name = String()


def test_a_loaded_topic_stops_taking_new_schemas(cluster, topic, connect):
    wider = type("Order", (Record,), {"name": String(), "count": Integer(default=None, required_default=True)})
    (client := cluster.client()).create_producer(topic, schema=AvroSchema(Order))
    cluster.brokers[1].admin.post(f"{CONFIG}/isAllowAutoUpdateSchemaEnabled/false")
    with pytest.raises(pulsar.IncompatibleSchema):
        client.create_producer(topic, schema=AvroSchema(wider))
    delete_all(cluster)
    client.create_producer(topic, schema=AvroSchema(wider))
    client.close()


def test_new_namespaces_and_topics_and_forced_deletions_follow(cluster):
    admin, client = cluster.brokers[1].admin, cluster.client()
    admin.put("/tenants/acme", {"allowedClusters": [cluster.name]})
    set_everywhere(cluster, defaultNumberOfNamespaceBundles=3, allowAutoTopicCreationType="partitioned")
    set_everywhere(cluster, defaultNumPartitions=2, maxTopicsPerNamespace=2)
    for name in ("shop", "other"):
        admin.put(f"/namespaces/acme/{name}")
    assert admin.get("/namespaces/acme/shop/bundles")["numBundles"] == 3
    client.create_producer("acme/shop/orders").close()
    assert admin.get("/persistent/acme/shop/orders/partitions")["partitions"] == 2
    assert "maximum number of topics" in refusal(admin.put, "/persistent/acme/shop/third").reason
    set_everywhere(cluster, allowAutoTopicCreation=False)
    with pytest.raises(pulsar.TopicNotFound):
        client.create_producer("acme/other/orders")
    client.close()

    for key, route in (
        ("forceDeleteNamespaceAllowed", "/namespaces/acme/shop"),
        ("forceDeleteTenantAllowed", "/tenants/acme"),
    ):
        assert key in refusal(admin.delete, route, force=True).reason
        set_everywhere(cluster, **{key: True})
        admin.delete(route, force=True)


def test_a_loaded_topic_that_is_inactive_is_deleted_without_waiting_out_the_former_interval(cluster, topic, connect):
    connect().subscribe(topic).leave()
    set_everywhere(
        cluster,
        brokerDeleteInactiveTopicsEnabled=True,
        brokerDeleteInactiveTopicsMode="delete_when_subscriptions_caught_up",
        brokerDeleteInactiveTopicsMaxInactiveDurationSeconds=0,
        brokerDeleteInactiveTopicsFrequencySeconds=0.05,
    )
    wait_until(lambda: f"persistent://public/default/{topic}" not in cluster.admin.get("/persistent/public/default"))


def test_the_balancer_follows_its_new_intervals_and_limits(cluster):
    cluster.admin.put("/namespaces/public/crowded", {"bundles": {"numBundles": 1}})
    client = cluster.client()
    for number in range(12):
        client.create_producer(f"public/crowded/topic-{number}")
    set_everywhere(
        cluster,
        loadBalancerSheddingEnabled=False,
        loadBalancerNamespaceBundleMaxTopics=11,
        loadBalancerNamespaceBundleSplitConditionHitCountThreshold=0,
        loadBalancerReportUpdateMinIntervalMillis=50,
        loadBalancerSheddingIntervalMinutes=0.002,
    )
    wait_until(lambda: cluster.admin.get("/namespaces/public/crowded/bundles")["numBundles"] > 1)
    client.close()


def test_the_balancer_follows_its_new_thresholds(cluster):
    def reason():
        return cluster.admin.get("/brokers/balance-plan")["reason"]

    set_everywhere(cluster, loadBalancerSheddingEnabled=False, loadBalancerReportUpdateMinIntervalMillis=20)
    set_everywhere(cluster, loadBalanceSheddingDelayInSeconds=0.0, loadBalancerBrokerLoadTargetStd=0.0)
    wait_until(lambda: "above the target of 0" in reason())
    set_everywhere(cluster, loadBalancerBrokerLoadTargetStd=50.0)
    assert "above the target" not in reason()
    set_everywhere(cluster, loadBalancerCPUResourceWeight=1000000.0)
    wait_until(lambda: "above the target of 50" in reason())


def test_an_unload_waits_for_hung_storage_only_as_long_as_the_new_timeout_and_loses_nothing(monkeypatch, tmp_path):
    injected = InjectedFaults(monkeypatch, tmp_path)
    with standalone() as cluster:
        subscribe(client := cluster.client(), "orders").close()
        (producer := client.create_producer("orders", batching_enabled=False)).send(b"a")
        set_everywhere(cluster, namespaceBundleUnloadingTimeoutMs=50)
        with ThreadPoolExecutor(1) as pool, injected("hang-ledgers"):
            producer.send_async(b"b", None)
            wait_until(lambda: cluster.admin.get(f"{path('orders')}/internalStats")["pendingAddEntriesCount"])
            pool.submit(cluster.admin.put, f"{path('orders')}/unload")
            wait_until(lambda: "was not closed in time" in cluster.brokers[0].log())
        producer.flush()
        assert stored(client, "orders") in (["a", "b"], ["a", "b", "b"])  # It was sent again, as it had no receipt.


def test_a_backup_records_the_dynamic_default_for_inactive_topics(cluster):
    set_everywhere(cluster, brokerDeleteInactiveTopicsMaxInactiveDurationSeconds=777)
    defaults = cluster.admin.post("/backups/inventory", "")["origin"]["defaults"]
    assert defaults["inactive_topic_policies"]["maxInactiveDurationSeconds"] == 777


def test_changes_that_are_made_at_once_through_two_brokers_are_all_kept(cluster):
    keys = [key for key in cluster.admin.get(CONFIG) if key.startswith("dispatchThrottling")]
    with ThreadPoolExecutor(len(keys)) as pool:
        list(pool.map(lambda broker, key: set_dynamic(broker.admin, key, 900), itertools.cycle(cluster.brokers), keys))
    assert cluster.admin.get(f"{CONFIG}/values") == dict.fromkeys(keys, "900")
    wait_until(lambda: {in_force(each.admin, key) for each in cluster.brokers for key in keys} == {"900"})


def test_the_log_level_changes_on_every_broker(cluster, topic, connect):
    def logged_by_a_request():
        before = len(owner.log())
        connect().produce(topic, name=f"p{next(count)}")
        return owner.log()[before:]

    owner, count = cluster.brokers[1], itertools.count()
    assert " DEBUG " not in logged_by_a_request()
    set_everywhere(cluster, logLevel="debug")
    assert " DEBUG " in logged_by_a_request()
    set_everywhere(cluster, logLevel="error")
    assert "logLevel has changed from debug to error" in owner.log()
    assert logged_by_a_request() == ""


def test_replicators_follow_the_new_start_and_rate():
    with clusters(names=("us", "eu"), linked=True) as regions:
        us, eu = regions
        us.shared_client, eu.shared_client = us.client(), eu.client()
        orders = f"{(namespace := new_namespace(us, eu))}/orders"
        send(us, orders, numbers(200))
        set_everywhere(us, replicationStartAt="earliest", dispatchThrottlingRatePerReplicatorInMsg=1)
        regions.replicate(namespace)
        assert wait_until(lambda: (it := replicator(us, orders, "eu")) and it["connected"] and it)["replicationBacklog"]
        delete_all(us)
        settle(us, orders)
        assert held(eu, orders) == numbers(200)


async def test_stored_values_outlast_a_restart_and_a_lost_lease_and_bad_ones_stop_nothing():
    left_by_pulsar = {
        "maxTopicsPerNamespace": "7",
        "defaultNumPartitions": "many",
        "maxConcurrentLookupRequest": "5",
        "brokerClientAuthenticationParameters": "token:s3cret",
    }
    with standalone(settings={"metadataStoreSessionTimeoutMillis": 1000}) as cluster:
        (broker,), store = cluster.brokers, await open_metadata(cluster.settings["metadataStoreUrl"], 30)
        try:
            broker.stop()
            await store.put(paths.DYNAMIC_SETTINGS, json.dumps(left_by_pulsar).encode())
            broker.start()
            assert in_force(broker.admin, "maxTopicsPerNamespace") == "7"
            assert "'defaultNumPartitions' is ignored: defaultNumPartitions must be a whole number" in broker.log()
            set_dynamic(broker.admin, "logLevel", "info")
            broker.admin.delete(f"{CONFIG}/defaultNumPartitions")
            kept = json.loads((await store.get(paths.DYNAMIC_SETTINGS)).value)
            assert kept == {k: v for k, v in left_by_pulsar.items() if v != "many"} | {"logLevel": "info"}
            assert "s3cret" not in broker.log() + str(broker.admin.get(f"{CONFIG}/values"))

            broker.pause()
            while await store.children(paths.BROKERS):
                await asyncio.sleep(0.05)
            await store.put(paths.DYNAMIC_SETTINGS, b'{"maxTopicsPerNamespace": 8}')
            broker.resume()
            wait_until(lambda: "has expired" in broker.log() and status_of(broker.admin.get, "/brokers/ready") == 200)
            assert in_force(broker.admin, "maxTopicsPerNamespace") == "8"

            await store.put(paths.DYNAMIC_SETTINGS, b"\xff{")
            wait_until(lambda: in_force(broker.admin, "maxTopicsPerNamespace") == "0")
            cluster.restart()
            set_everywhere(cluster, maxTopicsPerNamespace=9)
        finally:
            await store.close()

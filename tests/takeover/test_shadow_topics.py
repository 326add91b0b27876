"""A shadow topic lists its source's ledgers, and nothing that is done to it may reach them."""

import http.client
import json
from contextlib import closing

import pulsar
import pytest

from tests.support import official_client
from tests.support.long_topics import in_store
from tests.support.messaging import numbers, publish, receive, subscribe, texts
from tests.support.refusals import refusal, status_of
from tests.support.switching import ROOT, SMALL_LEDGERS, ledgers, register, run, stored_ledgers
from tests.takeover.checking import run_broker
from turnout.client.admin import AdminClient
from turnout.cluster import paths
from turnout.metadata.store import Put
from turnout.net.urls import local_url
from turnout.protocol.names import TopicName
from turnout.protocol.pb import stored_pb2 as stored
from turnout.testing import clusters, operations, standalone, wait_until

pytestmark = pytest.mark.slow
SENT = numbers(50)
SOURCE = "PULSAR.SHADOW_SOURCE"
ORDERS, WIDE = "persistent://public/default/orders", "persistent://public/default/wide"
SHADOWS = "/persistent/public/shadows"


def log_of(cluster, topic):
    return stored.LedgerList.FromString(in_store(cluster, lambda it: it.get(paths.log(TopicName.parse(topic)))).value)


def write_shadow(cluster, topic, source, own=None):
    """As Pulsar stores it: the source's ledgers with no stamps. `own` is a log that Turnout has added to that."""
    content = stored.LedgerList(properties=[{"key": SOURCE, "value": source}])
    for item in log_of(cluster, source).ledgers:
        content.ledgers.add(id=item.id, entries=item.entries, size=item.size, sealed_at_ms=item.sealed_at_ms)
    content.MergeFrom(own or stored.LedgerList())
    in_store(cluster, lambda it: it.commit(Put(paths.log(TopicName.parse(topic)), content.SerializeToString())))


def write_sources(broker, client):
    admin = AdminClient(broker.admin_url)
    admin.put("/namespaces/public/shadows")
    admin.put("/persistent/public/default/wide/partitions", 2)
    for topic in (ORDERS, f"{WIDE}-partition-0"):
        subscribe(client, topic).close()
        publish(client, topic, SENT)


@pytest.fixture
def shadowed():
    with standalone(brokers=2, settings=SMALL_LEDGERS | {"forceDeleteNamespaceAllowed": True}) as cluster:
        write_sources(cluster, cluster.client())
        write_shadow(cluster, "public/shadows/orders", ORDERS)
        write_shadow(cluster, "public/shadows/wide-partition-0", f"{WIDE}-partition-0")
        partitioned = json.dumps({"partitions": 2, "properties": {SOURCE: WIDE}}).encode()
        records = [
            Put(paths.partitioned(TopicName.parse("public/shadows/wide")), partitioned),
            Put(paths.log(TopicName.parse("public/shadows/wide-partition-1")), b""),
        ]
        in_store(cluster, lambda it: it.commit(*records))
        yield cluster
        assert not [each.log() for each in cluster.brokers if "Traceback" in each.log()]


def assert_sources_are_whole(cluster):
    wait_until(lambda: not in_store(cluster, lambda it: it.children(paths.DELETION_QUEUE)))
    cluster.restart()  # So that nothing is read from a cache.
    for topic in (ORDERS, f"{WIDE}-partition-0"):
        assert texts(receive(subscribe(cluster.client(), topic), len(SENT))) == SENT


def assert_refused(cluster):
    for name in ("orders", "wide-partition-0", "wide-partition-1"):
        status, reason = refusal(cluster.admin.get, f"{SHADOWS}/{name}/stats")
        assert (status, "is a shadow topic of persistent://public/default/" in reason) == (405, True)
    with pytest.raises(pulsar.NotAllowedError):
        subscribe(cluster.client(), "public/shadows/orders")
    with pytest.raises(pulsar.NotAllowedError):
        cluster.client().create_producer("public/shadows/wide")


def test_a_shadow_topic_is_named_and_refused_and_its_source_is_neither_fenced_nor_trimmed(shadowed, tmp_path):
    status, report = run_broker(tmp_path, shadowed.settings, "--check")
    assert (status, report.count("is a shadow topic of")) == (1, 3)
    assert_refused(shadowed)
    for name in ("orders", "wide"):
        assert status_of(shadowed.admin.delete, f"{SHADOWS}/{name}/truncate") == 405
        assert status_of(shadowed.admin.post, f"{SHADOWS}/{name}/trim") == 405
        assert status_of(shadowed.admin.delete, f"{SHADOWS}/{name}/properties", key=SOURCE) == 405
    assert status_of(shadowed.admin.put, f"{SHADOWS}/another", {SOURCE: ORDERS}) == 405
    last = ledgers(shadowed, "orders")[-1]["storedLedgerId"]
    assert not stored_ledgers(shadowed.settings["bookkeeperMetadataServiceUri"], [last])[last][0].sealed
    assert_sources_are_whole(shadowed)


@pytest.mark.parametrize("routes", [(f"{SHADOWS}/orders", f"{SHADOWS}/wide/partitions"), ()], ids=["topics", "all"])
def test_deleting_shadow_topics_leaves_their_sources_whole(shadowed, routes):
    for route in routes:
        shadowed.admin.delete(route)
    shadowed.admin.delete("/namespaces/public/shadows", force=not routes)
    assert_sources_are_whole(shadowed)


def test_a_switch_passes_shadow_topics_by_and_a_migration_names_them(shadowed, tmp_path):
    before, held = log_of(shadowed, "public/shadows/orders"), shadowed.admin.get(f"{ROOT}/default")["ledgers"]
    register(shadowed, "ssd", local_url(tmp_path / "ssd", "file"))
    run(shadowed, "switch", target="ssd", advanceIds=True)
    assert log_of(shadowed, "public/shadows/orders") == before
    with clusters(names=["green"]) as (green,):
        for mode in ("carry", "drain"):
            assert refusal(operations.start, shadowed, green, "public/shadows", mode)[1].count("is a shadow topic") == 2
    shadowed.admin.delete("/namespaces/public/default", force=True)
    assert (held > 0, shadowed.admin.get(f"{ROOT}/default")["ledgers"]) == (True, 0), "no copy or cleanup sees them"


def test_a_shadow_topic_that_an_earlier_release_wrote_to_keeps_only_its_own_messages(shadowed):
    subscribe(shadowed.client(), topic := "public/shadows/used").close()
    publish(shadowed.client(), topic, ["its own"])
    shadowed.stop()
    write_shadow(shadowed, topic, ORDERS, own=log_of(shadowed, topic))
    shadowed.restart()
    assert texts(receive(subscribe(shadowed.client(), topic), 1)) == ["its own"]
    shadowed.admin.delete(f"{SHADOWS}/used", force=True)
    assert_sources_are_whole(shadowed)


def create_partitioned_shadow(broker, route, source):
    """Pulsar takes a partitioned topic's properties only under a media type of its own."""
    with closing(http.client.HTTPConnection(broker.admin_url.partition("://")[2], timeout=60)) as connection:
        body = json.dumps({"partitions": 2, "properties": {SOURCE: source}})
        kind = {"Content-Type": "application/vnd.partitioned-topic-metadata+json"}
        connection.request("PUT", f"/admin/v2{route}/partitions", body, kind)
        assert connection.getresponse().status == 204


@pytest.mark.jvm
@pytest.mark.compat
@pytest.mark.timeout(600)
def test_the_shadow_topics_of_apache_pulsar(apache_pulsar, tmp_path):
    apache_pulsar.settings |= SMALL_LEDGERS | {"enableShadowTopics": True}
    admin = AdminClient(apache_pulsar.start().admin_url)
    with closing(official_client.connect(apache_pulsar.service_url)) as client:
        write_sources(apache_pulsar, client)
        admin.put(f"{SHADOWS}/orders", {SOURCE: ORDERS})
        create_partitioned_shadow(apache_pulsar, f"{SHADOWS}/wide", WIDE)
        admin.put("/persistent/public/default/orders/shadowTopics", ["persistent://public/shadows/orders"])
        wait_until(lambda: len(admin.get("/persistent/public/default/orders/internalStats")["cursors"]) == 2)
        for name in ("orders", "wide-partition-0"):
            consumer = subscribe(client, f"public/shadows/{name}")
            consumer.acknowledge(receive(consumer, 1)[0])
    apache_pulsar.stop()

    status, report = run_broker(tmp_path, apache_pulsar.settings, "--check")
    assert (status, report.count("is a shadow topic of"), "missing" in report) == (1, 3, False), report
    assert "these policies are not enforced: shadowTopics" in report
    with standalone(settings=apache_pulsar.settings) as cluster:
        assert log_of(cluster, "public/shadows/orders").ledgers[0].id == log_of(cluster, ORDERS).ledgers[0].id
        assert_refused(cluster)
        cluster.admin.delete(f"{SHADOWS}/orders")
        cluster.admin.delete(f"{SHADOWS}/wide/partitions")
        assert_sources_are_whole(cluster)

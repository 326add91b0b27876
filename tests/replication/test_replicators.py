import os
import shutil

import pulsar
import pytest

from tests.support.messaging import numbers, publish, receive, subscribe, texts
from tests.support.refusals import refusal
from tests.support.regions import (
    held,
    messages,
    metric,
    new_namespace,
    replicator,
    send,
    settle,
    topics_in,
    wait_for_failure,
)
from turnout.testing import wait_until

REGIONS = {"settings": {"keepAliveIntervalSeconds": 1, "messageExpiryCheckIntervalInMinutes": 0.005}}


def test_messages_go_both_ways_and_never_come_back(regions, topic):
    us, eu = regions
    send(us, topic, ["from us"])
    settle(us, topic)
    send(eu, topic, ["from eu"])
    settle(eu, topic)
    settle(us, topic)
    assert held(us, topic) == held(eu, topic) == ["from us", "from eu"]


def test_a_message_arrives_as_it_was_published(regions, topic):
    us, eu = regions
    send(us, topic, ["one"], properties={"colour": "red"}, partition_key="k", ordering_key="o", event_timestamp=7)
    settle(us, topic)

    def described(message):
        keys = (message.partition_key(), message.ordering_key())
        return message.data(), message.properties(), keys, message.event_timestamp(), message.publish_timestamp()

    assert list(map(described, messages(eu, topic))) == list(map(described, messages(us, topic)))


def test_compressed_batches_go_whole(regions, topic):
    us, eu = regions
    publish(us.shared_client, topic, numbers(100), batch=25, compression_type=pulsar.CompressionType.ZSTD)
    settle(us, topic)
    assert held(eu, topic) == numbers(100)
    assert eu.admin.get(f"/persistent/{topic}/internalStats")["numberOfEntries"] == 4


def test_a_chunked_message_larger_than_the_window_arrives(regions, topic):
    us, eu = regions
    consumer, data = subscribe(eu.shared_client, topic), os.urandom(12 * 2**20)
    us.shared_client.create_producer(topic, chunking_enabled=True).send(data)
    assert receive(consumer, 1)[0].data() == data


def test_a_replicator_keeps_to_its_rate_and_catches_up_once_that_is_lifted(regions, namespace, topic):
    us, eu = regions
    rate = {"dispatchThrottlingRateInMsg": 5, "ratePeriodInSecond": 3600}
    us.admin.post(f"/namespaces/{namespace}/replicatorDispatchRate", rate)
    send(us, topic, numbers(20))
    wait_until(lambda: replicator(us, topic, eu.name)["replicationBacklog"] == 15)
    assert held(eu, topic) == numbers(5)
    us.admin.delete(f"/namespaces/{namespace}/replicatorDispatchRate")
    settle(us, topic)
    assert held(eu, topic) == numbers(20)


def test_one_way_replication(regions):
    us, eu = regions
    topic = f"{(namespace := new_namespace(us, eu))}/orders"
    us.admin.post(f"/namespaces/{namespace}/replication", ["us", "eu"])
    send(eu, topic, ["stays"])
    send(us, topic, ["goes"])
    settle(us, topic)
    assert (held(us, topic), held(eu, topic)) == (["goes"], ["stays", "goes"])
    assert replicator(eu, topic, "us")["msgInCount"] == 1


def test_a_message_can_stay_local(regions, topic):
    us, eu = regions
    send(us, topic, ["local"], disable_replication=True)
    send(us, topic, ["named us"], replication_clusters=["us"])
    send(us, topic, ["named eu"], replication_clusters=["eu"])
    settle(us, topic)
    assert held(eu, topic) == ["named eu"]


def test_a_remote_that_is_down_has_a_visible_backlog_and_catches_up(regions, namespace, topic):
    us, eu = regions
    send(us, topic, ["0"])
    settle(us, topic)
    regions.link("us", "eu").cut()
    send(us, topic, numbers(1, 6))
    stats = wait_for_failure(us, topic, "eu", "connection")
    assert (stats["connected"], stats["replicationBacklog"]) == (False, 5)
    assert metric(us, "pulsar_replication_backlog", namespace=namespace, remote_cluster="eu") == 5
    assert us.admin.get(f"/persistent/{topic}/stats")["backlogSize"] > 0
    wait_until(lambda: replicator(us, topic, "eu")["replicationDelayInSeconds"] >= 1)
    regions.link("us", "eu").heal()
    settle(us, topic)
    assert held(eu, topic) == numbers(6)
    stats = replicator(us, topic, "eu")
    assert (stats["failure"], stats["replicationDelayInSeconds"]) == (None, 0)
    assert stats["outboundConnection"]


@pytest.mark.parametrize("meanwhile", ["nothing", "unload", pytest.param("kill", marks=pytest.mark.slow)])
def test_entries_whose_receipts_were_lost_are_stored_once(regions, topic, meanwhile):
    us, eu = regions
    send(us, topic, ["0"])
    settle(us, topic)
    regions.link("us", "eu").stall(only_replies=True)
    send(us, topic, numbers(1, 20))
    wait_until(lambda: eu.admin.get(f"/persistent/{topic}/internalStats")["numberOfEntries"] == 20)
    regions.link("us", "eu").cut()
    assert replicator(us, topic, "eu")["replicationBacklog"] == 19
    for cluster in regions:
        if meanwhile == "unload":
            cluster.admin.put(f"/persistent/{topic}/unload")
        elif meanwhile == "kill":
            cluster.brokers[0].kill()
            cluster.brokers[0].start()
    send(us, topic, ["20"])
    regions.link("us", "eu").heal()
    settle(us, topic)
    assert held(eu, topic) == numbers(21)


@pytest.mark.slow
def test_a_link_that_goes_silent_is_given_up(regions, topic):
    us, eu = regions
    send(us, topic, ["0"])
    settle(us, topic)
    regions.link("us", "eu").stall()
    send(us, topic, ["1"])
    wait_for_failure(us, topic, "eu", "silent")
    regions.link("us", "eu").heal()
    settle(us, topic)
    assert held(eu, topic) == ["0", "1"]


def test_producers_of_one_name_in_two_regions_do_not_deduplicate_each_other(regions, namespace, topic):
    us, eu = regions
    for cluster in regions:
        cluster.admin.post(f"/namespaces/{namespace}/deduplication", True)
    publish(us.shared_client, topic, numbers(3), producer_name="till")
    settle(us, topic)
    eu.brokers[0].kill()
    eu.brokers[0].start()
    publish(eu.shared_client, topic, numbers(3, 6), producer_name="till", initial_sequence_id=0)
    settle(eu, topic)
    assert held(us, topic) == held(eu, topic) == numbers(6)


def test_a_topic_that_is_made_anew_is_not_taken_for_a_resend(regions, topic):
    us, eu = regions
    send(us, topic, ["old"])
    settle(us, topic)
    assert "replicated with 'eu'" in refusal(us.admin.delete, f"/persistent/{topic}").reason
    us.admin.delete(f"/persistent/{topic}", force=True)
    send(us, topic, ["new"])
    settle(us, topic)
    assert held(eu, topic) == ["old", "new"]


@pytest.mark.slow
def test_a_region_that_was_restored_from_a_backup_is_not_taken_to_resend(regions, topic, tmp_path):
    us, eu = regions
    send(us, topic, ["backed up"])
    us.stop()
    shutil.copytree(us.data_dir, tmp_path / "backup")
    us.restart()
    for text in ("lost", "here"):
        send(us, topic, [text])
        us.admin.put(f"/persistent/{topic}/unload")
    settle(us, topic)
    us.stop()
    shutil.rmtree(us.data_dir)
    shutil.copytree(tmp_path / "backup", us.data_dir)
    us.restart()
    send(us, topic, ["new"])
    settle(us, topic)
    assert held(eu, topic) == ["backed up", "lost", "here", "new"]


def test_a_topic_can_be_deleted_once_each_side_keeps_it_to_itself(regions, namespace, topic):
    us, _ = regions
    send(us, topic, ["one"])
    settle(us, topic)
    for cluster in regions:
        cluster.admin.post(f"/persistent/{topic}/replication", [cluster.name])
    for cluster in regions:
        wait_until(lambda cluster=cluster: not cluster.admin.get(f"/persistent/{topic}/stats")["replication"])
    for cluster in regions:
        cluster.admin.delete(f"/persistent/{topic}")
    assert [topics_in(cluster, namespace) for cluster in regions] == [[], []]


def test_removing_a_cluster_stops_replication_and_deletes_nothing(regions, namespace, topic):
    us, eu = regions
    send(us, topic, ["shared"])
    settle(us, topic)
    us.admin.post(f"/namespaces/{namespace}/replication", ["us"])
    send(us, topic, ["only us"])
    assert "pulsar.repl.eu" not in us.admin.get(f"/persistent/{topic}/internalStats")["cursors"]
    us.admin.post(f"/namespaces/{namespace}/replication", ["us", "eu"])
    send(us, topic, ["shared again"])
    settle(us, topic)
    assert held(us, topic) == ["shared", "only us", "shared again"]
    assert held(eu, topic) == ["shared", "shared again"]


def test_a_cluster_that_takes_anothers_place_takes_its_backlog(regions, namespace, topic):
    us, eu = regions
    regions.link("us", "eu").cut()
    send(us, topic, numbers(3))
    us.admin.put("/clusters/eu-green", {"serviceUrl": eu.admin_url, "brokerServiceUrl": eu.service_url})
    us.admin.post("/tenants/public", {"allowedClusters": ["us", "eu", "eu-green"]})
    us.admin.post(f"/namespaces/{namespace}/replication", ["us", "eu-green"])
    settle(us, topic)
    assert held(eu, topic) == numbers(3)


def test_a_replicator_follows_a_change_of_its_clusters_url(regions, topic):
    us, eu = regions
    send(us, topic, ["0"])
    settle(us, topic)
    try:
        us.admin.post("/clusters/eu", {"serviceUrl": eu.admin_url})
        wait_for_failure(us, topic, "eu", "has no broker URL")
        us.admin.post("/clusters/eu", {"brokerServiceUrl": eu.admin_url.replace("http", "pulsar")})
        wait_for_failure(us, topic, "eu", "does not speak|was lost")
        send(us, topic, ["1"])
    finally:
        us.admin.post("/clusters/eu", regions.link("us", "eu").urls)
    settle(us, topic)
    assert held(eu, topic) == ["0", "1"]


def test_an_operator_or_the_ttl_can_drop_a_backlog(regions, namespace, topic):
    us, eu = regions
    regions.link("us", "eu").cut()
    send(us, topic, numbers(5))
    us.admin.post(f"/persistent/{topic}/subscription/pulsar.repl.eu/skip/2")
    assert replicator(us, topic, "eu")["replicationBacklog"] == 3
    us.admin.post(f"/persistent/{topic}/subscription/pulsar.repl.eu/skip_all")
    send(us, topic, ["expires"])
    us.admin.post(f"/namespaces/{namespace}/messageTTL", 1)
    wait_until(lambda: replicator(us, topic, "eu")["totalMsgExpired"] == 1)
    us.admin.delete(f"/namespaces/{namespace}/messageTTL")
    send(us, topic, ["kept"])
    regions.link("us", "eu").heal()
    settle(us, topic)
    assert held(eu, topic) == ["kept"]
    assert refusal(us.admin.delete, f"/persistent/{topic}/subscription/pulsar.repl.eu").status == 404


def test_a_backlog_outlasts_retention_and_is_trimmed_once_sent(regions, namespace, topic):
    us, eu = regions
    us.admin.delete(f"/namespaces/{namespace}/retention")
    regions.link("us", "eu").cut()
    send(us, topic, numbers(3))
    us.admin.put(f"/persistent/{topic}/unload")
    us.admin.post(f"/persistent/{topic}/trim")
    regions.link("us", "eu").heal()
    wait_until(lambda: us.admin.get(f"/persistent/{topic}/internalStats")["numberOfEntries"] == 0)
    assert held(eu, topic) == numbers(3)


def test_a_message_is_delivered_once_over_a_round_trip_of_400_ms(regions, topic):
    us, eu = regions
    consumer = subscribe(eu.shared_client, topic)
    regions.link("us", "eu").delay_s = regions.link("eu", "us").delay_s = 0.2
    send(us, topic, ["one"])
    assert texts(receive(consumer, 1)) == ["one"]
    settle(us, topic)
    assert held(eu, topic) == ["one"]


def test_a_region_without_clients_builds_no_backlog_even_when_it_cannot_send(regions, namespace, topic):
    us, eu = regions
    regions.link("eu", "us").cut()
    publish(us.shared_client, topic, numbers(50))
    settle(us, topic)
    wait_until(lambda: replicator(eu, topic, "us")["replicationBacklog"] == 0)
    assert topics_in(eu, namespace) == ["orders"]
    assert eu.admin.get(f"/persistent/{topic}/stats")["publishers"] == []


def test_an_unload_does_not_wait_for_a_producer_that_cannot_close(regions, topic):
    us, eu = regions
    send(us, topic, ["0"])
    settle(us, topic)
    regions.link("us", "eu").stall()
    send(us, topic, ["1"])
    us.admin.put(f"/persistent/{topic}/unload")
    send(us, topic, ["2"])
    regions.link("us", "eu").heal()
    settle(us, topic)
    assert held(eu, topic) == numbers(3)


def test_the_backlog_of_one_replicated_topic_survives_an_unload_and_drains_unaided(regions):
    us, eu = regions
    topic = f"{new_namespace(us, eu)}/orders"
    consumer = subscribe(eu.shared_client, topic)
    us.admin.put(f"/persistent/{topic}")
    us.admin.post(f"/persistent/{topic}/replication", ["us", "eu"])
    regions.link("us", "eu").cut()
    send(us, topic, numbers(10))
    us.admin.put(f"/persistent/{topic}/unload")
    regions.link("us", "eu").heal()
    assert texts(receive(consumer, 10)) == numbers(10)


@pytest.mark.slow
def test_every_partitions_backlog_drains_unaided_after_a_burst_and_restarts(regions, topic):
    us, eu = regions
    us.admin.put(f"/persistent/{topic}/partitions", 8)
    eu.admin.put(f"/persistent/{topic}/partitions", 8)
    consumer = subscribe(eu.shared_client, topic)
    send(us, topic, numbers(5))
    regions.link("us", "eu").cut()
    publish(us.shared_client, topic, numbers(5, 5000))
    for restart in range(3):
        us.brokers[0].kill()
        if restart:
            regions.link("us", "eu").heal()
        us.brokers[0].start()
    assert sorted(texts(receive(consumer, 5000)), key=int) == numbers(5000)
    settle(us, *(f"{topic}-partition-{index}" for index in range(8)))
    assert eu.admin.get(f"/persistent/{topic}/partitioned-stats")["subscriptions"]["sub"]["msgBacklog"] == 5000

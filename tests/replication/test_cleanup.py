"""What cleans up by itself, or is cleaned up, in a replicated namespace."""

import asyncio

from tests.support.regions import held, metric, new_namespace, replicator, send, settle, topics_in
from turnout.cluster import paths
from turnout.metadata.sqlite.store import SqliteMetadataStore
from turnout.protocol.names import TopicName
from turnout.protocol.pb.stored_pb2 import CursorRecord
from turnout.testing import wait_until

REGIONS = {"settings": {"brokerDeleteInactiveTopicsFrequencySeconds": 0.05}}


def test_cleanup_of_inactive_topics_spares_one_that_only_receives(regions, namespace, topic):
    us, eu = regions
    eu.admin.post(f"/namespaces/{namespace}/retention", {"retentionTimeInMinutes": 0, "retentionSizeInMB": 0})
    send(us, topic, ["before"])
    settle(us, topic)
    regions.link("us", "eu").cut()  # So that not even a replicator is connected there.
    wait_until(lambda: not replicator(eu, topic, "us")["inboundConnection"])
    policy = {"deleteWhileInactive": True, "inactiveTopicDeleteMode": "delete_when_no_subscriptions"}
    eu.admin.post(f"/namespaces/{namespace}/inactiveTopicPolicies", policy)
    unreplicated = new_namespace(eu, inactive_topic_policies=policy)
    for _ in range(2):  # So that a whole round of the cleanup has run.
        eu.admin.put(f"/persistent/{unreplicated}/unwanted")
        wait_until(lambda: not topics_in(eu, unreplicated))
    assert topics_in(eu, namespace) == ["orders"]

    regions.link("us", "eu").heal()
    send(us, topic, ["after"])
    settle(us, topic)
    settle(eu, topic)
    assert eu.admin.get(f"/persistent/{topic}/stats")["backlogSize"] == 0
    assert held(us, topic) == ["before", "after"]
    assert f"deleted persistent://{topic}," not in eu.brokers[0].log()


def on_metadata(cluster, work):
    async def opened():
        store = await SqliteMetadataStore.open(cluster.data_dir / "metadata.db")
        try:
            return await work(store)
        finally:
            await store.close()

    return asyncio.run(opened())


def test_a_cluster_leaves_a_namespace_that_holds_pulsars_system_topics(regions, namespace, topic):
    us, eu = regions
    events = TopicName.parse(f"{namespace}/__change_events")

    async def leave_behind(store):
        """As a takeover finds it: Pulsar replicates this topic too."""
        await store.put(paths.log(events), b"")
        await store.put(paths.cursor(events, "pulsar.repl.us"), CursorRecord(ledger=-1).SerializeToString())

    on_metadata(eu, leave_behind)
    send(us, topic, ["one"])
    settle(us, topic)
    assert eu.admin.get(f"/persistent/{namespace}/__change_events/internalStats")["cursors"]
    for cluster in regions:
        cluster.admin.post(f"/namespaces/{namespace}/replication", ["us"])
    wait_until(lambda: replicator(us, topic, "eu") is None)

    eu.admin.delete(f"/persistent/{topic}", force=True)
    eu.admin.delete(f"/namespaces/{namespace}")
    assert on_metadata(eu, lambda store: store.children(paths.logs_of(events.namespace))) == []
    assert metric(eu, "pulsar_replication_disconnected_count", namespace=namespace) == 0
    assert "__change_events" not in us.brokers[0].log()
    assert held(us, topic) == ["one"]

"""Migrating a region of a replicated namespace."""

import pytest

from tests.moves.migration.conftest import assert_no_crash
from tests.support.messaging import publish, receive, stored, subscribe, texts
from turnout.testing import clusters, operations, traffic, wait_until

KEEP = {"defaultRetentionTimeInMinutes": -1, "defaultRetentionSizeInMB": -1}
NAMES = ("us", "eu", "us2", "eu2")
MODES = ["drain", "carry"]

pytestmark = pytest.mark.slow


def one_storage(folder):
    """A carry then leaves Spark nothing to copy."""
    return KEEP | {"bookkeeperMetadataServiceUri": f"file://{folder}/ledgers"}


@pytest.fixture(scope="module")
def shared_regions(tmp_path_factory):
    with clusters(names=NAMES, linked=True, settings=one_storage(tmp_path_factory.mktemp("storage"))) as running:
        yield running
        assert_no_crash(*running)


@pytest.fixture
def regions(shared_regions):
    yield shared_regions
    for cluster in shared_regions:
        for link in cluster.links.values():
            link.heal()


@pytest.fixture
def namespace(regions, request):
    name = f"tenant{abs(hash(request.node.name))}/shop"
    regions.replicate(name, among=("us", "eu"))
    return name


def waits(blue, migration):
    return [reason for each in blue.admin.get(f"/migrations/{migration}")["topics"] for reason in each["waitingFor"]]


def backlog(cluster, topic, remote):
    return cluster.admin.get(f"/persistent/{topic}/stats")["replication"][remote]["replicationBacklog"]


def start_stuck(regions, topic, source, remote, words):
    """The first word reaches the remote. Returns the producer, once the link is ready to be cut."""
    producer = regions[source].client().create_producer(topic, send_timeout_millis=0, batching_enabled=False)
    producer.send(words[0].encode())
    wait_until(lambda: backlog(regions[source], topic, remote) == 0)
    return producer


def cut_off(regions, remote, *sources):
    for source in sources:
        regions.link(source, remote).cut()


def heal(regions):
    for cluster in regions:
        for link in cluster.links.values():
            link.heal()


@pytest.mark.parametrize("mode", MODES)
def test_the_proposal_s_example(regions, namespace, mode):
    us, eu, us2, _ = regions
    topic = f"{namespace}/orders"
    producer = start_stuck(regions, topic, "us", "eu", ["msg1"])
    cut_off(regions, "eu", "us", *(["us2"] if mode == "carry" else []))  # In a drain, green could overtake.
    producer.send(b"msg2")
    migration = operations.start(us, us2, namespace, mode)
    if mode == "drain":
        wait_until(lambda: waits(us, migration) == ["cluster 'eu' to take 1 entry"])
    else:
        operations.reach(us, migration, "RENAME")
    producer.send_async(b"msg3", None)
    publish(eu.client(), topic, ["from eu"])
    wait_until(lambda: "from eu" in stored(us2.client(), topic))  # Incoming replicators do not wait.
    assert mode == "carry" or "msg3" not in stored(us2.client(), topic)
    heal(regions)
    operations.reach(us, migration)
    reader = subscribe(eu.client(), topic)
    assert texts(receive(reader, 4)) == ["msg1", "from eu", "msg2", "msg3"]
    assert eu.admin.get(f"/namespaces/{namespace}/replication") == ["eu", "us2"]


@pytest.mark.parametrize("mode", MODES)
def test_both_regions_migrate_at_once(regions, namespace, mode):
    us, eu, us2, eu2 = regions
    topic = f"{namespace}/orders"
    producers = {
        "us": start_stuck(regions, topic, "us", "eu", ["us1"]),
        "eu": start_stuck(regions, topic, "eu", "us", ["eu1"]),
    }
    cut_off(regions, "eu", "us", "us2")
    cut_off(regions, "us", "eu", "eu2")
    for name, producer in producers.items():
        producer.send(f"{name}2".encode())
    moves = [(blue, operations.start(blue, green, namespace, mode)) for blue, green in ((us, us2), (eu, eu2))]
    for blue, migration in moves:
        operations.reach(blue, migration, "DRAIN", "RENAME")
    for name, producer in producers.items():
        producer.send_async(f"{name}3".encode(), None)
    heal(regions)
    for blue, migration in moves:
        operations.reach(blue, migration)
    for blue in (us, eu):
        consumer, seen = subscribe(blue.client(), topic), []
        while len(set(seen)) < 6:
            consumer.acknowledge(message := consumer.receive(60_000))
            seen.append(message.data().decode())
        for name in producers:
            assert [text for text in seen if text.startswith(name)] == [f"{name}{number}" for number in (1, 2, 3)]
    for green in (us2, eu2):
        assert green.admin.get(f"/namespaces/{namespace}/replication") == ["eu2", "us2"]


def test_a_dead_region_can_be_forced_past(regions, namespace):
    us, eu, us2, _ = regions
    producer = start_stuck(regions, topic := f"{namespace}/orders", "us", "eu", ["a"])
    cut_off(regions, "eu", "us", "us2")
    producer.send(b"b")
    migration = operations.start(us, us2, namespace, "drain")
    wait_until(lambda: waits(us, migration))
    us.admin.post(f"/migrations/{migration}/force", {"cluster": "eu"})
    producer.send(b"c")
    operations.reach(us, migration)
    heal(regions)
    wait_until(lambda: sorted(stored(eu.client(), topic)) == ["a", "b", "c"])


@pytest.mark.parametrize("shared", [False, True], ids=["separate stores", "shared store"])
def test_one_tenant_of_a_mesh_moves_to_a_green_with_another_name(shared, tmp_path):
    mesh, options = ["asia", "eu", "us"], {"settings": one_storage(tmp_path), "shared_configuration_store": shared}
    with clusters(names=(*mesh, "us2"), linked=True, **options) as regions:
        asia, eu, us, us2 = regions
        for cluster in [us] if shared else (asia, eu, us):
            for tenant in ("acme", "other"):
                cluster.admin.put(f"/tenants/{tenant}", {"allowedClusters": mesh})
                cluster.admin.put(
                    f"/namespaces/{tenant}/shop", {"replication_clusters": mesh, "allowed_clusters": mesh}
                )
        publish(us.client(), "other/shop/orders", "a")
        with (
            traffic(us, "acme/shop/orders", rate=50) as home,
            traffic(eu, "acme/shop/orders", rate=50, subscriptions={}) as abroad,
        ):
            migration = operations.start(us, us2, "acme")
            home.cluster = us2
            operations.reach(us, migration)
            publish(us.client(), "other/shop/orders", "b")
            publish(us.client(), "acme/shop/orders", ["from a late client"])
            wait_until(lambda: stored(asia.client(), "other/shop/orders") == ["a", "b"])
            us.stop()
            home.wait_for_progress()
            abroad.wait_for_progress()
        for cluster in (asia, eu, us2):
            for route in ("replication", "allowedClusters"):
                assert cluster.admin.get(f"/namespaces/acme/shop/{route}") == ["asia", "eu", "us2"]
            assert cluster.admin.get("/tenants/acme")["allowedClusters"] == ["asia", "eu", "us2"]
        assert eu.admin.get("/namespaces/other/shop/replication") == mesh
        assert home.reread() == home.receipts
        assert home.anomalies() == []
        total = home.receipts + abroad.receipts + 1
        clients = [cluster.client() for cluster in (asia, eu, us2)]
        wait_until(lambda: [len(stored(client, "acme/shop/orders")) for client in clients] == [total] * 3)
        assert_no_crash(*regions)

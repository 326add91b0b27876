"""PIP-321, on three clusters that share a configuration store."""

import pulsar
import pytest

from tests.support.messaging import receive, subscribe, texts
from tests.support.peer import Peer, entry, send_frame
from tests.support.refusals import refusal
from tests.support.regions import held, metric, new_namespace, partitions, replicator, send, settle, topics_in
from turnout.protocol.frames import encode
from turnout.protocol.pb import wire_pb2 as wire
from turnout.testing import wait_until

REGIONS = {"names": ("one", "two", "three"), "shared_configuration_store": True}


@pytest.fixture
def namespace(regions):
    """Replicated to `one` alone, and allowed on `two` as well."""
    return new_namespace(regions["one"], replication_clusters=["one"], allowed_clusters=["one", "two"])


@pytest.fixture
def admin(regions):
    return regions["one"].admin


@pytest.fixture
def peers(admin):
    """`three` sends clients to `one`."""
    admin.post("/clusters/three/peers", ["one"])
    yield
    admin.post("/clusters/three/peers", [])


def test_the_proposals_example_for_a_topic(regions, namespace, topic):
    one, two, _ = regions
    one.admin.put(f"/persistent/{topic}")
    one.admin.post(f"/persistent/{topic}/replication", ["one", "two"])
    send(one, topic, ["from one"])
    send(one, f"{namespace}/other", ["stays"])
    settle(one, topic)
    send(two, topic, ["from two"])
    settle(two, topic)
    assert held(one, topic) == held(two, topic) == ["from one", "from two"]
    assert topics_in(two, namespace) == ["orders"]


def test_the_proposals_example_for_a_message(regions, namespace, topic):
    one, two, _ = regions
    send(one, topic, ["stays"])
    assert replicator(one, topic, "two") is None
    assert topics_in(two, namespace) == []
    send(one, topic, ["goes"], replication_clusters=["one", "two"])
    send(one, topic, ["stays too"])
    wait_until(lambda: replicator(one, topic, "two"))
    settle(one, topic)
    assert held(two, topic) == ["goes"]


def test_allowed_clusters_default_to_the_replication_clusters_and_are_not_stored(regions, admin):
    path = f"/namespaces/{new_namespace(regions['two'])}"
    assert admin.get(f"{path}/allowedClusters") == admin.get(f"{path}/replication") == ["two"]
    admin.post(f"{path}/replication", ["two", "three"])
    assert admin.get(f"{path}/allowedClusters") == ["three", "two"]
    assert admin.get(path)["allowed_clusters"] == []


@pytest.mark.parametrize("body", [["one", "three"], {"clusterIds": ["one", "three"]}])
def test_allowed_clusters_are_set_in_either_form(admin, namespace, body):
    admin.post(f"/namespaces/{namespace}/allowedClusters", body)
    assert admin.get(f"/namespaces/{namespace}/allowedClusters") == ["one", "three"]
    assert admin.get(f"/namespaces/{namespace}")["allowed_clusters"] == ["one", "three"]


@pytest.mark.parametrize(
    ("clusters", "status", "words"),
    [
        (["two"], 400, "must include all replication clusters"),
        ([], 400, "must include its replication clusters"),
        ("one", 400, "invalid request body"),
        (["one", "barred"], 403, "may not use 'barred'"),
        (["one", "nowhere"], 404, "do not exist: 'nowhere'"),
        (["one", "three"], 409, "as a peer"),
        (["one", "global"], 412, "'global' is not a cluster"),
        (["one", "a/b"], 412, "invalid cluster name"),
    ],
)
def test_each_refusal_of_allowed_clusters_changes_nothing(admin, namespace, peers, clusters, status, words):
    if "barred" not in admin.get("/clusters"):
        admin.put("/clusters/barred")
    error = refusal(admin.post, f"/namespaces/{namespace}/allowedClusters", clusters)
    assert (error.status, words in error.reason) == (status, True), error.reason
    assert admin.get(f"/namespaces/{namespace}/allowedClusters") == ["one", "two"]


@pytest.mark.parametrize(("name", "status"), [("public/none", 404), ("none/none", 404), ("public/a b", 412)])
def test_allowed_clusters_of_what_is_no_namespace(admin, name, status):
    assert refusal(admin.get, f"/namespaces/{name}/allowedClusters").status == status
    assert refusal(admin.post, f"/namespaces/{name}/allowedClusters", ["one"]).status == status


def test_replication_clusters_stay_within_the_allowed_ones_at_each_level(admin, namespace, topic):
    admin.put(f"/persistent/{topic}")
    for path in (f"/namespaces/{namespace}", f"/persistent/{topic}"):
        assert refusal(admin.post, f"{path}/replication", ["one", "three"]).status == 400
        assert refusal(admin.post, f"{path}/replication", ["one", "nowhere"]).status == 403
        assert refusal(admin.post, f"{path}/replication", []).status == 412
    lists = {"replication_clusters": ["one", "two"], "allowed_clusters": ["one"]}
    assert refusal(admin.put, "/namespaces/public/refused", lists).status == 400
    admin.post(f"/persistent/{topic}/replication", ["one", "two"])
    assert "orders" in refusal(admin.post, f"/namespaces/{namespace}/allowedClusters", ["one"]).reason


def test_a_list_that_no_one_set_binds_nothing(regions, admin):
    topic = f"{new_namespace(regions['one'])}/orders"
    admin.put(f"/persistent/{topic}")
    admin.post(f"/persistent/{topic}/replication", ["one", "three"])
    assert admin.get(f"/persistent/{topic}/replication") == ["one", "three"]
    admin.delete(f"/persistent/{topic}/replication")
    assert admin.get(f"/persistent/{topic}/replication") is None
    assert admin.get(f"/persistent/{topic}/replication", applied=True) == ["one"]


def test_a_tenant_keeps_every_cluster_that_a_namespace_or_topic_uses(admin):
    admin.put("/tenants/shop", {"allowedClusters": ["one", "two", "three"]})
    admin.put("/namespaces/shop/a", {"allowed_clusters": ["one", "two"]})
    admin.put("/namespaces/shop/b")
    admin.put("/persistent/shop/b/orders")
    admin.post("/persistent/shop/b/orders/replication", ["one", "three"])
    for kept, user in ((["one", "three"], "shop/a"), (["one", "two"], "shop/b/orders")):
        error = refusal(admin.post, "/tenants/shop", {"allowedClusters": kept})
        assert (error.status, user in error.reason) == (409, True)


def test_a_cluster_in_neither_list_creates_and_serves_nothing(regions, namespace, topic):
    one, _, three = regions
    assert refusal(three.admin.put, f"/persistent/{topic}").status == 412
    assert refusal(three.admin.put, f"/persistent/{topic}/partitions", 2).status == 412
    one.admin.put(f"/persistent/{topic}/partitions", 2)
    assert "not served by cluster 'three'" in refusal(three.admin.get, f"/lookup/v2/topic/persistent/{topic}").reason
    assert refusal(three.admin.post, f"/persistent/{topic}/createMissedPartitions").status == 412
    with pytest.raises(pulsar.NotAllowedError):
        three.shared_client.create_producer(topic)
    assert topics_in(three, namespace) == []


def test_no_partition_appears_on_a_cluster_that_may_not_serve_the_topic(regions):
    one, _, three = regions
    topic = f"{(namespace := new_namespace(one))}/orders"
    one.admin.put(f"/persistent/{topic}/partitions", 2)
    one.admin.post(f"/persistent/{topic}/replication", ["one", "three"])
    wait_until(lambda: "not served" in ((replicator(one, f"{topic}-partition-1", "three") or {}).get("failure") or ""))
    assert topics_in(three, namespace) == []


def test_a_removed_cluster_keeps_its_data_turns_clients_away_and_can_be_cleaned_up(regions, admin):
    one, two, _ = regions
    topic = f"{(namespace := new_namespace(one, replication_clusters=['one', 'two']))}/orders"
    send(two, topic, ["shared"])
    settle(two, topic)
    regions.link("two", "one").cut()
    send(two, topic, ["unsent"])
    subscribe(two.shared_client, topic)
    admin.post(f"/namespaces/{namespace}/replication", ["one"])
    wait_until(lambda: not two.admin.get(f"/persistent/{topic}/stats")["subscriptions"]["sub"]["consumers"])
    regions.link("two", "one").heal()
    assert "not served" in replicator(two, topic, "one")["failure"]

    admin.post(f"/namespaces/{namespace}/replication", ["one", "two"])
    settle(two, topic)
    assert held(one, topic) == held(two, topic) == ["shared", "unsent"]

    admin.post(f"/namespaces/{namespace}/replication", ["one"])
    wait_until(lambda: "not served" in (replicator(two, topic, "one")["failure"] or ""))
    two.admin.delete(f"/persistent/{topic}", force=True)
    wait_until(lambda: replicator(one, topic, "two") is None)
    assert topics_in(two, namespace) == []


def test_a_client_is_sent_to_a_peer_that_serves_the_namespace(regions, namespace, topic, peers):
    one, _, three = regions
    one.admin.post("/clusters/one", {"serviceUrl": one.admin_url, "brokerServiceUrl": one.service_url})
    try:
        one.admin.put(f"/persistent/{topic}/partitions", 2)
        consumer = subscribe(one.shared_client, topic)
        send(three, topic, ["via three"])
        assert texts(receive(consumer, 1)) == ["via three"]
        assert three.admin.get(f"/lookup/v2/topic/persistent/{topic}")["brokerUrl"] == one.service_url
        assert partitions(three, topic) == 2
        assert topics_in(three, namespace) == []
    finally:
        one.admin.post("/clusters/one", regions.link("two", "one").urls)


def test_peers_must_exist_and_share_no_namespace(admin, peers):
    assert admin.get("/clusters/three/peers") == ["one"]
    assert refusal(admin.post, "/clusters/three/peers", ["three"]).status == 412
    assert refusal(admin.post, "/clusters/three/peers", ["nowhere"]).status == 412
    assert refusal(admin.put, "/namespaces/public/peers", {"replication_clusters": ["one", "three"]}).status == 409


def test_a_python_message_for_a_disallowed_cluster_is_stored_counted_and_not_sent_there(regions, namespace, topic):
    one, two, three = regions
    before = metric(one, "turnout_replication_disallowed_messages_total", outcome="withheld")
    send(one, topic, ["one"], replication_clusters=["two", "three"])
    wait_until(lambda: replicator(one, topic, "two"))
    settle(one, topic)
    assert held(one, topic) == held(two, topic) == ["one"]
    assert topics_in(three, namespace) == []
    assert metric(one, "turnout_replication_disallowed_messages_total", outcome="withheld") == before + 1
    assert f"a message names 'three', which {namespace} is not allowed on" in one.brokers[0].log()


def test_a_java_message_for_a_disallowed_cluster_is_refused_in_its_turn(regions, topic):
    one = regions["one"]
    java = Peer(one.service_url, greet=False)
    java.write(encode(connect=wire.Connect(client_version="Pulsar-Java-v4.2.4", protocol_version=21)))
    java.expect("connected")
    java.produce(topic)
    sent = [entry("before", 0), entry("refused", 1, replicate_to=["three"]), entry("after", 2)]
    java.write(b"".join(send_frame(data, number) for number, data in enumerate(sent)))
    assert java.expect("send_receipt").sequence_id == 0
    error = java.expect("send_error")
    assert (error.sequence_id, error.code, "'three'" in error.reason) == (1, wire.NOT_ALLOWED, True)
    assert java.expect("send_receipt").sequence_id == 2
    java.close()
    assert held(one, topic) == ["before", "after"]

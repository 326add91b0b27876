"""Who may produce and consume, with the official client."""

import pulsar
import pytest

from tests.cli.conftest import Admin
from tests.support.messaging import receive, texts
from tests.support.peer import entry, send_frame
from tests.support.refusals import status_of
from tests.support.secure_peer import code_of, log_in
from turnout.protocol.pb import wire_pb2 as wire
from turnout.testing import wait_until


@pytest.fixture
def client_of(cluster, vault):
    clients = []

    def opened(role, url=None):
        clients.append(cluster.client(url, vault.login(role)))
        return clients[-1]

    yield opened
    for client in clients:
        client.shutdown()


@pytest.fixture
def boss(cluster, vault, monkeypatch):
    """`turnout admin`, as the tenant's admin."""
    monkeypatch.setenv("TURNOUT_AUTH_PLUGIN", "token")
    monkeypatch.setenv("TURNOUT_AUTH_PARAMS", vault.login("boss").parameters)
    monkeypatch.setenv("TURNOUT_TLS_TRUST_CERT_PATH", vault.trust_path)
    return Admin(cluster.admin_url)


def refused(call, *arguments, **options):
    try:
        call(*arguments, **options).close()
    except pulsar.AuthorizationError:
        return True
    return False


def owner_of(cluster, topic):
    return cluster.admin.get(f"/lookup/v2/topic/persistent/{topic}")["brokerUrlTls"]


@pytest.mark.parametrize("lookup", ["binary", "https"])
def test_each_role_does_what_it_was_granted_and_no_more(cluster, client_of, topic, lookup):
    writer, reader = (
        client_of(role, cluster.admin_url if lookup == "https" else None) for role in ("writer", "reader")
    )
    consumer = reader.subscribe(topic, "sub")
    writer.create_producer(topic).send(b"one")
    assert texts(receive(consumer, 1)) == ["one"]

    assert refused(reader.create_producer, topic)
    assert refused(writer.subscribe, topic, "other")
    assert refused(writer.create_reader, topic, pulsar.MessageId.earliest)
    assert not refused(client_of("boss").create_producer, topic)


def test_a_refused_client_creates_no_topic(cluster, client_of, namespace, topic):
    assert refused(client_of("stranger").create_producer, topic)
    assert refused(client_of("stranger").create_producer, f"{namespace}-missing/topic")
    with pytest.raises(pulsar.TopicNotFound):
        client_of("stranger").create_producer("no-such-tenant/any/topic")
    assert cluster.admin.get(f"/persistent/{namespace}") == []


def test_a_grant_on_a_topic_covers_its_partitions_and_goes_with_it(boss, client_of, namespace, topic):
    boss(f"topics create-partitioned-topic {topic} -p 3")
    boss(f"topics grant-permission {topic} --role guest --actions produce")
    assert boss(f"topics permissions {topic}") == ["guest    [produce]", "reader    [consume]", "writer    [produce]"]
    guest = client_of("guest")
    assert not refused(guest.create_producer, topic)
    assert refused(guest.create_producer, f"{namespace}/other")

    assert "See the grants on its namespace" in boss.fails(f"topics revoke-permission {topic} --role writer")
    boss(f"topics delete-partitioned-topic {topic}")
    assert wait_until(lambda: refused(guest.create_producer, topic))


def test_a_wildcard_stands_for_one_end_of_a_role(boss, client_of, namespace, topic):
    boss(f"namespaces grant-permission {namespace} --role 'app.*' --actions produce")
    boss(f"namespaces grant-permission {namespace} --role '*@shop' --actions produce")
    roles = ["app.one", "ann@shop", "my-app.one", "ann@shop.evil"]
    assert [refused(client_of(role).create_producer, topic) for role in roles] == [False, False, True, True]


def test_a_revocation_closes_that_roles_clients_and_no_others(cluster, boss, client_of, namespace, topic):
    def attached():
        stats = cluster.admin.get(f"/persistent/{topic}/stats")
        consumers = [name for name, each in stats["subscriptions"].items() if each["consumers"]]
        return sorted([*consumers, *(each["producerName"] for each in stats["publishers"])])

    boss(f"namespaces grant-permission {namespace} --role temp --actions produce,consume")
    assert boss.json(f"namespaces permissions {namespace}")["temp"] == ["consume", "produce"]
    temp = client_of("temp")
    kept = [temp.subscribe(topic, "temp-sub"), temp.create_producer(topic, "temp-producer")]
    kept.append(client_of("reader").subscribe(topic, "sub"))

    boss(f"namespaces grant-permission {namespace} --role temp --actions produce")
    wait_until(lambda: attached() == ["sub", "temp-producer"])
    boss(f"namespaces revoke-permission {namespace} --role temp")
    wait_until(lambda: attached() == ["sub"])

    kept.append(client_of("boss").create_producer(topic, "boss-producer"))
    cluster.admin.post(f"/tenants/{namespace.split('/')[0]}", {"adminRoles": [], "allowedClusters": ["standalone"]})
    wait_until(lambda: attached() == ["sub"])
    assert "admins of tenant" in boss.fails(f"namespaces permissions {namespace}")


def test_a_revocation_ends_a_topic_watcher(cluster, vault, boss, namespace, topic):
    owner, watch = owner_of(cluster, topic), {"namespace": namespace, "pattern": ".*", "watcher_id": 0}
    with log_in(owner, vault.login("writer")) as revoked, log_in(owner, vault.login("reader")) as kept:
        revoked.produce(topic)
        for peer in (revoked, kept):
            peer.ask("watch_topics", "watch_success", **watch)
        boss(f"namespaces revoke-permission {namespace} --role writer")
        revoked.expect("close_producer")
        for name in ("first", "second"):
            boss(f"topics create {namespace}/{name}")
            assert kept.expect("watch_update").added == [f"persistent://{namespace}/{name}"]
        assert revoked.take_all() == []


def test_a_subscription_can_be_kept_for_some_roles(cluster, vault, boss, client_of, namespace, topic):
    boss(f"namespaces grant-permission {namespace} --role billing --actions consume")
    boss(f"namespaces grant-subscription-permission {namespace} --subscription invoices --roles billing")
    assert boss(f"namespaces subscription-permission {namespace}") == ["invoices    [billing]"]
    reader = client_of("reader")
    assert not refused(client_of("billing").subscribe, topic, "invoices")
    assert wait_until(lambda: refused(reader.subscribe, topic, "invoices"))
    skip = f"/persistent/{topic}/subscription/invoices/skip_all"
    assert wait_until(lambda: status_of(vault.admin(cluster, "reader").post, skip) == 403)

    boss(f"namespaces revoke-subscription-permission {namespace} --subscription invoices --role billing")
    assert not refused(reader.subscribe, topic, "invoices")

    boss(f"namespaces set-subscription-auth-mode {namespace} -m Prefix")
    assert boss(f"namespaces get-subscription-auth-mode {namespace}") == ["Prefix"]
    assert wait_until(lambda: refused(reader.subscribe, topic, "invoices"))
    assert not refused(reader.subscribe, topic, "reader-invoices")


def test_a_producer_cannot_subscribe_by_the_way_or_pass_for_a_replicator(cluster, vault, topic):
    with log_in(owner_of(cluster, topic), vault.login("writer")) as peer:
        for fields in ({"initial_subscription": "sub"}, {"name": "pulsar.repl.eu-->standalone"}):
            assert code_of(peer, peer.request("producer", topic=topic, producer_id=0, **fields)) == wire.AUTHORIZATION
        peer.produce(topic)
        peer.write(send_frame(entry("forged", replicated_from="eu", origin_log="log", origin_ledger=2**40)))
        assert peer.frame()[0] is None
    assert cluster.admin.get(f"/persistent/{topic}/internalStats")["numberOfEntries"] == 0


def test_a_close_does_not_overtake_the_request_that_waits_for_its_permission(cluster, vault, topic):
    with log_in(owner_of(cluster, topic), vault.login("writer")) as peer:
        peer.write(peer.request("producer", topic=topic, producer_id=0) + peer.request("close_producer", id=0))
        assert {peer.reply()[0], peer.reply()[0]} <= {"success", "error", "producer_success"}
        assert cluster.admin.get(f"/persistent/{topic}/stats")["publishers"] == []


@pytest.mark.parametrize("body", [["write"], "produce", {"produce": True}, None])
def test_a_grant_of_something_unknown_is_refused(cluster, namespace, body):
    assert status_of(cluster.admin.post, f"/namespaces/{namespace}/permissions/ann", body) == 400
    assert "ann" not in cluster.admin.get(f"/namespaces/{namespace}/permissions")

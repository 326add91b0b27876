"""What `backup`, `restore` and `backups` refuse, and what a restore leaves alone."""

import re
import select
import socket

import cramjam
import pulsar
import pytest

from tests.clients.drivers import driven
from tests.support import regions, switching
from tests.support.archiving import (
    FOR_EVER,
    Commands,
    assert_no_crash,
    flipped,
    segment_of,
    settings_for,
)
from tests.support.messaging import numbers, path, publish, receive, stored, subscribe, texts
from tests.support.object_stores import SECRET_KEY, contents
from tests.support.switching import homes, ledgers, read_all
from turnout.client.admin import AdminClient
from turnout.model import json_records
from turnout.model.archives import ArchiveKind
from turnout.model.backups import BackupContents
from turnout.net.urls import local_url
from turnout.protocol.entries import crc32c
from turnout.storage.archive import layout
from turnout.testing import clusters, operations, standalone, wait_until

pytestmark = [pytest.mark.jvm, pytest.mark.timeout(600)]
BACKUPS = ArchiveKind.BACKUPS
SOAK, SEAWEEDFS = pytest.mark.soak, pytest.param("seaweedfs", marks=pytest.mark.compat)
PATIENCE_S = 20
"""Less than the time after which a broker gives up on a request that hangs."""


def fill(cluster, *topics):
    for topic in topics:
        subscribe(client := cluster.client(), topic).close()
        publish(client, topic, numbers(70))


def back_up(commands, cluster, store):
    return commands.result("backup", "--source", cluster.admin_url, "--to", store.url)


def segments_of(store, backup):
    """The first of each ledger of its only topic, in order."""
    stored = cramjam.zstd.decompress(store.read(key := f"backups/contents/{backup}"))
    (topic,) = layout.decode(memoryview(stored), BackupContents, key).topics
    return [segment_of(store, each.stored_id, BACKUPS) for each in topic.ledgers]


def restore(cluster, store, *more):
    return ("restore", "--from", store.url, "--target", cluster.admin_url, *more)


@pytest.mark.parametrize("object_store", ["moto", SEAWEEDFS], indirect=True)
def test_a_wrong_bucket_or_secret_is_reported_before_spark_is_asked(object_store, request, tmp_path):
    with standalone() as cluster, socket.create_server(("127.0.0.1", 0)) as spark:
        fill(cluster, "t")
        commands = Commands(f"sc://127.0.0.1:{spark.getsockname()[1]}", tmp_path)
        mistakes = [("s3://no-such-bucket/prefix", SECRET_KEY, "the bucket does not exist|Check the bucket's name")]
        if request.node.callspec.params["object_store"] == "seaweedfs":  # moto takes any secret.
            mistakes.append((object_store.url, "a-mistyped-secret", "refuses access"))
        for url, secret, reason in mistakes:
            for command in (
                ("backup", "--source", cluster.admin_url, "--to", url),
                ("restore", "--target", cluster.admin_url, "--from", url),
                ("backups", "verify", "--at", url),
            ):
                (said,) = commands.failure(*command, AWS_SECRET_ACCESS_KEY=secret).splitlines()
                assert url in said
                assert re.search(reason, said)
                assert secret not in said + cluster.brokers[0].log()
        assert select.select([spark], [], [], 0)[0] == []
        assert object_store.sizes() == {}


@pytest.mark.parametrize("object_store", ["folder", pytest.param("moto", marks=SOAK), SEAWEEDFS], indirect=True)
def test_one_topic_is_restored_none_is_replaced_and_a_newer_format_is_refused(object_store, master, commands):
    with standalone(settings=settings_for(master)) as cluster:
        fill(cluster, "a", "b", "c")
        backup, before = back_up(commands, cluster, object_store)["id"], read_all(cluster, "a")
        for topic in "ab":
            cluster.admin.delete(path(topic), force=True)
        assert "persistent://public/default/c exists here" in commands.failure(*restore(cluster, object_store))
        assert regions.topics_in(cluster, "public/default") == ["c"]

        manifest = object_store.read(key := f"backups/manifests/{backup}")
        formats = (b'"format":%d' % number for number in (json_records.FORMAT, json_records.FORMAT + 1))
        newer = manifest.partition(b"\n")[2].replace(*formats)
        object_store.write(key, b"%08x\n%b" % (crc32c(newer), newer))
        only_a = restore(cluster, object_store, "--scope", "persistent://public/default/a")
        for command in (only_a, ("backups", "prune", "--at", object_store.url, "--keep", 1)):
            said = commands.failure(*command)
            assert backup in said
            assert "upgrade" in said.lower()
        object_store.write(key, manifest)

        assert commands.result(*only_a)["topics"] == ["persistent://public/default/a"]
        assert regions.topics_in(cluster, "public/default") == ["a", "c"]
        assert read_all(cluster, "a") == before
        assert_no_crash(cluster)


@pytest.mark.parametrize(
    "object_store", [pytest.param("folder", marks=SOAK), pytest.param("moto", marks=SOAK), SEAWEEDFS], indirect=True
)
def test_a_damaged_or_missing_object_is_named_and_neither_served_nor_skipped(object_store, master, commands):
    with clusters(names=("old", "new"), settings=settings_for(master)) as (old, new):
        fill(old, "t")
        _, damaged, missing, _ = segments_of(object_store, back_up(commands, old, object_store)["id"])
        whole = contents(object_store)
        object_store.write(damaged, flipped(whole[damaged]))
        object_store.delete(missing)
        for command in (("backups", "verify", "--at", object_store.url), restore(new, object_store, "--wait")):
            said = commands.failure(*command)
            assert f"{object_store.url}/{damaged} is damaged" in said
            assert f"{object_store.url}/{missing} is missing" in said
        assert [each["state"] for each in new.admin.get("/backups")["restores"]] == ["FAILED"]
        consumer = subscribe(new.client(), "t")
        assert texts(receive(consumer, 20)) == numbers(20)
        with pytest.raises(pulsar.Timeout):
            consumer.receive(200)

        commands.result("backup", "--source", old.admin_url, "--to", object_store.url, "--reread")
        assert texts(receive(consumer, 50)) == numbers(20, 70)
        first = commands.result("backups", "list", "--at", object_store.url)["backups"][0]["id"]
        assert commands.result(*restore(new, object_store, "--backup", first, "--wait"))["status"]["state"] == "DONE"
        assert homes(new, "t") == {"default"}
        assert_no_crash(old, new)


@pytest.mark.parametrize("object_store", [pytest.param("moto", marks=SOAK), SEAWEEDFS], indirect=True)
def test_restored_topics_take_messages_while_the_backup_does_not_answer(object_store, master, commands):
    settings = settings_for(master) | {"brokerDeduplicationEnabled": True}
    with clusters(names=("old", "new"), brokers=2, settings=settings) as (old, new):
        subscribe(old.client(), "t").close()
        publish(old.client(), "t", numbers(70), key=str)
        old.admin.put(f"{path('t')}/compaction")
        wait_until(lambda: old.admin.get(f"{path('t')}/compaction")["status"] == "SUCCESS", 60)
        back_up(commands, old, object_store)
        object_store.front.hang("/ledgers/")
        commands.result(*restore(new, object_store))
        admin, client = (
            AdminClient(new.admin_url, timeout_s=PATIENCE_S),
            new.client(operation_timeout_seconds=PATIENCE_S),
        )
        tail, producer = client.create_reader("t", pulsar.MessageId.latest), client.create_producer("t")
        (other,) = set(new.brokers) - set(operations.owners_of(new, "t"))
        admin.put(f"/namespaces/{operations.bundle_of(new, 't')}/unload", destinationBroker=other.id)
        producer.send(b"70")
        assert tail.read_next(PATIENCE_S * 1000).data() == b"70"
        assert admin.get(f"{path('t')}/stats")["subscriptions"]["sub"]["msgBacklog"] == 71
        assert admin.get(f"{path('t')}/internalStats")["numberOfEntries"] == 71
        assert [each["state"] for each in admin.get("/backups")["restores"]] == ["COPYING"]
        object_store.front.mend()
        commands.result(*restore(new, object_store, "--wait", "--skip-existing"))
        assert texts(receive(subscribe(client, "t"), 71)) == numbers(71)
        assert_no_crash(old, new)


@SOAK
def test_what_is_consumed_or_deleted_during_a_backup_is_in_it_all_the_same(new_store, master, commands):
    store = new_store("moto")
    with clusters(names=("old", "new"), settings=settings_for(master)) as (old, new):
        fill(old, "consumed", "deleted")
        before = {topic: read_all(old, topic) for topic in ("consumed", "deleted")}
        originals = [each["storedLedgerId"] for topic in before for each in ledgers(old, topic)]
        store.front.hang("GET .*/index")
        running = commands.start("backup", "--source", old.admin_url, "--to", store.url)
        running.wait_for(lambda: store.front.struck)
        old.admin.delete(path("deleted"), force=True)
        old.admin.post(f"{path('consumed')}/subscription/sub/skip_all")
        wait_until(lambda: len(ledgers(old, "consumed")) == 1)
        store.front.mend()
        running.finish()
        switching.wait_until_deleted(old.settings["bookkeeperMetadataServiceUri"], originals)
        commands.result(*restore(new, store))
        assert {topic: read_all(new, topic) for topic in before} == before


@SOAK
@pytest.mark.parametrize("is_namesake", [True, False])
def test_a_rehearsal_touches_neither_the_live_cluster_nor_its_peer(is_namesake, new_store, master, commands):
    """The rehearsal's cluster knows both of the others, and can reach them."""
    store, settings, topic = new_store("folder"), settings_for(master), "shop/global/orders"
    with clusters(names=("us", "eu"), settings=settings, linked=True) as live:
        (us, eu), link = live, live.link("us", "eu")
        live.replicate("shop/global")
        for region in live:
            region.admin.post("/namespaces/shop/global/retention", FOR_EVER)
        subscribe(us.client(), topic, replicate_subscription_state_enabled=True).close()
        publish(us.client(), topic, numbers(30))
        regions.settle(us, topic)
        link.cut()
        publish(us.client(), topic, numbers(30, 50))  # The backup's replicator still owes these.
        back_up(commands, us, store)
        before = {region: (region.admin.get("/namespaces/shop/global"), read_all(region, topic)) for region in live}
        with standalone(settings=settings | ({"clusterName": "us"} if is_namesake else {})) as rehearsal:
            for region in live[is_namesake:]:
                urls = {"serviceUrl": region.admin_url, "brokerServiceUrl": region.service_url}
                rehearsal.admin.put(f"/clusters/{region.name}", urls)
            done = commands.result(*restore(rehearsal, store, "--wait"))
            assert any("replicated to eu" in note.replace("'", "") for note in done["notes"])
            publish(client := rehearsal.client(), topic, ["rehearsed"])
            assert stored(client, topic) == [*numbers(50), "rehearsed"]
            assert rehearsal.admin.get(f"/persistent/{topic}/stats")["replication"] == {}
            client.close()
            rehearsal.admin.delete(f"/persistent/{topic}", force=True)
            assert_no_crash(rehearsal)
        assert {it: (it.admin.get("/namespaces/shop/global"), read_all(it, topic)) for it in live} == before
        assert commands.result("backups", "verify", "--at", store.url)["faults"] == []
        link.heal()
        regions.settle(us, topic)
        assert stored(eu.client(), topic) == numbers(50)


@pytest.mark.parametrize(
    ("language", "storage"),
    [
        pytest.param("java", "files", marks=SOAK),
        pytest.param("java", "bookies", marks=SOAK),
        pytest.param("go", "files", marks=pytest.mark.compat),
    ],
)
def test_clients_and_a_switch_take_the_huge_ids_after_a_restore(
    language, storage, new_store, master, commands, request, tmp_path
):
    store, settings = new_store("folder"), settings_for(master)
    own = request.getfixturevalue("bookkeeper_settings") if storage == "bookies" else {}
    target = request.getfixturevalue("other_bookies").uri if own else local_url(tmp_path / "ssd", "file")
    with standalone(settings=settings) as old, standalone(settings=settings | own) as new:
        fill(old, "t")
        back_up(commands, old, store)
        commands.result(*restore(new, store, "--wait"))
        new.admin.post("/namespaces/public/default/retention", FOR_EVER)
        kinds = {"shared": "Shared", "reader": "Reader", "one": "Cumulative" if language == "java" else "Exclusive"}
        with driven(language, tmp_path, new.service_url, "orders", kinds, rate=switching.SLOWLY, batch=3) as run:
            switching.register(new, "ssd", target)
            switching.run(new, "switch", target="ssd", advanceIds=True)
            run.wait_for_progress()
            switching.run(new, "evacuate", source="default")
            switching.retire(new, "default")
            run.wait_for_progress()
        assert run.anomalies() == []
        assert ledgers(new, "orders")[0]["ledgerId"] > 2**50
        assert homes(new, "t") == homes(new, "orders") == {"ssd"}
        assert read_all(new, "t") == read_all(old, "t")
        assert_no_crash(new)

"""Topics whose ledgers or cursors are too many for one request to ZooKeeper."""

import itertools
import re
from types import SimpleNamespace

import pytest

from tests.metadata.memory_backend import MemoryBackend
from tests.support.long_topics import in_store, listing, queued, write_topic
from tests.support.switching import ledgers
from turnout.client.admin import AdminClient
from turnout.cluster import paths
from turnout.cluster.ledgers.deletion_rule import Discarded, enqueue_deletion
from turnout.log.deletion import discard_log
from turnout.metadata.store import ABSENT, Delete, RequestTooLarge
from turnout.model import protobuf_records
from turnout.model.ledger_address import LedgerAddress
from turnout.protocol.names import TopicName
from turnout.protocol.pb.stored_pb2 import LedgerList
from turnout.testing import clusters, operations, standalone, wait_until

TOPIC = "persistent://public/default/long"
ROUTE = "/persistent/public/default/long"
PATH = paths.log(TopicName.parse(TOPIC))
soak = pytest.mark.soak


def deleted(cluster):
    log = "".join(broker.log() for broker in cluster.brokers)
    return sorted(map(int, re.findall(r"deleted ledger default:(\d+)", log)))


def trim(cluster):
    cluster.admin.post(f"{ROUTE}/subscription/keep/skip_all")
    wait_until(lambda: len(ledgers(cluster, "long")) == 1, 120)


def truncate(cluster):
    cluster.admin.delete(f"{ROUTE}/truncate")
    assert len(ledgers(cluster, "long")) == 1


def delete(cluster):
    cluster.admin.delete(ROUTE)
    assert cluster.admin.get("/persistent/public/default") == []


@pytest.mark.jvm
def test_a_topic_is_trimmed_although_one_request_cannot_queue_all_its_ledgers(zookeeper):
    with standalone(settings={"metadataStoreUrl": zookeeper.fresh_url()}) as cluster:
        ids = write_topic(cluster, TOPIC, 2300, old_copies=True)
        trim(cluster)
        waiting = [LedgerAddress.parse(each).stored_id for each in queued(cluster)]
        assert {*waiting, *deleted(cluster)} >= {*ids, *(2**40 + each for each in ids)}


@pytest.mark.jvm
@soak
@pytest.mark.timeout(400)
@pytest.mark.parametrize("action", [trim, truncate, delete])
def test_every_ledger_of_a_long_topic_is_deleted_once(zookeeper, action):
    with standalone(settings={"metadataStoreUrl": zookeeper.fresh_url()}) as cluster:
        ids = write_topic(cluster, TOPIC, count := 10_000, old_copies=True)
        assert [each["ledgerId"] for each in ledgers(cluster, "long")][:-1] == ids
        action(cluster)
        wait_until(lambda: len(deleted(cluster)) >= 2 * count and not queued(cluster), 300)
        own = {*ids, *(2**40 + each for each in ids)}
        assert [each for each in deleted(cluster) if each in own] == sorted(own)


@pytest.mark.jvm
@soak
def test_a_topic_of_many_subscriptions_can_be_deleted(zookeeper):
    with standalone(settings={"metadataStoreUrl": zookeeper.fresh_url()}) as cluster:
        write_topic(cluster, TOPIC, 1, cursors=[f"{number:0100}" for number in range(6000)])
        delete(cluster)


@pytest.mark.jvm
@soak
@pytest.mark.timeout(500)
def test_a_long_topic_is_carried_and_its_old_copies_are_released(zookeeper, tmp_path):
    shared = {
        "metadataStoreUrl": zookeeper.fresh_url() + "-{cluster}",
        "bookkeeperMetadataServiceUri": f"file://{tmp_path}/ledgers",
    }
    with clusters(settings=shared) as (blue, green):
        ids = write_topic(blue, TOPIC, 10_000, old_copies=True, cursors=[f"keep-{each}" for each in range(700)])
        migration = operations.migrate(blue, green, "public/default")
        assert [each["ledgerId"] for each in ledgers(green, "long")][:10_000] == ids
        assert len(green.admin.get(f"{ROUTE}/subscriptions")) == 700
        wait_until(lambda: len(deleted(blue)) >= 10_000 and not queued(blue), 300)
        assert [each for each in deleted(blue) if not ids[-1] < each < 2**40] == [2**40 + each for each in ids]

        operations.roll_back(blue, migration)
        assert [each["ledgerId"] for each in ledgers(blue, "long")][:10_000] == ids


@pytest.mark.compat
def test_apache_pulsar_reads_a_list_that_turnout_has_compressed(apache_pulsar):
    apache_pulsar.start()
    value = protobuf_records.packed(content := listing(range(10_000), old_copies=True))
    assert len(value) < content.ByteSize() / 4
    in_store(SimpleNamespace(settings=apache_pulsar.settings), lambda store: store.put(PATH, value))
    info = AdminClient(apache_pulsar.admin_url).get(f"{ROUTE}/internal-info")
    assert [each["ledgerId"] for each in info["ledgers"]] == list(range(10_000))


class Crash(Exception):
    pass


async def test_a_deletion_that_is_cut_short_anywhere_leaves_each_ledger_listed_or_queued_and_can_be_repeated():
    """The store takes only small commits, too."""
    backend, topic, evidence = MemoryBackend(), TopicName.parse(TOPIC), Discarded("its topic was deleted")
    store, cursor_ledgers = await backend.open(), range(5000, 5600)
    cluster, commit = SimpleNamespace(store=store, storage=SimpleNamespace(first="default")), store.commit
    await store.put(PATH, protobuf_records.packed(listing(range(1200))))
    for each in cursor_ledgers:
        await store.put(f"{PATH}/{each}", b"")

    async def commit_and_crash(*operations):
        if operations[0].path == PATH and hasattr(operations[0], "value") and len(operations) > 300:
            raise RequestTooLarge("too many")
        await commit(*operations)
        raise Crash

    store.commit = commit_and_crash
    for crashes in itertools.count():
        record, cursors = await store.get(PATH), await store.children(PATH)
        content = protobuf_records.parse(LedgerList, record.value, PATH)
        doomed = [LedgerAddress.parse(each).stored_id for each in await store.children(paths.DELETION_QUEUE)]
        listed = [*(each.id for each in content.ledgers), *map(int, cursors)]
        assert sorted([*listed, *doomed]) == [*range(1200), *cursor_ledgers]
        if record.version == ABSENT:
            assert crashes > 4
            break
        assert content.ledgers[-1].id == 1199
        steps = [
            [Delete(f"{PATH}/{each}"), *enqueue_deletion(topic, [LedgerAddress("default", int(each))], evidence)]
            for each in cursors
        ]
        with pytest.raises(Crash):
            await discard_log(cluster, topic, content, record.version, evidence, steps)
    await backend.close()

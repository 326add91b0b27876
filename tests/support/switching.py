"""An operator's steps in a storage switch."""

import asyncio
import queue
from contextlib import suppress

import pytest

from turnout.client.admin import AdminError
from turnout.storage.backends import open_storage
from turnout.storage.ledger_storage import NoSuchLedger, Quorum, append_and_wait
from turnout.testing import wait_until

SMALL_LEDGERS = {
    "managedLedgerMaxEntriesPerLedger": 20,
    "managedLedgerMinLedgerRolloverTimeMinutes": 0,
    "bookieClusterSwitch.copyNiceness": 0,  # Other tests would starve it.
}
SUBSCRIPTIONS = {"billing": "Exclusive", "shipping": "Key_Shared"}
SLOWLY = 30
"""Messages a second, so that tiny ledgers do not pile up while Spark starts."""
ROOT = "/bookie-clusters"


def register(cluster, name, uri):
    cluster.admin.post(f"{ROOT}/{name}", {"metadataServiceUri": uri, "status": "STANDBY"})


def status(cluster):
    return cluster.admin.get(f"{ROOT}/status")


def settle(cluster, phase="ROLLBACK_WINDOW"):
    try:
        return wait_until(lambda: (now := status(cluster))["phase"] == phase and now, 300)
    except TimeoutError:
        pytest.fail(f"never reached {phase}: {status(cluster)}")


def run(cluster, verb, **body):
    """Starts a switch, an evacuation, a retry or a rollback, and waits for it to end with nothing failed."""
    cluster.admin.post(f"{ROOT}/{verb}", body)
    ended = settle(cluster)
    assert ended["failedLedgers"] == []
    return ended


def retire(cluster, name):
    assert cluster.admin.post(f"{ROOT}/cleanup", {"force": True})["phase"] == "DONE"
    cluster.admin.delete(f"{ROOT}/{name}")


def internals(cluster, topic):
    return cluster.admin.get(f"/persistent/public/default/{topic}/internalStats")


def ledgers(cluster, topic):
    return internals(cluster, topic)["ledgers"]


def addresses(cluster, topic):
    return {each["ledgerId"]: (each["bookieCluster"], each["storedLedgerId"]) for each in ledgers(cluster, topic)}


def leader_of(cluster):
    def find():
        with suppress(AdminError):
            found = cluster.admin.get("/brokers/leaderBroker")
            return next((each for each in cluster.brokers if each.running and each.id == found["brokerId"]), None)

    return wait_until(find, 60)


def assert_untroubled(history):
    """For traffic that has ended, during which no process died."""
    assert history.reread() == history.receipts
    assert (history.anomalies(), history.client_errors, history.reconnects) == ([], [], 0)


def homes(cluster, topic):
    """The storage clusters that hold the topic's data, cursor and schema ledgers."""
    stats = internals(cluster, topic)
    return {
        each["bookieCluster"] for each in (*stats["ledgers"], *stats["schemaLedgers"], *stats["cursors"].values())
    } - {None}


def produce(cluster, topic, payloads, **options):
    """Returns each message's id and payload, which a subscription keeps."""
    client = cluster.client()
    client.subscribe(topic, "keep", **options).close()
    producer = client.create_producer(topic, block_if_queue_full=True, **options)
    receipts = queue.SimpleQueue()
    for payload in payloads:
        producer.send_async(payload, lambda result, id_: receipts.put((result.name, str(id_))))
    results, ids = zip(*(receipts.get(timeout=60) for _ in payloads), strict=True)
    assert set(results) == {"Ok"}
    sent = list(zip(ids, payloads, strict=True))
    producer.close()
    return sent


def read_all(cluster, topic, **options):
    import pulsar

    reader, found = cluster.client().create_reader(topic, pulsar.MessageId.earliest, **options), []
    while reader.has_message_available():
        message = reader.read_next(30_000)
        found.append((str(message.message_id()), message.value()))
    reader.close()
    return found


def on_storage(uri, work):
    async def opened():
        storage = await open_storage(uri, may_create=True)
        try:
            return await work(storage)
        finally:
            await storage.close()

    return asyncio.run(opened())


def write_strangers(uri, count):
    """Fills a storage cluster's first ids, as another cluster of brokers would."""

    async def write(storage):
        for _ in range(count):
            writer = await storage.create(ledger_id := await storage.allocate_id(), {}, Quorum(1, 1, 1))
            await append_and_wait(writer, b"stranger %d" % ledger_id)
            await writer.seal()
            yield ledger_id

    async def write_all(storage):
        return [ledger_id async for ledger_id in write(storage)]

    return on_storage(uri, write_all)


def level_ids(*uris):
    """Lifts each cluster's generator to the highest of them, so that they go on to issue the same ids."""
    # BookKeeper's can only jump to a multiple of 2**32, so one may overshoot the other.
    while len(next_ids := {on_storage(uri, lambda storage: storage.next_id()) for uri in uris}) > 1:
        for uri in uris:
            on_storage(uri, lambda storage: storage.advance_ids(max(next_ids)))


def wait_until_deleted(uri, ids):
    async def is_gone(storage, ledger_id):
        try:
            await storage.describe(ledger_id)
        except NoSuchLedger:
            return True
        return False

    async def are_gone(storage):
        return all([await is_gone(storage, each) for each in ids])

    wait_until(lambda: on_storage(uri, are_gone), 60)


def stored_ledgers(uri, ids):
    """The description and entries of those that exist."""

    async def read(storage):
        found = {}
        for ledger_id in ids:
            try:
                described = await storage.describe(ledger_id)
            except NoSuchLedger:
                continue
            found[ledger_id] = (
                described,
                [e async for group in storage.scan(ledger_id, described.entries) for e in group],
            )
        return found

    return on_storage(uri, read)

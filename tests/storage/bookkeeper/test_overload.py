"""Bookies that are overloaded, or that take smaller entries than they are offered."""

import asyncio
import itertools
import struct
import threading
from contextlib import closing

import pulsar
import pytest

from tests.storage.bookkeeper.steps import ensemble_of, metadata_of, operation, with_status
from tests.storage.bookkeeper_backend import BookKeeperBackend
from tests.storage.ledger_steps import append, in_groups, numbered, read_all, send, start
from tests.support.jvm.bookies import BookieCluster
from tests.support.peer import Peer, entry, send_frame
from tests.support.switching import internals
from turnout.errors import StorageError
from turnout.storage.bookkeeper import protocol
from turnout.storage.bookkeeper.protocol import BookieStatus
from turnout.storage.ledger_storage import Quorum
from turnout.testing import standalone, wait_until

pytestmark = pytest.mark.jvm
ALONE, ALL_THREE = Quorum(1, 1, 1), Quorum(3, 3, 3)
STOCK_QUEUE = 10_000
SMALL_FRAME_BYTES = 2**20


@pytest.fixture(scope="module")
def small_bookie(shared_zookeeper, tmp_path_factory):
    """One bookie with short queues and a low frame limit. No other can take its place."""
    settings = {
        "maxPendingAddRequestsPerThread": 20,
        "maxPendingReadRequestsPerThread": 5,
        "numReadWorkerThreads": 1,
        "numHighPriorityWorkerThreads": 1,
        "nettyMaxFrameSizeBytes": SMALL_FRAME_BYTES,
    }
    folder = tmp_path_factory.mktemp("small")
    with BookieCluster(shared_zookeeper.start(), folder, f"/{folder.name}/ledgers", 1, settings) as cluster:
        yield cluster


@pytest.fixture
async def small(zookeeper, small_bookie):
    backend = BookKeeperBackend(small_bookie.start(), ALONE)
    yield backend
    await backend.close()


async def test_short_queues_slow_down_writes_copies_recoveries_and_reads_and_fail_none(small):
    storage, entries = await small.open(), numbered(1000)
    ledger_id, writer = await start(storage, ALONE)
    assert set(await asyncio.gather(*(send(writer, entries[at : at + 100]) for at in range(0, 1000, 100)))) == {None}
    assert await read_all(await small.open(), ledger_id) == entries

    await storage.create_copy(copy_id := await storage.allocate_id(), {}, ALONE)
    assert (await storage.write_copy(copy_id, in_groups(entries, 1000))).entries == 1000
    for last in (0, 1):  # Single reads, and batches.
        reads = (storage.read(copy_id, at, at + last, 2**10) for at in range(500))
        assert await asyncio.gather(*reads) == [entries[at : at + last + 1] for at in range(500)]


async def test_all_ledgers_together_keep_less_in_flight_than_a_stock_bookie_queues(relayed):
    storage, unanswered, most = await relayed.open(timeout_s=120), set(), 0

    def on_request(request):
        nonlocal most
        unanswered.add(request[24:40])
        most = max(most, len(unanswered))
        return request

    async def on_reply(reply):
        if len(unanswered) > 1000 and not had_time.is_set():
            await had_time.wait()
        unanswered.discard(reply[8:24])
        return reply

    had_time, relay = asyncio.Event(), relayed.relays["b0"]
    for name in ("b1", "b2"):
        relayed.unregister(name)
    writers = [(await start(storage, ALONE))[1] for _ in range(4)]
    relay.on_request, relay.on_reply = on_request, on_reply
    asyncio.get_running_loop().call_later(1, had_time.set)
    sends = [send(writer, numbered(500)) for _ in range(6) for writer in writers]
    assert set(await asyncio.gather(*sends)) == {None}
    assert 1000 < most < STOCK_QUEUE / 2


async def test_only_what_was_refused_is_sent_again_and_no_bookie_is_replaced(relayed):
    storage, entries = await relayed.open(), numbered(300)
    ledger_id, writer = await start(storage, Quorum(2, 2, 2))
    relay, added = relayed.relays[(await ensemble_of(storage, ledger_id))[0]], []
    refusing, refuse = set(range(0, 300, 7)), with_status(BookieStatus.TOO_MANY_REQUESTS)

    def on_reply(reply):
        (entry_id,) = struct.unpack_from(">q", reply, 16)
        added.append(entry_id)
        return refuse(reply) if entry_id in refusing and added.count(entry_id) == 1 else reply

    relay.on_reply = on_reply
    await append(writer, entries)
    await writer.seal()
    assert sorted(added) == sorted([*range(300), *refusing])
    assert len((await metadata_of(storage, ledger_id)).segments) == 1


async def test_a_recovery_waits_for_an_overloaded_bookie(relayed):
    storage, entries = await relayed.open(), numbered(40)
    ledger_id, _ = await start(storage, ALL_THREE, entries)
    for relay in relayed.relays.values():
        turns = itertools.cycle([with_status(BookieStatus.TOO_MANY_REQUESTS), *[lambda reply: reply] * 3])
        relay.on_reply = lambda reply, turns=turns: next(turns)(reply)
    assert await read_all(await relayed.open(), ledger_id) == entries


@pytest.mark.parametrize("refused", ["everything", "one entry"])
async def test_a_bookie_that_stays_overloaded_is_asked_ever_less_often_and_then_replaced(relayed, refused):
    storage = await relayed.open(timeout_s=1)
    ledger_id, writer = await start(storage, Quorum(2, 2, 2))
    leaves, refusals = (await ensemble_of(storage, ledger_id))[0], []

    def on_reply(reply):
        if refused == "one entry" and reply[16:24] != bytes(8):
            return reply
        refusals.append(operation(reply))
        return with_status(BookieStatus.TOO_MANY_REQUESTS)(reply)

    relayed.relays[leaves].on_reply = on_reply
    first = send(writer, numbered(100))
    while not first.done():
        send(writer, [b"more"])
        await asyncio.wait([first], timeout=0.02)
    assert await first is None
    assert leaves not in await ensemble_of(storage, ledger_id)
    assert set(refusals) == {protocol.ADD}
    assert len(refusals) < 400


async def test_an_entry_that_is_too_large_fails_its_own_ledger_and_no_other(relayed):
    storage, largest = await relayed.open(), 5 * 2**20 + 10 * 2**10 - 64
    (ledger_id, writer), (_, neighbour) = [await start(storage, ALL_THREE, [b"first"]) for _ in range(2)]
    sends = [send(writer, [each]) for each in (bytes(largest), bytes(largest + 1), b"later")]
    while not sends[-1].done():
        await append(neighbour, [b"unharmed"])
    fits, too_large, later = await asyncio.gather(*sends)
    assert fits is None
    assert f"an entry of {largest + 1} bytes is too large for bookie" in str(too_large)
    assert "Raise nettyMaxFrameSizeBytes" in str(too_large)
    assert later
    assert (await writer.seal()).entries == 2
    assert [len(each) for each in await read_all(storage, ledger_id)] == [5, largest]

    await storage.create_copy(copy_id := await storage.allocate_id(), {}, ALL_THREE)
    with pytest.raises(StorageError, match="is too large for bookie"):
        await storage.write_copy(copy_id, in_groups([bytes(6 * 2**20)], 1))


async def test_the_largest_entry_is_measured_and_is_stored(small, backend):
    storage = await small.open()
    while (limit := await storage.max_entry_bytes(5 * 2**20)) > SMALL_FRAME_BYTES:
        await asyncio.sleep(0.05)
    assert limit == SMALL_FRAME_BYTES - protocol.MAX_ADD_OVERHEAD_BYTES
    _, writer = await start(storage, ALONE, [bytes(limit)])
    assert "is too large for bookie" in str(await send(writer, [bytes(SMALL_FRAME_BYTES)]))
    assert await (await backend.open()).max_entry_bytes(5 * 2**20 - 100) is None


def test_a_burst_of_small_sends_and_a_short_pause_of_a_bookie_cost_no_ledger(bookkeeper_settings, bookies):
    count = 60_000
    quorums = {f"managedLedgerDefault{each}": "3" for each in ("EnsembleSize", "WriteQuorum", "AckQuorum")}
    with standalone(settings=bookkeeper_settings | quorums) as cluster:
        cluster.admin.put("/persistent/public/default/burst")
        cluster.admin.put("/persistent/public/default/burst/subscription/keeps")
        producer = cluster.client().create_producer(
            "burst", batching_enabled=False, max_pending_messages=count, send_timeout_millis=0
        )
        producer.send(b"first")
        results, all_answered = [], threading.Event()

        def note(result, _):
            results.append(result)
            if len(results) == count:
                all_answered.set()

        bookies.bookies[0].pause()
        for _ in range(count):
            producer.send_async(b"small", note)
        wait_until(lambda: internals(cluster, "burst")["pendingAddEntriesCount"] == count)
        bookies.bookies[0].resume()

        assert all_answered.wait(120)
        assert set(results) == {pulsar.Result.Ok}
        assert len(internals(cluster, "burst")["ledgers"]) == 1
        assert "are waiting" not in cluster.brokers[0].log()


def test_a_message_that_no_bookie_takes_is_refused_and_its_topic_goes_on(zookeeper, small_bookie):
    settings = {
        "metadataStoreUrl": zookeeper.fresh_url(),
        "bookkeeperMetadataServiceUri": small_bookie.start().uri,
        **{f"managedLedgerDefault{each}": "1" for each in ("EnsembleSize", "WriteQuorum", "AckQuorum")},
    }
    with standalone(settings=settings) as cluster:
        cluster.client().subscribe("large", "keeps").close()
        client, large = cluster.client(), bytes(2 * SMALL_FRAME_BYTES)
        producer = client.create_producer("large", batching_enabled=False, send_timeout_millis=20_000)
        with pytest.raises(pulsar.PulsarException) as refused:
            producer.send(large)
        assert not isinstance(refused.value, pulsar.Timeout)
        with closing(Peer(cluster.service_url)) as ignores_limits:
            ignores_limits.produce("large")
            ignores_limits.write(send_frame(entry("x" * len(large))))
            assert "Raise nettyMaxFrameSizeBytes" in ignores_limits.expect("send_error").reason
        producer.send(b"small")
        client.create_producer("large", batching_enabled=False, chunking_enabled=True).send(large)
        consumer = client.subscribe("large", "keeps")
        assert [consumer.receive(20_000).data() for _ in range(2)] == [b"small", large]
        assert len(internals(cluster, "large")["ledgers"]) == 1
        assert "are waiting" not in cluster.brokers[0].log()

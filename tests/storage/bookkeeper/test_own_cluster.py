"""What needs a cluster that no other test has touched: its first ids, and AutoRecovery, which mends every ledger."""

import asyncio

import pytest

from tests.storage.bookkeeper.steps import ensemble_of, metadata_of
from tests.storage.bookkeeper_backend import BookKeeperBackend
from tests.storage.ledger_steps import append, numbered, read_all, send, start
from tests.support.jvm.bookies import BookieCluster
from tests.support.jvm.java_client import JavaClient
from turnout.storage.ledger_storage import Fenced, Quorum

pytestmark = [pytest.mark.jvm, pytest.mark.timeout(400)]
QUORUM = Quorum(2, 2, 2)


@pytest.fixture(scope="module")
def own_bookies(shared_zookeeper, tmp_path_factory):
    with BookieCluster(shared_zookeeper.start(), tmp_path_factory.mktemp("bookies"), "/own/ledgers") as cluster:
        yield cluster


@pytest.fixture
def unopened_backend(zookeeper, own_bookies):
    return BookKeeperBackend(own_bookies.start(), QUORUM)


async def test_java_and_turnout_draw_from_the_same_short_and_long_generators(storage, own_bookies, tmp_path):
    with JavaClient(tmp_path, own_bookies.uri) as java:

        async def in_turn():
            return [await storage.allocate_id(), java.create(QUORUM), await storage.allocate_id(), java.create(QUORUM)]

        first = await storage.next_id()
        assert await in_turn() == list(range(first, first + 4))
        assert await storage.advance_ids(1000) == range(first + 4, 2**32)
        assert java.create(QUORUM) == first + 4, "a running Java client does not notice an advance"
        java.kill()
        java.start()
        assert await in_turn() == list(range(2**32, 2**32 + 4))


async def test_auto_recovery_mends_closed_and_open_ledgers_under_their_readers_and_writers(storage, other, own_bookies):
    async def start_on(bookie, *appends):
        while True:
            ledger_id, writer = await start(storage, QUORUM, *appends)
            if await ensemble_of(storage, ledger_id) in ((bookie, kept), (kept, bookie)):
                return ledger_id, writer
            await storage.delete(ledger_id)

    async def names(ledger_id):
        return {bookie for segment in (await metadata_of(storage, ledger_id)).segments for bookie in segment.bookies}

    lost, kept, spare = (bookie.id for bookie in own_bookies.bookies)
    entries = numbered(30)
    (closed, done), (busy, writer), (idle, idler) = [await start_on(lost, entries[:10]) for _ in range(3)]
    await done.seal()
    assert await read_all(other, closed) == entries[:10]  # It now remembers where the ledger was.
    own_bookies.bookie(lost).kill()
    own_bookies.bookie(lost).unregister()
    await append(writer, entries[10:20])

    with own_bookies.auto_recovery(openLedgerRereplicationGracePeriod=100, rwRereplicateBackoffMs=100):
        async with asyncio.timeout(200):
            while any([lost in await names(ledger_id) for ledger_id in (closed, busy, idle)]):
                await asyncio.sleep(0.1)

    assert isinstance(await send(idler, [b"late"]), Fenced)
    await append(writer, entries[20:])
    await writer.seal()
    assert await names(busy) == {kept, spare}
    own_bookies.bookie(kept).kill()
    assert await other.read(closed, 0, 9, 2**20) == entries[:10]
    assert await read_all(other, busy) == entries
    assert await read_all(other, idle) == entries[:10]

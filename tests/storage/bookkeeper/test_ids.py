import asyncio
import uuid

import pytest

from turnout.errors import BadRequest, StorageError
from turnout.storage.bookkeeper import id_generator
from turnout.storage.bookkeeper.store import BookieStorage

pytestmark = pytest.mark.jvm


@pytest.fixture
async def opened(zookeeper):
    """Opens clients of a cluster that has no bookies, with `nodes` under its root."""
    root, clients = f"/bare-{uuid.uuid4().hex[:8]}", []

    async def open_client(**nodes):
        with zookeeper.client() as client:
            for name, value in nodes.items():
                client.create(f"{root}/{name}", value, makepath=True)
        clients.append(await BookieStorage.open(f"zk+hierarchical://{zookeeper.address}{root}"))
        return clients[-1]

    yield open_client
    for client in clients:
        await client.close()


async def test_a_counter_that_runs_out_gives_way_to_the_next_era(opened, monkeypatch):
    monkeypatch.setattr(id_generator, "SHORT_ID_LIMIT", 3)
    storage = await opened(INSTANCEID=b"x")
    assert [await storage.allocate_id() for _ in range(7)] == [0, 1, 2, 2**32, 2**32 + 1, 2**32 + 2, 2**33]


async def test_no_id_drawn_during_an_advance_is_among_those_that_it_reserves(opened):
    storage, rival = await opened(INSTANCEID=b"x"), await opened()
    drawn = [await rival.allocate_id()]

    async def draw():
        while drawn[-1] < 2**32:
            drawn.append(await rival.allocate_id())

    reserved, *_ = await asyncio.gather(storage.advance_ids(1000), draw(), draw())
    assert reserved.stop == 2**32
    assert not [ledger_id for ledger_id in drawn if ledger_id in reserved]


async def test_a_path_that_holds_no_cluster_is_refused(opened):
    with pytest.raises(StorageError, match="has no INSTANCEID"):
        await opened()


async def test_another_layout_is_refused(opened):
    with pytest.raises(StorageError, match="LongHierarchicalLedgerManagerFactory"):
        await opened(INSTANCEID=b"x", LAYOUT=b"2\norg.apache.bookkeeper.meta.LongHierarchicalLedgerManagerFactory:1")


@pytest.mark.parametrize("uri", ["zk+flat://host/ledgers", "zk+null://host", "zk+null://a:b@c/ledgers"])
async def test_a_bad_uri_shows_a_good_one(uri):
    with pytest.raises(BadRequest, match=r"zk\+hierarchical://host:port/ledgers"):
        await BookieStorage.open(uri)

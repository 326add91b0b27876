import asyncio

import pytest

from turnout.errors import NotFound, StorageError
from turnout.net.urls import local_url
from turnout.storage.backends import open_storage
from turnout.storage.router import Location, StorageRouter


@pytest.fixture
async def registered(tmp_path):
    locations = {}
    for name in ("hdd", "ssd"):
        uri = local_url(tmp_path / name, "file")
        storage = await open_storage(uri, may_create=True)
        locations[name] = Location(uri, storage.identity)
        await storage.close()
    return locations


@pytest.fixture
async def router(registered):
    async def locate(name):
        if name not in registered:
            raise NotFound(name)
        return registered[name]

    router = StorageRouter(open_storage, locate)
    yield router
    await router.close()


async def assert_closed(storage):
    with pytest.raises(StorageError, match="closed"):
        await storage.next_id()


async def test_a_cluster_is_opened_on_first_use_and_only_once(router, registered):
    assert router.open_names == []
    (storage,) = set(await asyncio.gather(*(router.get("ssd") for _ in range(5))))
    assert storage.identity == registered["ssd"].identity
    assert router.open_names == ["ssd"]


async def test_a_name_registered_anew_leads_to_the_new_cluster(router, registered):
    old = await router.get("ssd")
    registered["ssd"] = registered["hdd"]
    assert (await router.get("ssd")).identity == registered["hdd"].identity
    await assert_closed(old)


async def test_an_unregistered_name_is_refused_even_while_open(router, registered):
    await router.get("ssd")
    del registered["ssd"]
    with pytest.raises(NotFound):
        await router.get("ssd")


async def test_another_cluster_at_the_registered_place_is_refused(router, registered):
    registered["ssd"] = Location(registered["hdd"].uri, registered["ssd"].identity)
    with pytest.raises(StorageError, match="not the registered"):
        await router.get("ssd")
    assert router.open_names == []


async def test_a_cluster_that_is_gone_is_not_created_again_and_is_used_when_it_returns(router, tmp_path):
    (tmp_path / "ssd").rename(tmp_path / "unplugged")
    with pytest.raises(StorageError, match="there is no ledger store"):
        await router.get("ssd")
    assert await (await router.get("hdd")).next_id() == 0
    (tmp_path / "unplugged").rename(tmp_path / "ssd")
    assert await (await router.get("ssd")).next_id() == 0


async def test_a_released_cluster_is_closed_and_can_be_opened_again(router):
    old = await router.get("ssd")
    await router.release("ssd")
    await assert_closed(old)
    assert await (await router.get("ssd")).next_id() == 0


async def test_closing_includes_a_cluster_that_is_still_being_opened(router):
    opening = asyncio.create_task(router.get("ssd"))
    await asyncio.sleep(0)
    await router.close()
    await assert_closed(await opening)

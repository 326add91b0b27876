import asyncio

import pytest

from tests.support.waiting import until
from turnout.metadata.cache import RecordCache
from turnout.metadata.store import Delete


def value_of(_, record):
    return record.value


async def test_a_record_is_decoded_once_until_it_changes(store):
    cache = RecordCache(store, lambda path, record: [path, record.value])
    first = await cache.get("/a")
    assert await cache.get("/a") is first
    await store.put("/a", b"new")
    assert await cache.get("/a") == ["/a", b"new"]
    await store.commit(Delete("/a"))
    assert await cache.get("/a") == first == ["/a", b""]


async def test_another_sessions_write_reaches_the_cache_and_its_listeners(store, other):
    cache, forgotten = RecordCache(store, value_of), []
    cache.listeners.append(forgotten.append)
    await cache.get("/a")
    await other.put("/a", b"new")
    await until(lambda: forgotten)
    assert forgotten == ["/a"]
    assert await cache.get("/a") == b"new"


async def test_a_read_that_a_write_overtook_is_not_kept(store):
    async def overtaken(path):
        del store.get
        record = await store.get(path)
        await store.put(path, b"new")
        return record

    await store.put("/a", b"old")
    cache, store.get = RecordCache(store, value_of), overtaken
    assert await cache.get("/a") == b"old"
    assert await cache.get("/a") == b"new"


async def test_a_full_cache_forgets_its_oldest_record(store):
    cache, forgotten = RecordCache(store, value_of, capacity=2), []
    cache.listeners.append(forgotten.append)
    await asyncio.gather(*map(cache.get, ("/a", "/b", "/c")))
    assert forgotten == ["/a"]
    await store.put("/a", b"new")
    assert forgotten.count("/a") == 1  # Its watch has gone. Those of the others may fire needlessly.
    assert await cache.get("/a") == b"new"


async def test_a_record_that_does_not_decode_fails_each_time_until_it_is_mended(store):
    cache = RecordCache(store, lambda _, record: int(record.value))
    await store.put("/a", b"junk")
    for _ in range(2):
        with pytest.raises(ValueError, match="junk"):
            await cache.get("/a")
    await store.put("/a", b"7")
    assert await cache.get("/a") == 7

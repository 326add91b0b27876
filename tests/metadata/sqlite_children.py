"""What the other processes do in the SQLite store's tests."""

import asyncio
import itertools
from pathlib import Path

from turnout.metadata.counter import Counter
from turnout.metadata.sqlite.store import SqliteMetadataStore
from turnout.metadata.store import LeaseLost, Put


async def add_and_count(path, times):
    print("ready")
    input()
    store = await SqliteMetadataStore.open(Path(path), 30)
    counter = Counter(store, "/counter")
    for _ in range(int(times)):
        await store.update("/sum", lambda record: b"%d" % (int(record.value or 0) + 1))
        print(await counter.take())
    await store.close()


async def write_pairs(path):
    store = await SqliteMetadataStore.open(Path(path), 3600)
    await store.commit(Put("/leader", b"", leased=True))
    for n in itertools.count():
        await store.commit(Put("/left", b"%d" % n), Put("/right", b"%d" % n))
        print(n)


async def lead_then_write(path, lease_s):
    store = await SqliteMetadataStore.open(Path(path), float(lease_s))
    await store.commit(Put("/leader", b"", leased=True))
    print("leading")
    await asyncio.to_thread(input)
    try:
        await store.put("/late", b"")
        print("wrote")
    except LeaseLost:
        print("refused")
    await store.lease_lost.wait()
    await store.renew_lease()
    await store.commit(Put("/back", b""))
    await store.close()

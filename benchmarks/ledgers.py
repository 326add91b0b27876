"""Writes and reads of ledgers by Turnout's client and by BookKeeper's Java client, on the same two bookies."""

import asyncio
import os
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import uvloop

from benchmarks.tables import compared, publish
from tests.support.jvm.bookies import BookieCluster
from tests.support.jvm.java_client import JavaClient
from tests.support.jvm.zookeeper import ZooKeeper
from turnout.storage.bookkeeper.store import BookieStorage
from turnout.storage.ledger_storage import Quorum

QUORUM = Quorum(2, 2, 2)
ROUNDS = 8
READ_BYTES = 2**22
LOADS = ((64 * 2**10, 1024, 128), (2**10, 20_000, 1000))
"""An entry's size, the entries in a ledger, and how many are in flight."""
BOOKIE = {"dbStorage_writeCacheMaxSizeMb": 256, "dbStorage_readAheadCacheMaxSizeMb": 128, "gcWaitTime": 5000}


class Turnout:
    def __init__(self, storage):
        self._storage = storage

    def cpu_s(self):
        return time.process_time()

    async def write(self, size, count, in_flight):
        """One entry to a call, as the Java client takes them."""
        writer = await self._storage.create(ledger_id := await self._storage.allocate_id(), {}, QUORUM)
        entry, over = [os.urandom(size)], asyncio.get_running_loop().create_future()
        unsent, unconfirmed = count - in_flight, count

        def confirm(error):
            nonlocal unsent, unconfirmed
            unconfirmed -= 1
            if (error or not unconfirmed) and not over.done():
                over.set_result(error)
            elif unsent:
                unsent -= 1
                writer.append(entry, confirm)

        for _ in range(in_flight):
            writer.append(entry, confirm)
        if error := await over:
            raise error
        await writer.seal()
        return ledger_id

    async def read(self, ledger_id, size, count):
        return sum([sum(map(len, group)) async for group in self._storage.scan(ledger_id, count, READ_BYTES)])


class Java:
    def __init__(self, client):
        self._client = client

    def cpu_s(self):
        return int(self._client.call("cpu")[0]) / 1000

    async def write(self, size, count, in_flight):
        self._client.call("flood", ledger_id := self._client.create(QUORUM), count, size, in_flight)
        self._client.close(ledger_id)
        return ledger_id

    async def read(self, ledger_id, size, count):
        return int(self._client.call("scan", ledger_id, "CRC32C", b"", READ_BYTES // size, "batch")[0])


async def timed(client, work, samples, megabytes):
    cpu_s, started = client.cpu_s(), time.perf_counter()
    result = await work
    samples.append((megabytes / (time.perf_counter() - started), (client.cpu_s() - cpu_s) * 1000 / megabytes))
    return result


async def compare(storage, java, size, count, in_flight):
    ours, peer = Turnout(storage), Java(java)
    megabytes, samples = size * count / 1e6, defaultdict(list)
    for turn in range(2 + ROUNDS):
        order = 1 if turn % 2 else -1
        for client in (ours, peer)[::order]:
            ledger_id = await timed(client, client.write(size, count, in_flight), samples["write", client], megabytes)
            await peer.read(ledger_id, size, count)  # The first reader would meet bookies that are still flushing.
            for reader in (ours, peer)[::order]:
                found = await timed(reader, reader.read(ledger_id, size, count), samples["read", reader], megabytes)
                if found != size * count:
                    raise SystemExit(f"read {found} bytes of {size * count}")
            await storage.delete(ledger_id)
        if turn < 2:  # The JVMs warm up.
            samples.clear()
    rows = []
    for verb in ("write", "read"):
        (rate, cpu), (java_rate, java_cpu) = (zip(*samples[verb, client], strict=True) for client in (ours, peer))
        cells = *compared(rate, java_rate, more_is_better=True), *compared(cpu, java_cpu, more_is_better=False)
        rows.append((f"{verb.capitalize()}, {size >> 10} KiB", *cells))
    return rows


async def run(uri, java):
    storage = await BookieStorage.open(uri)
    try:
        return [row for load in LOADS for row in await compare(storage, java, *load)]
    finally:
        await storage.close()


def main():
    jvm = {"memory_mb": 768, "full_speed": True}
    with (
        tempfile.TemporaryDirectory(prefix="turnout-ledgers-") as folder,
        ZooKeeper(Path(folder, "zookeeper")) as zookeeper,
        BookieCluster(zookeeper, Path(folder, "bookies"), count=2, settings=BOOKIE, **jvm) as bookies,
        JavaClient(Path(folder, "java"), bookies.uri, **jvm) as java,
    ):
        rows = uvloop.run(run(bookies.uri, java))
    publish(
        "ledgers", ("", "MB a second: Turnout", "Java", "Ratio", "Client CPU ms a MB: Turnout", "Java", "Ratio"), rows
    )

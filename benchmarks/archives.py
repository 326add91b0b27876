"""Backup and reading from an archive, beside a plain upload and download; the time to a restore's first message.

With any argument, `python -m benchmarks.archives` only prints what it finds.
"""

import argparse
import asyncio
import contextlib
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import count
from pathlib import Path
from typing import Final
from unittest import mock

import obstore
import pulsar
from obstore.store import from_url

from benchmarks import tables
from benchmarks.racers import Server
from benchmarks.runs import require
from benchmarks.throughput_loads import Load, drop_from_page_cache, generate
from tests.support.object_stores import seaweedfs_bucket
from turnout.model.migration_types import Scope
from turnout.pipeline.backup.job import BackupJob
from turnout.pipeline.backup.spark_environment import admin_calls, spark_environment
from turnout.pipeline.remote.admin_endpoint import Endpoint
from turnout.pipeline.spark_session import spark_session
from turnout.testing import standalone, wait_until
from turnout.testing.cluster import Cluster

MIB: Final = 2**20
LOAD: Final = Load(size=1024, batch=100)
SETTINGS: Final = {
    "managedLedgerMaxSizePerLedgerMbytes": 128,
    "managedLedgerMinLedgerRolloverTimeMinutes": 0,
    "defaultRetentionTimeInMinutes": -1,
    "defaultRetentionSizeInMB": -1,
    "offloadCheckIntervalSeconds": 1,
}
_FILES_AT_ONCE: Final = 4
_names: Final = (f"run-{number}" for number in count())


class Backlog:
    """One topic that the load generator has filled, in a cluster of its own."""

    def __init__(self, cluster: Cluster, seconds: float) -> None:
        self.cluster, self._prefix = cluster, next(_names)
        self.messages = generate(
            [Server.of(cluster.brokers[0])], LOAD, seconds, topic=self._prefix, only_send=True
        ).messages
        [self.topic] = cluster.admin.get("/persistent/public/default")
        self.path = f"/{self.topic.replace('://', '/')}"
        cluster.admin.put(f"{self.path}/unload")
        stats = cluster.admin.get(f"{self.path}/stats")
        self.size_mib, [self.subscription] = stats["storageSize"] / MIB, stats["subscriptions"]

    def files(self) -> list[Path]:
        return sorted(path for path in (self.cluster.data_dir / "ledgers" / "ledgers").iterdir() if path.stat().st_size)

    def rewind(self) -> None:
        """A new broker has nothing in any cache."""
        self.cluster.admin.post(f"{self.path}/subscription/{self.subscription}/resetcursor/0")
        self.cluster.restart()

    def read(self) -> float:
        brokers = [Server.of(self.cluster.brokers[0])]
        return generate(brokers, LOAD, 1, topic=self._prefix, only_receive=self.messages).seconds


class Store:
    """Where the objects go. `folder` has the files in which it keeps them."""

    def __init__(self, name: str, url: str, folder: Path) -> None:
        self.name, self.url, self._folder = name, url, folder

    def new_url(self) -> str:
        return f"{self.url}/{next(_names)}"

    def timed(self, work: Callable[[], object], *also_cold: Path) -> float:
        for folder in (self._folder, *also_cold):
            with contextlib.suppress(FileNotFoundError):
                drop_from_page_cache(folder)
        started_s = time.monotonic()
        work()
        return time.monotonic() - started_s

    def upload(self, url: str, files: list[Path]) -> None:
        """With the library's own multipart upload. A folder's files are synced, as they must be to count as a copy."""

        async def put(file: Path) -> None:
            await obstore.put_async(_client(url), file.name, file)
            if url.startswith("file:"):
                with Path(url.removeprefix("file://"), file.name).open("rb") as written:
                    await asyncio.to_thread(os.fsync, written.fileno())

        asyncio.run(_for_each(files, put))

    def download(self, url: str, files: list[Path]) -> None:
        """From a folder the library streams in pieces of a few KiB, which would make a slow peer. Ranges do not."""

        async def get(file: Path) -> None:
            client, size_bytes = _client(url), file.stat().st_size
            if url.startswith("file:"):
                starts = range(0, size_bytes, 4 * MIB)
                parts = (await obstore.get_range_async(client, file.name, start=at, length=4 * MIB) for at in starts)
            else:
                parts = (await obstore.get_async(client, file.name)).stream()
            require(sum([len(part) async for part in parts]) == size_bytes, f"{file.name} came back with another size")

        asyncio.run(_for_each(files, get))

    def clear(self, url: str) -> None:
        obstore.delete(client := _client(url), [each["path"] for each in obstore.list(client).collect()])


def _client(url: str) -> obstore.store.ObjectStore:
    return from_url(url, mkdir=True) if url.startswith("file:") else from_url(url)


async def _for_each(files: list[Path], work: Callable) -> None:
    async def worker() -> None:
        for file in left:
            await work(file)

    left = iter(files)
    await asyncio.gather(*(worker() for _ in range(_FILES_AT_ONCE)))


@contextlib.contextmanager
def _store(name: str) -> Iterator[Store]:
    with tempfile.TemporaryDirectory(prefix="objects-") as folder:
        if name == "folder":
            yield Store("A folder", Path(folder).as_uri(), Path(folder))
            return
        with contextlib.ExitStack() as exits:
            with mock.patch.object(tempfile, "tempdir", folder):
                bucket = exits.enter_context(seaweedfs_bucket())
            exits.enter_context(mock.patch.dict(os.environ, bucket.direct_variables))
            yield Store("SeaweedFS", bucket.url, Path(folder))


def _turnout(*arguments: str) -> None:
    done = subprocess.run(
        [sys.executable, "-m", "turnout", "pipeline", *arguments], capture_output=True, text=True, check=False
    )
    require(done.returncode == 0, done.stdout + done.stderr)


def _backup_with(spark: object, cluster: Cluster, url: str) -> None:
    environment = spark_environment(lambda: spark, "local[*]", lambda _: None, concurrency=16)
    done = asyncio.run(BackupJob(environment, admin_calls(Endpoint(cluster.admin_url)), Scope("")).run(url))
    require(not done.missing and done.copied_bytes == done.size_bytes > 0, f"the backup was {done}")


def _first_delivery_s(url: str, backlog: Backlog) -> float:
    """From the start of the command. The new cluster is stopped before it has copied much in."""
    with standalone(settings=SETTINGS) as cluster:
        client, started_s = cluster.client(), time.monotonic()
        _turnout("restore", "--from", url, "--target", cluster.admin_url)
        consumer = client.subscribe(backlog.topic, backlog.subscription, consumer_type=pulsar.ConsumerType.Exclusive)
        require(len(consumer.receive(60_000).data()) == LOAD.size, "the first message is not one that was sent")
        return time.monotonic() - started_s


def _offload(backlog: Backlog, url: str) -> None:
    admin = backlog.cluster.admin
    admin.post("/bookie-clusters/cold", {"metadataServiceUri": url, "status": "ARCHIVE"})
    admin.put("/namespaces/public/default/offloadDeletionLagMs", 0)
    admin.put("/namespaces/public/default/offloadThreshold", 0)

    def is_only_in_the_archive() -> bool:
        held = admin.get("/bookie-clusters/default")
        return held["bytes"] == held["retiredLedgers"] == 0

    wait_until(is_only_in_the_archive, 900, "the offload")


def measure(store: Store, seconds: float, rounds: int) -> dict[str, str]:
    times: dict[str, list[float]] = {}

    def note(name: str, took_s: float) -> None:
        times.setdefault(name, []).append(took_s)
        print(f"    {name}: {took_s:.2f} s", flush=True)

    with standalone(settings=SETTINGS) as little, standalone(settings=SETTINGS) as cluster:
        small, large = Backlog(little, seconds / 100), Backlog(cluster, seconds)
        print(f"{store.name}, with {large.size_mib:,.0f} MiB", flush=True)
        files, data = large.files(), cluster.data_dir
        with spark_session("backup", "local[*]", {}) as spark:
            _backup_with(spark, little, small_url := store.new_url())
            for _ in range(rounds):
                url = store.new_url()
                note("upload", store.timed(lambda url=url: store.upload(url, files), data))
                note("download", store.timed(lambda url=url: store.download(url, files)))
                store.clear(url)
                note("backup", store.timed(lambda url=url: _backup_with(spark, cluster, url), data))
                store.clear(url)
        for _ in range(rounds):
            command = ("backup", "--source", cluster.admin_url, "--to", url := store.new_url())
            note("command", store.timed(lambda command=command: _turnout(*command), data))
            store.timed(lambda: note("restore small", _first_delivery_s(small_url, small)))
            store.timed(lambda url=url: note("restore large", _first_delivery_s(url, large)))
            store.clear(url)
        for name in ("local read", "read"):
            if name == "read":
                _offload(large, store.new_url())
            for _ in range(rounds):
                large.rewind()
                store.timed(lambda name=name: note(name, large.read()), data)
    rates = {name: [large.size_mib / took_s for took_s in each] for name, each in times.items()}

    def beside(name: str, peer: str) -> str:
        return tables.compared(rates[name], rates[peer], more_is_better=True)[2]

    return {
        "Size of the topic, MiB": tables.shown(large.size_mib),
        "Plain upload, MiB a second": tables.spread(rates["upload"]),
        "Backup with Spark already running, MiB a second": tables.spread(rates["backup"]),
        "Its ratio to the upload": beside("backup", "upload"),
        "The whole backup command, MiB a second": tables.spread(rates["command"]),
        "The command's ratio to the upload": beside("command", "upload"),
        "Plain download, MiB a second": tables.spread(rates["download"]),
        "A backlog read from the archive, MiB a second": tables.spread(rates["read"]),
        "Its ratio to the download": beside("read", "download"),
        "The same backlog read before the offload, MiB a second": tables.spread(rates["local read"]),
        "Seconds from `restore` to the first message": tables.spread(times["restore large"]),
        "The same with about a hundredth of the data": tables.spread(times["restore small"]),
    }


def _measure_named(name: str, seconds: float, rounds: int) -> dict[str, dict[str, str]]:
    with _store(name) as store:
        return {store.name: measure(store, seconds, rounds)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stores", nargs="+", choices=("folder", "seaweedfs"), default=("folder", "seaweedfs"))
    parser.add_argument("--seconds", type=float, default=6, help="how long the load generator fills the topic")
    parser.add_argument("--rounds", type=int, default=3)
    given, columns = parser.parse_args(), {}
    for name in given.stores:
        # A process keeps its JVM, whose executors would have the environment of the store before.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            columns |= process.submit(_measure_named, name, given.seconds, given.rounds).result()
    rows = [[label, *(column[label] for column in columns.values())] for label in next(iter(columns.values()))]
    print(table := tables.markdown(["", *columns], rows))
    if not sys.argv[1:]:
        tables.rewrite("archives", table)


if __name__ == "__main__":
    main()

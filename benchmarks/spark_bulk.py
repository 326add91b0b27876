"""The ledger copy and the audit, beside a plain copy and checksum, at one size and at ten times that."""

import asyncio
import gc
import hashlib
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Final

import psutil
from pyspark.sql import SparkSession

from benchmarks.spark_topics import KEEP_ALL, fill
from benchmarks.tables import compared, publish, shown
from turnout.model.copy_job import CopyJob, CopyOutcome, LedgerCopy, StorageLocation
from turnout.net.urls import local_url
from turnout.pipeline.audit.job import compare_clusters
from turnout.pipeline.copy import job
from turnout.pipeline.remote.admin_endpoint import Endpoint
from turnout.pipeline.spark_session import spark_session
from turnout.storage.backends import open_storage
from turnout.storage.ledger_storage import Quorum
from turnout.testing import clusters
from turnout.testing.cluster import Cluster

MESSAGES: Final = {"warm": 20_000, "small": 50_000, "large": 500_000}
LEDGERS_OF_64_MIB: Final = {"managedLedgerMaxEntriesPerLedger": 512, "managedLedgerMinLedgerRolloverTimeMinutes": 0}


def plain_copy_s(folder: Path, size_bytes: int) -> float:
    """One process reads a cached file, takes its SHA-256, writes it and syncs."""
    with (folder / "original").open("wb") as original:
        block = os.urandom(2**20)
        original.writelines(block for _ in range(size_bytes >> 20))
        os.fsync(original.fileno())
    began, digest = time.perf_counter(), hashlib.sha256()
    with (folder / "original").open("rb") as original, (folder / "copy").open("wb") as copy:
        while block := original.read(2**20):
            digest.update(block)
            copy.write(block)
        copy.flush()
        os.fsync(copy.fileno())
    took_s = time.perf_counter() - began
    for name in ("original", "copy"):
        (folder / name).unlink()
    return took_s


def prepare_copy(spark: SparkSession, cluster: Cluster, topic: str, folder: Path) -> Callable[[], None]:
    """As a switch does it: the broker claims the ids, and Spark copies and reads back."""
    cluster.admin.put(f"/persistent/public/default/{topic}/unload")
    listed = cluster.admin.get(f"/persistent/public/default/{topic}/internalStats")["ledgers"][:-1]
    ledgers = [
        LedgerCopy(each["storedLedgerId"], each["storedLedgerId"], each["entries"], each["size"]) for each in listed
    ]

    async def locate(uri: str, claims: list[LedgerCopy]) -> StorageLocation:
        storage = await open_storage(uri, may_create=True)
        for ledger in claims:
            await storage.create_copy(ledger.target_id, {}, Quorum(1, 1, 1))
        await storage.close()
        return StorageLocation(uri, storage.identity)

    source = asyncio.run(locate(str(cluster.settings["bookkeeperMetadataServiceUri"]), []))
    target = asyncio.run(locate(local_url(Path(tempfile.mkdtemp(dir=folder), "ledgers"), "file"), ledgers))

    def copy() -> None:
        outcomes: list[CopyOutcome] = []
        job.run(spark, CopyJob("local[*]", {}, 0, 16, None, source, target, ledgers), outcomes.extend)
        if len(outcomes) != len(ledgers) or any(outcome.error for outcome in outcomes):
            raise RuntimeError(f"the copy failed: {outcomes}")

    return copy


def prepare_audit(spark: SparkSession, pair: list[Cluster], topic: str) -> Callable[[], None]:
    def audit() -> None:
        source, target = (Endpoint(cluster.admin_url) for cluster in pair)
        report = compare_clusters(lambda: spark, source, target, f"public/default/{topic}", 0)
        if not report.passed or report.topics[0].matched != MESSAGES[topic]:
            raise RuntimeError(f"the audit failed: {report}")

    return audit


def measure(spark: SparkSession, prepare: Callable[[], Callable[[], None]]) -> tuple[list[float], float, float]:
    """The seconds of each of three runs; then the driver's Python memory and its live JVM heap, in MB."""
    times = []
    for _ in range(3):
        work, began = prepare(), time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    gc.collect()
    runtime = spark._jvm.java.lang.Runtime.getRuntime()
    runtime.gc()
    return times, peak_memory_bytes() / 1e6, (runtime.totalMemory() - runtime.freeMemory()) / 1e6


def peak_memory_bytes() -> int:
    status = Path("/proc/self/status")
    if not status.exists():
        return psutil.Process().memory_info().rss
    return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024


def main() -> None:
    rows = []
    with (
        clusters(settings=KEEP_ALL | LEDGERS_OF_64_MIB) as pair,
        spark_session("benchmark", "local[*]", {}) as spark,
        tempfile.TemporaryDirectory() as scratch,
    ):
        sizes = {topic: fill(list(pair), topic, count, 1024) for topic, count in MESSAGES.items()}
        jobs = {
            "Copy": (1, partial(prepare_copy, spark, pair[0], folder=Path(scratch))),
            "Audit": (2, partial(prepare_audit, spark, list(pair))),
        }
        for name, (sides, prepare) in jobs.items():
            prepare("warm")()
            for topic in ("small", "large"):
                times, *memory_mb = measure(spark, partial(prepare, topic))
                size_mb = sizes[topic] / 1e6
                ours = [sides * size_mb / took_s for took_s in times]
                peer = [size_mb / plain_copy_s(Path(scratch), sizes[topic]) for _ in times]
                title = f"{name} of {sides * size_mb:,.0f} MB"
                rows.append((title, *compared(ours, peer, more_is_better=True), *map(shown, memory_mb)))
    heading = (
        "",
        "MB a second: Spark",
        "A plain copy",
        "Ratio",
        "The driver's peak memory, MB",
        "The JVM's live heap, MB",
    )
    publish("spark_bulk", heading, rows)

"""Publish latency during an evacuation that is limited to a quarter of the disk's speed, beside the same with none."""

import os
import statistics
import time
from pathlib import Path
from typing import Final

from benchmarks import storage_moves
from benchmarks.tables import publish, ratio, spread
from turnout.testing import standalone
from turnout.testing.cluster import Cluster
from turnout.testing.traffic_run import Traffic, traffic

MIB: Final = 2**20
RATE: Final = 500
ROUNDS: Final = 3
IDLE_S: Final = 10
COPY_S: Final = 10
MOST_MIB: Final = 1536
SETTINGS: Final = {"managedLedgerMaxSizePerLedgerMbytes": 64, "managedLedgerMinLedgerRolloverTimeMinutes": 0}


def disk_mib_per_s(folder: Path, size_mib: int = 512) -> float:
    block, started_s = os.urandom(MIB), time.monotonic()
    with (folder / "speed").open("wb") as file:
        for _ in range(size_mib):
            file.write(block)
        file.flush()
        os.fsync(file.fileno())
    speed = size_mib / (time.monotonic() - started_s)
    (folder / "speed").unlink()
    return speed


def fill(cluster: Cluster, size_mib: int) -> None:
    client, block = cluster.client(), os.urandom(64 * 1024)
    client.subscribe("archive", "keep").close()
    producer = client.create_producer("archive", block_if_queue_full=True, max_pending_messages=200)
    for _ in range(size_mib * 16):
        producer.send_async(block, lambda *_: None)
    producer.flush()
    producer.close()


def latencies_ms(history: Traffic, since_s: float, until_s: float) -> tuple[float, float]:
    """The median and the 99th percentile."""
    sends = (send for send in history.events.sends if since_s <= send.started_s < until_s)
    cuts = statistics.quantiles(((send.ended_s - send.started_s) * 1000 for send in sends), n=100)
    return cuts[49], cuts[98]


def measure() -> tuple[float, ...]:
    """The limit in MiB a second; the median and p99 of publish latency during the evacuation; and those before it."""
    with standalone(settings=SETTINGS) as cluster:
        limit = disk_mib_per_s(cluster.data_dir) / 4
        fill(cluster, min(MOST_MIB, int(limit * COPY_S)))
        storage_moves.register(cluster, "ssd")
        storage_moves.run(cluster, "switch", target="ssd", advanceIds=True)
        os.sync()
        with traffic(cluster, "orders", rate=RATE, watch_cursors=False) as history:
            idle_s = time.monotonic()
            time.sleep(IDLE_S)
            seen = storage_moves.run(cluster, "evacuate", source="default", maxBytesPerSecond=int(limit * MIB))
        if faults := history.anomalies() or history.client_errors or history.reconnects:
            raise RuntimeError(f"the evacuation disturbed its clients: {faults}")
    during = latencies_ms(history, seen["asked"], seen["ROLLBACK_WINDOW"])
    return limit, *during, *latencies_ms(history, idle_s, seen["asked"])


def main() -> None:
    limit, p50, p99, idle_p50, idle_p99 = zip(*(measure() for _ in range(ROUNDS)), strict=True)
    rows = [
        ("Publish p50, ms", spread(p50), spread(idle_p50), ratio(p50, idle_p50)),
        ("Publish p99, ms", spread(p99), spread(idle_p99), ratio(p99, idle_p99)),
        ("Limit on the copy, MiB a second", spread(limit), "", ""),
    ]
    publish("evacuation", ("", "During the evacuation", "Before it", "Ratio"), rows)

"""A topic of 10,000 ledgers on ZooKeeper and a bookie, beside a tenth of it: loaded, trimmed and deleted."""

import re
import tempfile
import urllib.request
from pathlib import Path
from typing import Final, NamedTuple

import psutil

from tests.support.jvm.bookies import BookieCluster
from tests.support.jvm.zookeeper import ZooKeeper
from tests.support.long_topics import queued, write_topic
from tests.support.peer import entry
from turnout.testing import standalone, wait_until

LEDGERS: Final = 10_000
MAX_RATIO: Final = 12
MAX_STALL_S: Final = 0.1
_ROUTE: Final = "/persistent/public/default"
_PATIENCE_S: Final = 600


class Cost(NamedTuple):
    cpu_s: float
    longest_stall_s: float


def many_ledgers(zookeeper: ZooKeeper, bookies: BookieCluster, count: int) -> Cost:
    """One topic is consumed and trimmed, and another is deleted. It ends when every ledger has left storage."""
    settings = {
        "metadataStoreUrl": zookeeper.fresh_url(),
        "bookkeeperMetadataServiceUri": bookies.uri,
        **{f"managedLedgerDefault{each}": 1 for each in ("EnsembleSize", "WriteQuorum", "AckQuorum")},
    }
    with standalone(settings=settings) as cluster:
        for name in ("trimmed", "deleted"):
            write_topic(cluster, name, count, entry=entry("x" * 100))
        (broker,) = cluster.brokers
        process = psutil.Process(broker.pid)
        cpu_s = sum(process.cpu_times()[:2])
        cluster.admin.post(f"{_ROUTE}/trimmed/subscription/keep/skip_all")
        cluster.admin.delete(f"{_ROUTE}/deleted")
        wait_until(lambda: broker.log().count("deleted ledger") >= 2 * count and not queued(cluster), _PATIENCE_S)
        cpu_s = sum(process.cpu_times()[:2]) - cpu_s
        with urllib.request.urlopen(f"{cluster.admin_url}/metrics") as reply:
            stall = re.search(r"^turnout_event_loop_lag_max_seconds\S* (\S+)", reply.read().decode(), re.MULTILINE)
        if not stall:
            raise RuntimeError("the run is void: /metrics does not tell the event loop's lag")
        return Cost(cpu_s, float(stall[1]))


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        ZooKeeper(Path(folder, "zookeeper")) as zookeeper,
        BookieCluster(zookeeper, Path(folder, "bookies"), count=1) as bookies,
    ):
        small, large = (many_ledgers(zookeeper, bookies, count) for count in (LEDGERS // 10, LEDGERS))
    print(f"Two topics of {LEDGERS:,} ledgers: {large.cpu_s:.1f} CPU s, and {small.cpu_s:.2f} at a tenth")
    print(f"Ratio {large.cpu_s / small.cpu_s:.1f} (target: at most {MAX_RATIO})")
    print(f"Longest stall {large.longest_stall_s:.3f} s (target: at most {MAX_STALL_S})")


if __name__ == "__main__":
    main()

"""A topic of 10,000 ledgers on ZooKeeper and a bookie, beside a tenth of it: loaded, trimmed and deleted."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Final

from benchmarks import growth
from benchmarks.tables import publish
from tests.support.jvm.bookies import BookieCluster
from tests.support.jvm.zookeeper import ZooKeeper
from tests.support.long_topics import queued, write_topic
from tests.support.peer import entry
from turnout.testing import standalone, wait_until

LEDGERS: Final = 10_000
_ROUTE: Final = "/persistent/public/default"
_PATIENCE_S: Final = 600


def many_ledgers(zookeeper: ZooKeeper, bookies: BookieCluster, count: int, costs: list[growth.Cost]) -> None:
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
        with growth.measuring(cluster, costs):
            cluster.admin.post(f"{_ROUTE}/trimmed/subscription/keep/skip_all")
            cluster.admin.delete(f"{_ROUTE}/deleted")
            wait_until(lambda: broker.log().count("deleted ledger") >= 2 * count and not queued(cluster), _PATIENCE_S)


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        ZooKeeper(Path(folder, "zookeeper")) as zookeeper,
        BookieCluster(zookeeper, Path(folder, "bookies"), count=1) as bookies,
    ):
        title = "Two topics of {:,} ledgers on ZooKeeper and a bookie, one trimmed and one deleted"
        publish("many_ledgers", growth.HEADING, [growth.row(title, partial(many_ledgers, zookeeper, bookies), LEDGERS)])

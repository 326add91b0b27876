"""Starts ZooKeeper and two bookie clusters for a person to try, until Ctrl-C. Their data is thrown away."""

import argparse
import signal
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.support.jvm.bookies import BookieCluster
from tests.support.jvm.jars import JarsMissing
from tests.support.jvm.process import write_properties
from tests.support.jvm.pulsar import PulsarBroker
from tests.support.jvm.zookeeper import ZooKeeper


def main():
    parser = argparse.ArgumentParser(prog="make bookies ARGS=...", description=__doc__)
    parser.add_argument("--pulsar", action="store_true", help="also start an Apache Pulsar broker on the first cluster")
    with_pulsar = parser.parse_args().pulsar
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="turnout-bookies-")))
        print(f"Starting in {folder}", file=sys.stderr)
        zookeeper = stack.enter_context(ZooKeeper(folder / "zookeeper"))
        first = stack.enter_context(BookieCluster(zookeeper, folder / "a", "/a/ledgers", 3))
        second = stack.enter_context(BookieCluster(zookeeper, folder / "b", "/b/ledgers", 2))
        settings = {
            "clusterName": "trial",
            "metadataStoreUrl": zookeeper.fresh_url(),
            "bookkeeperMetadataServiceUri": first.uri,
        }
        print(f"ZooKeeper       {zookeeper.address}")
        for name, cluster in (("A", first), ("B", second)):
            pids = " ".join(str(bookie.process.pid) for bookie in cluster.bookies)
            print(f"Bookies {name}       {cluster.uri}  (processes {pids})")
        if with_pulsar:
            broker = stack.enter_context(PulsarBroker(folder / "pulsar", zookeeper.fresh_url(), first.uri))
            print(f"Apache Pulsar   {broker.service_url} {broker.admin_url}  ({broker.metadata_url})")
            own = {"brokerServicePort": 6650, "webServicePort": 8080, "takeover.join": True}
            joining = write_properties(folder / "joining.conf", broker.settings | own)
            print(f"Join it         .venv/bin/turnout broker --config {joining}")
        print(f"Start Turnout   .venv/bin/turnout broker --config {write_properties(folder / 'broker.conf', settings)}")
        print("Ready. Ctrl-C stops everything.", flush=True)
        while True:
            time.sleep(3600)


try:
    main()
except JarsMissing as error:
    sys.exit(str(error))

"""Turnout and Apache Pulsar, set up alike for the race. Every receipt waits for a sync in both."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Final, NamedTuple

from tests.support.jvm.bookies import BookieCluster, loopback_interface
from tests.support.jvm.process import HOST, Jvm, free_port, write_properties
from tests.support.jvm.pulsar import PulsarBroker
from tests.support.jvm.zookeeper import ZooKeeper
from tests.support.supervised_brokers import SupervisedBrokers
from turnout.client.admin import AdminClient, AdminError
from turnout.testing import standalone
from turnout.testing.broker_process import BrokerProcess

PULSAR_JVM: Final = {"memory_mb": 2048, "full_speed": True}
_BOOKIE_JVM: Final = {"memory_mb": 512, "full_speed": True}
_BOOKIES: Final = {"journalMaxBackups": 0}
"""By default each bookie keeps 10 GB of journals that it no longer needs."""
_JVM_WARM_UP_S: Final = 15
"""For each load, so that the compiler has done its work."""
_EXTENSIONS: Final = "org.apache.pulsar.broker.loadbalance.extensions"
_MOVING: Final = {
    "loadManagerClassName": f"{_EXTENSIONS}.ExtensibleLoadManagerImpl",
    "loadBalancerLoadSheddingStrategy": f"{_EXTENSIONS}.scheduler.TransferShedder",
    "loadBalancerSheddingEnabled": False,
    "clusterMigrationCheckDurationSeconds": 1,
    "clusterMigrationAutoResourceCreation": True,
}
CLUSTER: Final = "standalone"
"""Every cluster's name: Pulsar migrates only between two of the same."""


class Server(NamedTuple):
    service_url: str
    admin_url: str
    pid: int
    ready_s: float = 0
    warm_up_s: float = 3

    @classmethod
    def of(cls, broker: BrokerProcess) -> "Server":
        return cls(broker.service_url, broker.admin_url, broker.pid)

    @property
    def admin(self) -> AdminClient:
        return AdminClient(self.admin_url)


class PulsarStandalone(Jvm):
    def __init__(self, folder: Path) -> None:
        arguments = ("--config", "standalone.conf", "-nfw", "-nss", "--bookkeeper-port", str(free_port()))
        super().__init__(folder, "pulsar", "org.apache.pulsar.PulsarStandaloneStarter", *arguments, **PULSAR_JVM)
        port, web_port = free_port(), free_port()
        self.service_url, self.admin_url = f"pulsar://{HOST}:{port}", f"http://{HOST}:{web_port}"
        settings = {
            "clusterName": CLUSTER,
            "bindAddress": HOST,
            "advertisedAddress": HOST,
            "brokerServicePort": port,
            "webServicePort": web_port,
            **{f"managedLedgerDefault{name}": 1 for name in ("EnsembleSize", "WriteQuorum", "AckQuorum")},
            "listeningInterface": loopback_interface(),
            "allowLoopback": True,
            "journalSyncData": True,
            "journalMaxGroupWaitMSec": 1,
            "ledgerStorageClass": "org.apache.bookkeeper.bookie.storage.ldb.DbLedgerStorage",
            "loadBalancerOverrideBrokerNicSpeedGbps": 1,
        }
        write_properties(self.folder / "standalone.conf", settings)

    def is_ready(self) -> bool:
        try:
            return "public/default" in AdminClient(self.admin_url).get("/namespaces/public")
        except AdminError:
            return False


@contextlib.contextmanager
def pulsar_standalone(folder: Path) -> Iterator[Server]:
    server = PulsarStandalone(folder)
    began_s = time.perf_counter()
    with server:
        ready_s = time.perf_counter() - began_s
        yield Server(server.service_url, server.admin_url, server.process.pid, ready_s, _JVM_WARM_UP_S)


@contextlib.contextmanager
def turnout_standalone(folder: Path) -> Iterator[Server]:
    command = [sys.executable, "-m", "turnout", "standalone", f"--data-dir={folder}", "--port=0", "--web-port=0"]
    # An installed package has its bytecode, and a clone gets it from an earlier start.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    began_s = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, env=environment
    ) as process:
        try:
            *_, service_url, admin_url = process.stdout.readline().split()
            yield Server(service_url, admin_url, process.pid, time.perf_counter() - began_s)
        finally:
            process.terminate()


@contextlib.contextmanager
def turnout_processes(count: int, settings: Mapping[str, object]) -> Iterator[list[Server]]:
    with (
        tempfile.TemporaryDirectory(prefix="turnout-") as folder,
        SupervisedBrokers(folder, count, settings) as brokers,
    ):
        yield [Server(*urls, brokers.pid_of(number)) for number, urls in enumerate(brokers.wait_until_ready())]


@contextlib.contextmanager
def bookies(folder: Path) -> Iterator[BookieCluster]:
    """Two, so that both brokers use quorums of 2/2/2."""
    with (
        ZooKeeper(folder / "zookeeper") as zookeeper,
        BookieCluster(zookeeper, folder / "bookies", count=2, settings=_BOOKIES, **_BOOKIE_JVM) as cluster,
    ):
        yield cluster


@contextlib.contextmanager
def turnout_cluster(brokers: int, storage: BookieCluster | None = None) -> Iterator[list[Server]]:
    settings: Mapping[str, object] = {}
    if storage:
        settings = {"metadataStoreUrl": storage.zookeeper.fresh_url(), "bookkeeperMetadataServiceUri": storage.uri}
    with standalone(brokers=brokers, settings=settings) as cluster:
        yield [Server.of(each) for each in cluster.brokers]


@contextlib.contextmanager
def pulsar_cluster(brokers: int, storage: BookieCluster) -> Iterator[list[Server]]:
    metadata_url, servers = storage.zookeeper.fresh_url(), []
    with contextlib.ExitStack() as running:
        for number in range(brokers):
            folder = storage.folder.with_name(f"{metadata_url.rpartition('/')[2]}-{number}")
            settings = _MOVING | {"managedLedgerCacheSizeMB": 256}
            broker = PulsarBroker(folder, metadata_url, storage.uri, CLUSTER, settings, **PULSAR_JVM)
            broker.is_set_up = bool(number)
            running.enter_context(broker)
            servers.append(Server(broker.service_url, broker.admin_url, broker.process.pid, warm_up_s=_JVM_WARM_UP_S))
        yield servers

"""Bookies. Each root in a ZooKeeper is a cluster of its own."""

import uuid
from pathlib import Path

from kazoo.exceptions import NoNodeError

from tests.support.jvm.process import HOST, Jvm, free_port, write_properties

LAYOUT = b"2\norg.apache.bookkeeper.meta.HierarchicalLedgerManagerFactory:1"


class Bookie(Jvm):
    def __init__(self, cluster, folder, settings, **jvm):
        super().__init__(folder, "bookkeeper", "org.apache.bookkeeper.server.Main", "--conf", "bk.conf", **jvm)
        self._zookeeper = cluster.zookeeper
        self.port = free_port()
        self.id = settings.get("bookieId", f"{HOST}:{self.port}")
        self._registration = f"{cluster.root}/available/{self.id}"
        own = {
            "bookiePort": self.port,
            "journalDirectories": self.folder / "journal",
            "ledgerDirectories": self.folder / "ledgers",
        }
        write_properties(self.folder / "bk.conf", cluster.settings | own | settings)

    def launch(self):
        self.unregister()
        super().launch()

    def is_ready(self):
        with self._zookeeper.client() as client:
            return client.exists(self._registration) is not None

    def unregister(self):
        """Does at once what ZooKeeper does when a dead bookie's session runs out."""
        with self._zookeeper.client() as client:
            try:
                client.delete(self._registration)
            except NoNodeError:
                return


class BookieCluster:
    """`settings` go into every bookie's `bk.conf`."""

    def __init__(self, zookeeper, folder, root="/ledgers", count=3, settings=(), **jvm):
        self.zookeeper = zookeeper
        self.folder = Path(folder)
        self.root = root
        self.uri = f"zk+hierarchical://{zookeeper.address}{root}"
        self.settings = {
            "metadataServiceUri": self.uri,
            "zkTimeout": 60_000,
            "advertisedAddress": HOST,
            "listeningInterface": loopback_interface(),
            "allowLoopback": True,
            "ledgerStorageClass": "org.apache.bookkeeper.bookie.storage.ldb.DbLedgerStorage",
            "dbStorage_writeCacheMaxSizeMb": 32,
            "dbStorage_readAheadCacheMaxSizeMb": 16,
            "dbStorage_rocksDB_blockCacheSize": 8 * 2**20,
            "nettyMaxFrameSizeBytes": 5 * 2**20 + 10 * 2**10,
            "journalPreAllocSizeMB": 1,
            "journalFlushWhenQueueEmpty": True,
            "diskUsageThreshold": 0.999,
            "diskUsageWarnThreshold": 0.998,
            "diskUsageLwmThreshold": 0.997,
            **dict(settings),
        }
        self._jvm = jvm
        with zookeeper.client() as client:
            if not client.exists(f"{root}/INSTANCEID"):
                client.create(f"{root}/available/readonly", makepath=True)
                client.create(f"{root}/LAYOUT", LAYOUT)
                client.create(f"{root}/INSTANCEID", str(uuid.uuid4()).encode())
        self.bookies = []
        for _ in range(count):
            self.add()

    def add(self, **settings):
        """Returns one more bookie, not yet started."""
        self.bookies.append(Bookie(self, self.folder / f"bookie-{len(self.bookies)}", settings, **self._jvm))
        return self.bookies[-1]

    def bookie(self, bookie_id):
        return next(bookie for bookie in self.bookies if bookie.id == bookie_id)

    def start(self):
        """Brings up every bookie that is stopped, killed or paused, side by side."""
        for bookie in self.bookies:
            if not bookie.running:
                bookie.launch()
        for bookie in self.bookies:
            bookie.start()
        return self

    def kill(self):
        for bookie in self.bookies:
            bookie.kill()

    def auto_recovery(self, **settings):
        """Returns BookKeeper's AutoRecovery daemon for this cluster, not yet started."""
        return AutoRecovery(self, self.folder / f"auto-recovery-{uuid.uuid4().hex[:8]}", settings)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_):
        self.kill()


class AutoRecovery(Jvm):
    def __init__(self, cluster, folder, settings):
        main = "org.apache.bookkeeper.replication.AutoRecoveryMain"
        super().__init__(folder, "bookkeeper", main, "--conf", "bk.conf")
        self._cluster = cluster
        write_properties(self.folder / "bk.conf", cluster.settings | {"bookiePort": free_port()} | settings)

    def is_ready(self):
        with self._cluster.zookeeper.client() as client:
            votes = f"{self._cluster.root}/underreplication/auditorelection"
            return bool(client.exists(votes) and client.get_children(votes))


def loopback_interface():
    """Without it a bookie listens on every interface."""
    return "lo" if Path("/sys/class/net/lo").exists() else "lo0"

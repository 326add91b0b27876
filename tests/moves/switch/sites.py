"""Storage clusters of each kind, and the harm that can be done to them."""

from tests.support.jvm.bookies import BookieCluster
from tests.support.switching import SMALL_LEDGERS, on_storage
from turnout.protocol.pb.bookkeeper_pb2 import CRC32
from turnout.storage.bookkeeper.ledger_manager import ledger_path
from turnout.storage.bookkeeper.ledger_metadata import LedgerMetadata


class FileSite:
    def __init__(self, folders, faults):
        self._folders = folders
        self._faults = faults
        self._down = {}
        self.settings = folders.settings | SMALL_LEDGERS
        self.uri = folders.uri
        self.destroy = folders.destroy

    def take_down(self, name, how):
        self._down[name] = f"fail-{name}" if how == "kill" else f"hang-{name}"
        self._faults.begin(self._down[name])

    def bring_back(self, name):
        self._faults.end(self._down.pop(name))

    def damage(self, name, stored_id):
        """One byte, in the middle."""
        file = self._folders.folder(name) / "ledgers" / str(stored_id)
        data = bytearray(file.read_bytes())
        data[len(data) // 2] ^= 1
        file.write_bytes(data)

    def lose(self, name, stored_id):
        (self._folders.folder(name) / "ledgers" / str(stored_id)).unlink()

    def raw(self, name, ids):
        return {each: (self._folders.folder(name) / "ledgers" / str(each)).read_bytes() for each in ids}


class BookieSite:
    """`default` and `ssd` are shared with other tests. Any other name is a cluster that has never been used."""

    def __init__(self, settings, first, second, folder, exits):
        self._clusters = {"default": first, "ssd": second}
        self._folder = folder
        self._exits = exits
        self.settings = settings | SMALL_LEDGERS

    def uri(self, name):
        if name not in self._clusters:
            root = f"/{self._folder.name}-{name}/ledgers"
            fresh = BookieCluster(self._clusters["default"].zookeeper, self._folder / name, root, 2)
            self._clusters[name] = self._exits.enter_context(fresh)
        return self._clusters[name].uri

    def destroy(self, name):
        self._clusters[name].kill()

    def take_down(self, name, how):
        for bookie in self._clusters[name].bookies:
            bookie.kill() if how == "kill" else bookie.pause()

    def bring_back(self, name):
        self._clusters[name].start()

    def damage(self, name, stored_id):
        """Names another kind of checksum in its record, so that no entry matches."""
        cluster = self._clusters[name]
        with cluster.zookeeper.client() as client:
            listing = LedgerMetadata.decode(stored_id, client.get(path := cluster.root + ledger_path(stored_id))[0])
            listing.fixed.digest = CRC32
            client.set(path, listing.encode())

    def lose(self, name, stored_id):
        on_storage(self.uri(name), lambda storage: storage.delete(stored_id))

    def raw(self, name, ids):
        """Each ledger's record in ZooKeeper, with the number of times that it was written."""
        cluster = self._clusters[name]
        with cluster.zookeeper.client() as client:
            found = {each: client.get(cluster.root + ledger_path(each)) for each in ids}
        return {each: (data, stat.version) for each, (data, stat) in found.items()}

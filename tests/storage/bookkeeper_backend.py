"""A bookie cluster, as the contract suite sees it."""

from turnout.storage.bookkeeper.store import BookieStorage


class BookKeeperBackend:
    def __init__(self, cluster, quorum):
        self.cluster = cluster
        self.quorum = quorum
        self._clients = []

    async def open(self, **options):
        self._clients.append(await BookieStorage.open(self.cluster.uri, **options))
        return self._clients[-1]

    async def close(self):
        for storage in self._clients:
            await storage.close()

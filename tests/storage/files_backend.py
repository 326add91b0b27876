"""The file store, as the contract suite sees it."""

from turnout.storage.files.store import FileStorage
from turnout.storage.ledger_storage import Quorum


class FilesBackend:
    quorum = Quorum(1, 1, 1)

    def __init__(self, folder):
        self.folder = folder / "store"
        self._clients = []

    async def open(self):
        self._clients.append(await FileStorage.open(self.folder, may_create=True))
        return self._clients[-1]

    async def close(self):
        for storage in self._clients:
            await storage.close()

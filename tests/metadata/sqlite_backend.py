"""The SQLite store, as the contract suite sees it."""

from turnout.metadata.sqlite.store import SqliteMetadataStore


class SqliteBackend:
    def __init__(self, folder):
        self.path = folder / "metadata.db"
        self._sessions = []

    async def open(self, lease_s=30):
        self._sessions.append(await SqliteMetadataStore.open(self.path, lease_s))
        return self._sessions[-1]

    async def expire(self, store):
        (store._lease_folder / store._lease.id).unlink()
        await (await self.open()).close()  # Opening a session ends the leases that have expired.

    async def close(self):
        for store in self._sessions:
            await store.close()

import asyncio

from turnout.metadata.backends import open_metadata


class ZooKeeperBackend:
    def __init__(self, server):
        self.server = server
        self.url = server.fresh_url()
        self._stores = []

    async def open(self, lease_s=60, url=None):
        self._stores.append(store := await open_metadata(url or self.url, lease_s))
        return store

    async def expire(self, store):
        await asyncio.to_thread(self.server.expire, *store.session.credentials)

    async def close(self):
        for store in self._stores:
            await store.close()

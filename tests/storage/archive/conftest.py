import pytest

from turnout.model.archives import ArchiveKind
from turnout.storage.archive.object_store import MemoryObjectStore
from turnout.storage.archive.store import ArchiveStorage


class RecordingStore(MemoryObjectStore):
    """`before` sees each request, and may wait or raise."""

    def __init__(self):
        super().__init__("memory://vault", {})
        self.requests = []

    async def before(self, method, key):
        pass

    async def request(self, method, key):
        self.requests.append((method, key))
        await self.before(method, key)


@pytest.fixture
def objects():
    return RecordingStore()


@pytest.fixture
async def archive(objects):
    storage = await ArchiveStorage.open(objects, ArchiveKind.ARCHIVE, may_create=True)
    storage.segment_bytes = 2**20
    yield storage
    await storage.close()

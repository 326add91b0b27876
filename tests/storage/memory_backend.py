"""The simulator's storage, as the contract suite sees it."""

from turnout.storage.ledger_storage import Quorum
from turnout.storage.memory import MemoryLedgers, MemoryStorage


class MemoryBackend:
    quorum = Quorum(1, 1, 1)

    def __init__(self):
        self._cluster = MemoryLedgers("in-memory")

    async def open(self):
        return MemoryStorage(self._cluster)

    async def close(self):
        """Its clients hold nothing."""

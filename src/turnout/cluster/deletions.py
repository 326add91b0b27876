"""The durable queue of doomed copies. Nothing else deletes a ledger that was ever listed.

A copy enters the queue in the same commit that takes it off the record that listed it, and never comes back.
"""

import asyncio
import logging
from collections.abc import Iterable

from turnout.cluster import paths
from turnout.metadata.store import ABSENT, Delete, MetadataStore, Put
from turnout.model import records
from turnout.model.addresses import Address
from turnout.model.errors import TurnoutError
from turnout.model.tasks import for_each, wait_for_event
from turnout.storage.router import StorageRouter

log = logging.getLogger(__name__)


def doom(copies: Iterable[Address]) -> list[Put]:
    return [Put(doomed_path(copy), records.encode(records.Versioned())) for copy in copies]


def doomed_path(copy: Address) -> str:
    return f"{paths.DOOMED}/{copy}"


class Deletions:
    def __init__(self, store: MetadataStore, router: StorageRouter) -> None:
        self._store = store
        self._router = router

    async def pending(self) -> list[Address]:
        return [Address.parse(name) for name in await self._store.children(paths.DOOMED)]

    async def delete_pending(self) -> None:
        await for_each(await self.pending(), self._delete)

    async def run(self) -> None:
        """A duty of the leader."""
        with self._store.watching(paths.DOOMED) as changed:
            while True:
                try:
                    await self.delete_pending()
                    await wait_for_event(changed, 30)
                    await asyncio.sleep(0.1)  # Lets a burst gather, and a move that doomed them finish first.
                except TurnoutError as error:
                    log.warning("cannot delete unused ledgers yet: %s", error)
                    await asyncio.sleep(2)

    async def _delete(self, copy: Address) -> None:
        storage = await self._router.get(copy.cluster)
        # Unregistering empties a cluster's queue, and its name may since have gone to another cluster.
        if (await self._store.get(doomed_path(copy))).version != ABSENT:
            await storage.delete(copy.stored_id)
            await self._store.commit(Delete(doomed_path(copy)))

"""The ledgers' records in ZooKeeper. Writers, recoverers and AutoRecovery all change them, so every change is a CAS."""

from collections.abc import Callable
from contextlib import suppress
from typing import Final

from turnout.metadata.store import ABSENT, Delete, OutcomeUnknown, Record, VersionConflict
from turnout.metadata.zookeeper.address import lineage
from turnout.metadata.zookeeper.store import ZooKeeperMetadataStore
from turnout.model.errors import MetadataError
from turnout.storage.bookies.layout import ledger_path
from turnout.storage.bookies.listing import LedgerMetadata
from turnout.storage.ledgers import LedgerExists, NoSuchLedger

_CLOSED_IN_MEMORY: Final = 1024
_ATTEMPTS: Final = 3


class LedgerManager:
    def __init__(self, store: ZooKeeperMetadataStore, cluster: str) -> None:
        self._store = store
        self._cluster = cluster
        self._closed: dict[int, LedgerMetadata] = {}

    async def add(self, listing: LedgerMetadata) -> None:
        try:
            await self._store.put(ledger_path(listing.id), listing.encode(), ABSENT)
        except VersionConflict:
            raise LedgerExists(f"{self._cluster} already has a ledger {listing.id}") from None

    async def get(self, ledger_id: int) -> LedgerMetadata:
        return self._remember(self._decode(ledger_id, await self._store.get(ledger_path(ledger_id))))

    def remembered(self, ledger_id: int) -> LedgerMetadata | None:
        """A closed ledger as it last stood. Since then it may have been deleted, or moved to other bookies."""
        listing = self._closed.get(ledger_id)
        return listing and self._remember(listing)

    async def change(self, ledger_id: int, change: Callable[[LedgerMetadata], LedgerMetadata]) -> LedgerMetadata:
        """`change` must do nothing more when it meets its own result, since a reply may be lost."""

        def rewrite(record: Record) -> bytes | None:
            after = change(before := self._decode(ledger_id, record))
            return None if after == before else after.encode()

        attempts_left = _ATTEMPTS
        while True:
            try:
                return self._remember(
                    self._decode(ledger_id, await self._store.update(ledger_path(ledger_id), rewrite))
                )
            except OutcomeUnknown:
                if not (attempts_left := attempts_left - 1):
                    raise

    async def remove(self, ledger_id: int) -> None:
        """Bookies drop the entries once they notice that the record is gone."""
        *folders, path = lineage(ledger_path(ledger_id))
        try:
            await self._store.commit(Delete(path))
        except OutcomeUnknown:
            await self._store.commit(Delete(path))
        self._closed.pop(ledger_id, None)
        # Every bookie walks all of these folders at each collection. A ledger created meanwhile keeps its own.
        with suppress(MetadataError):
            while folders and await self._store.is_leaf(folders[-1]):
                await self._store.commit(Delete(folders.pop()))

    def _decode(self, ledger_id: int, record: Record) -> LedgerMetadata:
        if record.version == ABSENT:
            self._closed.pop(ledger_id, None)
            raise NoSuchLedger(f"{self._cluster} has no ledger {ledger_id}")
        return LedgerMetadata.decode(ledger_id, record.value)

    def _remember(self, listing: LedgerMetadata) -> LedgerMetadata:
        if listing.closed:
            self._closed.pop(listing.id, None)
            self._closed[listing.id] = listing
            if len(self._closed) > _CLOSED_IN_MEMORY:
                del self._closed[next(iter(self._closed))]
        return listing

"""Reads a log's ledgers from whichever of their copies answers, and remembers those of which none does."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Final

from turnout.cluster.ledgers.listed_copy_changes import AddressChange
from turnout.cluster.ledgers.read_fallback import READ_FAILURES, ReadFallback
from turnout.errors import StorageError
from turnout.kernels.entry_range import EntryRange
from turnout.log.offset_index import Ledger
from turnout.model.ledger_address import LedgerAddress
from turnout.runtime import clock
from turnout.runtime.rates import Meter
from turnout.storage.router import StorageRouter

_REMEMBERED_S: Final = 15.0
"""Whoever waits for a ledger asks again sooner than this."""


class LedgerReader:
    """Reads one log's ledgers. A ledger that this process did not write is recovered, and so sealed, before its first
    read.
    """

    def __init__(self, router: StorageRouter, change_addresses: Callable[[AddressChange], Awaitable[None]]) -> None:
        self.fallbacks = ReadFallback()
        self.meter = Meter()
        """Counts entries, and no bytes."""
        self._change_addresses = change_addresses
        self._router = router
        self._failures: dict[int, tuple[str, float]] = {}

    def failures(self) -> dict[int, str]:
        """Why each ledger that someone waits for cannot be read."""
        if self._failures:
            since = clock.monotonic() - _REMEMBERED_S
            self._failures = {key: failure for key, failure in self._failures.items() if failure[1] > since}
        return {ledger_id: reason for ledger_id, (reason, _) in self._failures.items()}

    async def read(self, ledger: Ledger, first: int, last: int, max_bytes: int) -> EntryRange:
        try:
            entries = await self._from_any_copy(ledger, first, last, max_bytes)
        except StorageError as error:
            self._failures[ledger.id] = (str(error), clock.monotonic())
            raise
        self._failures.pop(ledger.id, None)
        self.meter.add(len(entries), 0)
        return EntryRange.of(entries).compact().with_headers()

    async def _from_any_copy(self, ledger: Ledger, first: int, last: int, max_bytes: int) -> Sequence[bytes]:
        async def read_at(copy: LedgerAddress) -> Sequence[bytes]:
            return await (await self._router.get(copy.cluster)).read(copy.stored_id, first, last, max_bytes)

        address = ledger.copies.live
        if ledger.is_gap:
            READ_FAILURES.inc()
            raise StorageError(f"the end of ledger {ledger.id} is unknown until {address.cluster!r} answers again")
        try:
            storage = await self._router.get(address.cluster)
            if ledger.readable_at != address:
                await storage.recover(address.stored_id)
                ledger.readable_at = address
            return await storage.read(address.stored_id, first, last, max_bytes)
        except StorageError as error:
            if ledger.copies.live != address:  # It was promoted, and the old copy cleaned up, under this read.
                return await self._from_any_copy(ledger, first, last, max_bytes)
            if ledger.sealed_at_ms:
                ledger.readable_at = None
            return await self.fallbacks.read(ledger.copies, error, read_at, self._change_addresses)

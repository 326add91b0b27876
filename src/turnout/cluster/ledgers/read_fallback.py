"""Reads a ledger from a retired copy when the live one fails, and records that before anyone is given the entries."""

import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Final, TypeVar

import msgspec
import prometheus_client

from turnout.cluster.ledgers.listed_copy_changes import AddressChange, ReadFailure
from turnout.errors import StorageError
from turnout.model.ledger_address import LedgerAddress, LedgerCopies
from turnout.storage.ledger_storage import Damaged, NoSuchLedger

log = logging.getLogger(__name__)
T = TypeVar("T")
READ_FAILURES: Final = prometheus_client.Counter("turnout_read_failures", "Reads that no copy of a ledger could serve.")


class ReadFallback:
    """One record's. The failure goes into that record, where it forbids the deletion of the copy that was read."""

    def __init__(self) -> None:
        self._under_way: Counter[LedgerAddress] = Counter()

    async def read(
        self,
        copies: LedgerCopies,
        error: StorageError,
        read: Callable[[LedgerAddress], Awaitable[T]],
        change: Callable[[AddressChange], Awaitable[None]],
    ) -> T:
        """`error` is what the live copy gave, and is raised if no other does better."""

        async def record(readable: LedgerAddress | None) -> None:
            await change(AddressChange(None, failures=(ReadFailure(copies.live, readable, str(error)),)))

        self._under_way[copies.live] += 1
        try:
            for retired in reversed(copies.retired):
                try:
                    found = await read(retired)
                except StorageError:
                    continue
                log.warning("ledger %s failed a read, so its copy %s is in use: %s", copies.live, retired, error)
                await record(retired)
                return found
            READ_FAILURES.inc()
            if copies.retired and isinstance(error, Damaged | NoSuchLedger):
                await record(None)
            raise error
        finally:
            self._under_way -= Counter([copies.live])

    def sparing(self, change: AddressChange) -> AddressChange:
        """Keeps the retired copies of ledgers whose failure is not recorded yet."""
        return msgspec.structs.replace(change, enqueue_retired_of=change.enqueue_retired_of.difference(self._under_way))

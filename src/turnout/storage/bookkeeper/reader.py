"""Reads confirmed entries, from whichever bookie has a sound copy."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile
from typing import Final, Generic, TypeVar

from turnout.errors import StorageError
from turnout.storage.bookkeeper import protocol
from turnout.storage.bookkeeper.bookie_watcher import QUARANTINE_S, ExpiringSet
from turnout.storage.bookkeeper.channel import Answer, BookieFailure
from turnout.storage.bookkeeper.channel_pool import ChannelKind
from turnout.storage.bookkeeper.context import ClientContext
from turnout.storage.bookkeeper.digests import BookieEntry
from turnout.storage.bookkeeper.ledger_metadata import LedgerMetadata
from turnout.storage.ledger_storage import Damaged

T = TypeVar("T")

_SPECULATIVE_READ_S: Final = 1.0
_MAX_SINGLE_READS: Final = 512
_MAX_BATCH_ENTRIES: Final = 16_384


class _PendingRead(Generic[T]):
    """Asks one bookie for each entry, and the next when that fails or is slow: BookKeeper's `PendingReadOp`.

    When `run` returns, each entry is in `found`, or every bookie that holds it has a failure in `failures`.
    """

    def __init__(
        self, holders: dict[int, list[str]], ask: Callable[[str, int, Answer[T]], None], slow: ExpiringSet
    ) -> None:
        self._untried = holders
        self._asked: dict[int, list[str]] = {entry_id: [] for entry_id in holders}
        """Only the entries that may yet be found."""
        self._ask = ask
        self._slow = slow
        self._over = asyncio.Event()
        self.found: dict[int, T] = {}
        self.failures: dict[int, list[BookieFailure]] = {}

    async def run(self) -> None:
        try:
            while self._asked:
                for entry_id, asked in list(self._asked.items()):
                    for bookie in asked:
                        self._slow.add(bookie)
                    self._ask_next(entry_id)
                timer = asyncio.get_running_loop().call_later(_SPECULATIVE_READ_S, self._over.set)
                await self._over.wait()
                timer.cancel()
                self._over.clear()
        finally:
            self._asked.clear()

    def _ask_next(self, entry_id: int) -> None:
        if self._untried[entry_id]:
            self._asked[entry_id].append(bookie := self._untried[entry_id].pop(0))
            self._ask(bookie, entry_id, partial(self._on_reply, entry_id))

    def _on_reply(self, entry_id: int, reply: T | BookieFailure) -> None:
        if entry_id not in self._asked:
            return
        if isinstance(reply, BookieFailure):
            self.failures.setdefault(entry_id, []).append(reply)
            self._asked[entry_id].remove(reply.bookie)
            self._ask_next(entry_id)
            if self._asked[entry_id]:
                return
        else:
            self.found[entry_id] = reply
        del self._asked[entry_id]
        if not self._asked:
            self._over.set()


class BookieReader:
    """Reads for all ledgers of one client. Bookies that are quarantined or have just been slow are asked last.

    It uses one batch read where it can, and otherwise a request for each entry. It raises `Damaged` only if every
    bookie of an entry says that it lacks it, or sends it corrupt.
    """

    def __init__(self, context: ClientContext) -> None:
        self._context = context
        self._slow = ExpiringSet(QUARANTINE_S)

    async def read(
        self, ledger: LedgerMetadata, first: int, last: int, max_bytes: int, usual_bytes: int
    ) -> Sequence[bytes]:
        """Returns `first`, and some that follow within `max_bytes`.

        Bookies do not know where a ledger ends, so `last` must be in it.
        """
        # A bookie's batch stops at the first entry that it lacks, and with striping that is at once.
        may_batch = ledger.quorum.write == ledger.quorum.ensemble and first < last and max_bytes >= 2 * usual_bytes
        if may_batch and (batch := await self._read_batch(ledger, first, last, max_bytes)):
            return batch
        count = max(1, min(_MAX_SINGLE_READS, last - first + 1, max_bytes // max(1, usual_bytes)))
        entries = await self.read_singly(ledger, first, count)
        limit = entries[0].ledger_bytes - len(entries[0].payload) + max_bytes
        return [entries[0].payload, *(entry.payload for entry in entries[1:] if entry.ledger_bytes <= limit)]

    async def read_singly(self, ledger: LedgerMetadata, first: int, count: int) -> list[BookieEntry]:
        """Returns `first`, and the others up to one that cannot be read."""
        channels, avoided = self._context.channels, self._avoided()

        def ask(bookie: str, entry_id: int, answer: Answer[BookieEntry]) -> None:
            channels.to(bookie, ChannelKind.READ).read(ledger.id, entry_id, ledger.codec, answer)

        wanted = {n: sorted(ledger.holders(n), key=avoided.__contains__) for n in range(first, first + count)}
        pending = _PendingRead(wanted, ask, self._slow)
        await pending.run()
        if first not in pending.found:
            raise self._error(ledger, first, pending.failures[first])
        return [pending.found[entry_id] for entry_id in takewhile(pending.found.__contains__, wanted)]

    async def _read_batch(
        self, ledger: LedgerMetadata, first: int, last: int, max_bytes: int
    ) -> Sequence[bytes] | None:
        """Returns None if a bookie is too old for batches. The bookie keeps the batch within `max_bytes`."""
        channels, avoided = self._context.channels, self._avoided()
        count = min(_MAX_BATCH_ENTRIES, ledger.last_in_segment(first, last) - first + 1)
        limit = min(protocol.USUAL_FRAME_LIMIT_BYTES, max_bytes)
        # The same bookie serves a whole ledger, so that its read-ahead is not wasted.
        holders = sorted(ledger.holders(first), key=lambda bookie: (bookie in avoided, hash((bookie, ledger.id))))
        if holders[0] in channels.without_batches.current():
            return None

        def ask(bookie: str, entry_id: int, answer: Answer[Sequence[bytes]]) -> None:
            channels.to(bookie, ChannelKind.BATCH).read_batch(ledger.id, entry_id, count, limit, ledger.codec, answer)

        pending = _PendingRead({first: list(holders)}, ask, self._slow)
        await pending.run()
        if not pending.found and channels.without_batches.current().isdisjoint(holders):
            raise self._error(ledger, first, pending.failures[first])
        return pending.found.get(first)

    def _avoided(self) -> set[str]:
        return self._context.bookie_watcher.quarantined.current() | self._slow.current()

    def _error(self, ledger: LedgerMetadata, entry_id: int, failures: list[BookieFailure]) -> StorageError:
        kind = Damaged if all(failure.absent or failure.corrupt for failure in failures) else StorageError
        return kind(
            f"cannot read entry {entry_id} of {self._context.title(ledger.id)}: {'; '.join(map(str, failures))}"
        )

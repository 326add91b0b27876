"""Reads confirmed entries, from whichever bookie has a sound copy."""

import asyncio
from collections.abc import Callable, Iterator
from functools import partial
from typing import Final

from turnout.errors import StorageError
from turnout.storage.bookkeeper import protocol
from turnout.storage.bookkeeper.bookie_watcher import GRUDGE_S, ExpiringSet
from turnout.storage.bookkeeper.channel import Answer, BookieFailure
from turnout.storage.bookkeeper.channel_pool import ChannelKind
from turnout.storage.bookkeeper.context import ClientContext
from turnout.storage.bookkeeper.digests import BookieEntry
from turnout.storage.bookkeeper.ledger_metadata import LedgerMetadata
from turnout.storage.ledger_storage import Damaged

_SECOND_OPINION_S: Final = 1.0
_MAX_SINGLE_READS: Final = 512
_MAX_BATCH_ENTRIES: Final = 16_384


class _Search:
    """Asks one bookie for each entry, and the next when that fails or is slow."""

    def __init__(
        self, holders: dict[int, list[str]], ask: Callable[[str, int, Answer], None], slow: ExpiringSet
    ) -> None:
        self._untried = holders
        self._asked: dict[int, list[str]] = {entry_id: [] for entry_id in holders}
        """Only the entries that may yet be found."""
        self._ask = ask
        self._slow = slow
        self._over = asyncio.Event()
        self.found: dict[int, list[BookieEntry]] = {}
        self.failures: dict[int, list[BookieFailure]] = {}

    async def run(self) -> None:
        try:
            while self._asked:
                for entry_id, asked in list(self._asked.items()):
                    for bookie in asked:
                        self._slow.add(bookie)
                    self._ask_next(entry_id)
                timer = asyncio.get_running_loop().call_later(_SECOND_OPINION_S, self._over.set)
                await self._over.wait()
                timer.cancel()
                self._over.clear()
        finally:
            self._asked.clear()

    def _ask_next(self, entry_id: int) -> None:
        if self._untried[entry_id]:
            self._asked[entry_id].append(bookie := self._untried[entry_id].pop(0))
            self._ask(bookie, entry_id, partial(self._hear, entry_id))

    def _hear(self, entry_id: int, reply: list[BookieEntry] | BookieFailure) -> None:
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
    def __init__(self, context: ClientContext) -> None:
        self._context = context
        self._slow = ExpiringSet(GRUDGE_S)

    async def read(
        self, ledger_metadata: LedgerMetadata, first: int, last: int, max_bytes: int, usual_bytes: int
    ) -> list[BookieEntry]:
        """Returns `first` and some that follow. Bookies do not know where a ledger ends, so `last` must be in it."""
        channels, ledger_id, codec = self._context.channels, ledger_metadata.id, ledger_metadata.codec
        shunned = self._context.bookie_watcher.suspects.current() | self._slow.current()
        # A bookie's batch stops at the first entry that it lacks, and with striping that is at once.
        if (
            ledger_metadata.quorum.write == ledger_metadata.quorum.ensemble
            and first < last
            and max_bytes >= 2 * usual_bytes
        ):
            count = min(_MAX_BATCH_ENTRIES, ledger_metadata.last_in_segment(first, last) - first + 1)
            limit = min(protocol.USUAL_FRAME_LIMIT_BYTES, max_bytes)
            # The same bookie serves a whole ledger, so that its read-ahead is not wasted.
            holders = sorted(
                ledger_metadata.holders(first), key=lambda bookie: (bookie in shunned, hash((bookie, ledger_id)))
            )
            if channels.without_batches.current().isdisjoint(holders[:1]):

                def ask_for_batch(bookie: str, entry_id: int, answer: Answer) -> None:
                    channels.to(bookie, ChannelKind.BATCH).read_batch(ledger_id, entry_id, count, limit, codec, answer)

                search = _Search({first: list(holders)}, ask_for_batch, self._slow)
                await search.run()
                if search.found or channels.without_batches.current().isdisjoint(holders):
                    return list(self._found(ledger_metadata, search, first))

        def ask(bookie: str, entry_id: int, answer: Answer) -> None:
            channels.to(bookie, ChannelKind.READ).read(ledger_id, entry_id, codec, answer)

        count = max(1, min(_MAX_SINGLE_READS, last - first + 1, max_bytes // max(1, usual_bytes)))
        wanted = {n: sorted(ledger_metadata.holders(n), key=shunned.__contains__) for n in range(first, first + count)}
        search = _Search(wanted, ask, self._slow)
        await search.run()
        return list(self._found(ledger_metadata, search, first))

    def _found(self, ledger_metadata: LedgerMetadata, search: _Search, entry_id: int) -> Iterator[BookieEntry]:
        if entry_id not in search.found:
            failures = search.failures[entry_id]
            kind = Damaged if all(failure.absent or failure.garbled for failure in failures) else StorageError
            causes = "; ".join(map(str, failures))
            raise kind(f"cannot read entry {entry_id} of {self._context.title(ledger_metadata.id)}: {causes}")
        while entry_id in search.found:
            yield from search.found[entry_id]
            entry_id += 1

"""Writes the one compacted ledger of a merged log, from those of its two parts and the entries between them.

Nothing is dropped: a key may come more than once, with its latest value last. The next compaction removes the others.
"""

from collections.abc import AsyncIterator, Sequence
from typing import Final

from turnout.cluster.ledgers import ledger_labels
from turnout.cluster.ledgers.factory import NewLedger
from turnout.cluster.ledgers.services import LedgerServices
from turnout.errors import StorageError, TurnoutError
from turnout.log import compacted_format
from turnout.log.compacted_format import CompactedEntry, CompactedLedger
from turnout.log.migration.merge_plan import LedgerPart
from turnout.model.ledger_address import LedgerCopies
from turnout.protocol.entries import header_of, without_prefixes
from turnout.protocol.names import TopicName
from turnout.protocol.positions import Position
from turnout.storage.ledger_storage import append_and_wait

_PAGE_BYTES: Final = 2**20


async def join_compacted(
    services: LedgerServices, topic: TopicName, parts: Sequence[CompactedLedger], uncompacted: Sequence[LedgerPart]
) -> tuple[NewLedger, CompactedLedger]:
    """The ledger is sealed, and the caller must list it."""
    sources = [*(_kept_in(services, part) for part in parts), _entries_in(services, uncompacted)]
    new = await services.factory.create(ledger_labels.of_compacted(topic), topic=topic)
    try:
        page, size_bytes = list[bytes](), 0
        async for kept in _in_order(sources):
            page.append(kept.pack(topic.partition_index))
            if (size_bytes := size_bytes + len(page[-1])) >= _PAGE_BYTES:
                await append_and_wait(new.writer, *page)
                page, size_bytes = [], 0
        await append_and_wait(new.writer, *page)
        sealed = await new.writer.seal()
    except TurnoutError:
        new.writer.abandon()
        await new.discard()
        raise
    return new, CompactedLedger(new.id, new.copies, sealed.entries, sealed.size_bytes)


async def _in_order(sources: list[AsyncIterator[CompactedEntry]]) -> AsyncIterator[CompactedEntry]:
    first_chunks = {source: kept for source in sources if (kept := await anext(source, None))}
    while first_chunks:
        source = min(first_chunks, key=lambda each: first_chunks[each].position)
        yield first_chunks.pop(source)
        if kept := await anext(source, None):
            first_chunks[source] = kept


async def _kept_in(services: LedgerServices, part: CompactedLedger) -> AsyncIterator[CompactedEntry]:
    async for _, stored in _read(services, part.copies, 0, part.entries):
        yield compacted_format.unpack(stored)


async def _entries_in(services: LedgerServices, ranges: Sequence[LedgerPart]) -> AsyncIterator[CompactedEntry]:
    for ledger, first, stop in ranges:
        if ledger.is_gap:
            raise StorageError(
                f"the end of ledger {ledger.id} is unknown. Bring its storage back, or give the ledger up with "
                "`turnout admin bookie-clusters skip`"
            )
        async for number, entry in _read(services, ledger.copies, first, stop):
            (entry,) = without_prefixes([entry])
            if not header_of(entry).marker_type:
                yield CompactedEntry(Position(ledger.id, number), entry)


async def _read(
    services: LedgerServices, copies: LedgerCopies, first: int, stop: int | None
) -> AsyncIterator[tuple[int, bytes]]:
    storage = await services.storage.router.get(copies.live.cluster)
    found = await storage.recover(copies.live.stored_id)
    stop = found.entries if stop is None else stop
    while first < stop:
        for entry in await storage.read(copies.live.stored_id, first, stop - 1, _PAGE_BYTES):
            yield first, entry
            first += 1

"""Finds the end of a ledger whose writer is gone, or only seems to be.

1. Mark the record, so that the writer can no longer move to other bookies.
2. Fence enough bookies that no entry can reach its ack quorum. Their last entries tell how much was confirmed.
3. Read on from there until enough bookies say that they lack an entry. These reads fence too: else a bookie that
   missed step 2 could deny having an entry, and store it a moment later.
4. Write back each entry found, unchanged, since it may be on one bookie only.
5. Close the record. Changes of bookies in step 4 appear only now, or a rival recoverer would read from a bookie
   that has not got everything yet, and end the ledger short.
"""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from typing import Final

from turnout.errors import StorageError
from turnout.kernels.entry_range import EntryRange
from turnout.storage.bookkeeper import protocol
from turnout.storage.bookkeeper.channel import BookieFailure
from turnout.storage.bookkeeper.channel_pool import ChannelKind
from turnout.storage.bookkeeper.context import ClientContext
from turnout.storage.bookkeeper.digests import BookieEntry
from turnout.storage.bookkeeper.ledger_metadata import LedgerMetadata
from turnout.storage.bookkeeper.pending_adds import LedgerEnd, PendingAdds
from turnout.storage.bookkeeper.quorums import coverage, is_fenced
from turnout.storage.bookkeeper.reader import BookieReader

_WRITE_BACK_FLAGS: Final = protocol.RECOVERY_ADD | protocol.HIGH_PRIORITY
_MAX_READ_AHEAD: Final = 256
_MAX_READ_AHEAD_BYTES: Final = 8 * 2**20


async def recover(context: ClientContext, reader: BookieReader, ledger_id: int) -> LedgerMetadata:
    ledger = await context.ledgers.change(ledger_id, LedgerMetadata.in_recovery)
    if ledger.closed:
        return ledger
    # An empty last segment tells nothing, but it began right after a confirmed entry.
    last_entries = await _last_entries(context, ledger, fence=True)
    confirmed = max([ledger.segments[-1].first - 1, *(entry.confirmed for entry in last_entries)])
    adds = PendingAdds(context, ledger, ChannelKind.RECOVERY, LedgerEnd(confirmed, 0), ledger.quorum.ack)
    try:
        async for entry in _entries_from(context, ledger, confirmed + 1):
            if entry.id == confirmed + 1:
                await adds.replace_quarantined()
            await adds.room()
            payload = EntryRange.of([entry.payload])
            before = entry.ledger_bytes - payload.size_bytes
            adds.send(
                ledger.codec.frames(entry.id, entry.confirmed, before, payload, _WRITE_BACK_FLAGS), entry.ledger_bytes
            )
        await adds.drain()
    finally:
        adds.fail(StorageError("the recovery is over"))
    end = adds.confirmed
    if end.last_entry == confirmed >= 0:
        end = LedgerEnd(confirmed, (await reader.read_singly(ledger, confirmed, 1))[0].ledger_bytes)
    # AutoRecovery may have repaired earlier segments meanwhile, so those stay as they are found.
    segments = adds.ledger.segments[len(ledger.segments) - 1 :]
    return await context.ledgers.change(ledger_id, lambda found: found.ended(*end, *segments))


async def last_stored(context: ClientContext, ledger: LedgerMetadata) -> int:
    """At or above the last confirmed entry. Fences nothing."""
    last_entries = await _last_entries(context, ledger, fence=False)
    return max([ledger.segments[-1].first - 1, *(entry.id for entry in last_entries)])


async def _last_entries(context: ClientContext, ledger: LedgerMetadata, *, fence: bool) -> list[BookieEntry]:
    """The last entries of so many bookies that no ack quorum lies among the rest."""
    bookies = ledger.segments[-1].bookies
    replies: asyncio.Queue[tuple[int, BookieEntry | BookieFailure]] = asyncio.Queue(len(bookies))

    def on_reply(slot: int, reply: BookieEntry | BookieFailure) -> None:
        replies.put_nowait((slot, reply))

    for slot, bookie in enumerate(bookies):
        channel = context.channels.to(bookie, ChannelKind.RECOVERY if fence else ChannelKind.READ)
        channel.read(ledger.id, protocol.LAST_ENTRY, ledger.codec, partial(on_reply, slot), fence)
    last_entries, answered, failures = [], set(), []
    for _ in bookies:
        slot, reply = await replies.get()
        if not isinstance(reply, BookieFailure):
            last_entries.append(reply)
        elif not (reply.absent or reply.corrupt):
            failures.append(reply)
            continue
        answered.add(slot)
        if is_fenced(answered, ledger.quorum):
            return last_entries
    verb = "fence" if fence else "find the end of"
    raise StorageError(f"cannot {verb} {context.title(ledger.id)}: {'; '.join(map(str, failures))}")


async def _entries_from(context: ClientContext, ledger: LedgerMetadata, entry_id: int) -> AsyncIterator[BookieEntry]:
    ahead = 2
    while True:
        largest = 1
        for outcome in [_ask(context, ledger, n) for n in range(entry_id, entry_id + ahead)]:
            found = await outcome
            if found is None:
                return
            if not isinstance(found, BookieEntry):
                causes = "; ".join(map(str, found))
                raise StorageError(f"cannot tell whether {context.title(ledger.id)} has entry {entry_id}: {causes}")
            yield found
            entry_id, largest = entry_id + 1, max(largest, len(found.payload))
        ahead = max(1, min(2 * ahead, _MAX_READ_AHEAD, _MAX_READ_AHEAD_BYTES // largest))


def _ask(
    context: ClientContext, ledger: LedgerMetadata, entry_id: int
) -> asyncio.Future[BookieEntry | list[BookieFailure] | None]:
    """Gives the entry, or None if it cannot have been confirmed, or why neither is known."""
    outcome: asyncio.Future[BookieEntry | list[BookieFailure] | None] = asyncio.get_running_loop().create_future()
    failures: list[BookieFailure] = []

    def on_reply(reply: BookieEntry | BookieFailure) -> None:
        if outcome.done():
            return
        if not isinstance(reply, BookieFailure):
            outcome.set_result(reply)
            return
        failures.append(reply)
        if sum(failure.absent for failure in failures) >= coverage(ledger.quorum):
            outcome.set_result(None)
        elif len(failures) == ledger.quorum.write:
            outcome.set_result(failures)

    for bookie in ledger.holders(entry_id):
        context.channels.to(bookie, ChannelKind.RECOVERY).read(ledger.id, entry_id, ledger.codec, on_reply, fence=True)
    return outcome

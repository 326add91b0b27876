"""Writes a claimed ledger: a copy of one that is sealed elsewhere.

Every attempt sends the same bytes, from entry 0, so attempts may repeat or overlap. Each keeps its changes of bookies
to itself until it closes the ledger, and so the record names only bookies that the winner has filled.
"""

from collections.abc import AsyncIterator

from turnout.model.errors import StorageError
from turnout.storage.bookies import wire
from turnout.storage.bookies.appends import LedgerEnd, PendingAdds, in_groups
from turnout.storage.bookies.context import ClientContext, as_storage_errors
from turnout.storage.bookies.links import ChannelKind
from turnout.storage.bookies.listing import CLAIMED, LedgerMetadata


async def write_copy(context: ClientContext, ledger_id: int, groups: AsyncIterator[list[bytes]]) -> LedgerMetadata:
    with as_storage_errors():
        listing = await context.catalog.get(ledger_id)
    if listing.closed:
        return listing
    if CLAIMED not in listing.labels:
        raise StorageError(f"{context.title(ledger_id)} has a writer, so it cannot be filled")
    # The original will be deleted, so the whole write quorum must have each entry, not only the ack quorum.
    appends = PendingAdds(context, listing, ChannelKind.COPY, LedgerEnd(-1, 0), acks=listing.quorum.write)
    try:
        await appends.leave_suspects()
        async for group in groups:
            await appends.check_fit(max(map(len, group), default=0))
            for part in in_groups(group):
                await appends.room()
                last, size_bytes = appends.sent
                frames = listing.codec.frames(last + 1, -1, size_bytes, part, wire.PAST_FENCE)
                appends.send(frames, size_bytes + sum(map(len, part)))
        await appends.drain()
    finally:
        appends.fail(StorageError("the copy is over"))
    with as_storage_errors():
        segments = appends.listing.segments
        return await context.catalog.change(ledger_id, lambda found: found.ended(*appends.confirmed, *segments))

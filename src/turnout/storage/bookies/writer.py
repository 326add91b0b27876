"""The one writer of an open ledger."""

from collections.abc import Callable
from contextlib import suppress

from turnout.model.errors import StorageError
from turnout.protocol.pb import bookkeeper_pb2 as pb
from turnout.storage.bookies.appends import Appends, End
from turnout.storage.bookies.context import Context, as_storage_errors
from turnout.storage.bookies.links import Lane
from turnout.storage.bookies.listing import Listing, Segment
from turnout.storage.ledgers import Confirm, Fenced, LedgerDescription, LedgerWriter


class BookieWriter(LedgerWriter):
    def __init__(self, context: Context, listing: Listing, released: Callable[[], object]) -> None:
        self._context = context
        self._id = listing.id
        self._codec = listing.codec
        self._released = released
        self.appends = Appends(context, listing, Lane.WRITE, End(-1, 0), listing.quorum.ack, self._publish)

    def append(self, entries: list[bytes], confirm: Confirm) -> None:
        (last, size_bytes), confirmed = self.appends.sent, self.appends.confirmed.last_entry
        frames = self._codec.frames(last + 1, confirmed, size_bytes, entries, flags=0)
        self.appends.send(frames, size_bytes + sum(map(len, entries)), confirm)

    async def seal(self) -> LedgerDescription:
        """Needs no bookie, even after a failure: the ledger may end at any entry from the last confirmed one on."""
        sealed = StorageError(f"{self._context.title(self._id)} is sealed")
        self.appends.refuse_more(sealed)
        with suppress(StorageError):
            await self.appends.drain()
        self.appends.fail(sealed)
        try:
            with as_storage_errors():
                listing = await self._context.catalog.change(
                    self._id, lambda found: found.ended(*self.appends.confirmed)
                )
        finally:
            self._released()
        return listing.describe()

    def abandon(self) -> None:
        self.appends.refuse_more(StorageError(f"{self._context.title(self._id)} was abandoned"))
        self._released()

    async def _publish(self, segment: Segment) -> None:
        def change(listing: Listing) -> Listing:
            # A recoverer fences only the bookies that it finds listed, so a writer must not move on to others.
            if listing.state != pb.OPEN:
                raise Fenced(f"{self._context.title(self._id)} has been fenced")
            return listing.continued_on(segment)

        await self._context.catalog.change(self._id, change)

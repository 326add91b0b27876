"""Writes ledgers: an open one through its one writer, and a copy of one that is sealed elsewhere.

Every attempt sends the same bytes, from entry 0, so attempts may repeat or overlap. Each keeps its changes of bookies
to itself until it closes the ledger, and so the record names only bookies that the winner has filled.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import NamedTuple

from turnout.errors import StorageError
from turnout.protocol.pb import bookkeeper_pb2 as pb
from turnout.storage.bookkeeper import protocol
from turnout.storage.bookkeeper.channel_pool import ChannelKind
from turnout.storage.bookkeeper.context import ClientContext, as_storage_errors
from turnout.storage.bookkeeper.ledger_metadata import CLAIMED, EnsembleSegment, LedgerMetadata
from turnout.storage.bookkeeper.pending_adds import LedgerEnd, PendingAdds, in_groups
from turnout.storage.ledger_storage import Confirm, EntryTooLarge, Fenced, LedgerDescription, LedgerWriter


class _Held(NamedTuple):
    entries: list[bytes]
    confirm: Confirm
    refusal: StorageError | None = None
    """For this append and all later ones."""


class BookieWriter(LedgerWriter):
    """Holds appends, in order, while too much is unconfirmed or an entry may be too large for a bookie.

    An append is encoded only when its turn comes, so a backlog costs the loop little at a time.
    """

    def __init__(self, context: ClientContext, ledger_metadata: LedgerMetadata, released: Callable[[], object]) -> None:
        self._context = context
        self._id = ledger_metadata.id
        self._codec = ledger_metadata.codec
        self._released = released
        self.appends = PendingAdds(
            context, ledger_metadata, ChannelKind.WRITE, LedgerEnd(-1, 0), ledger_metadata.quorum.ack, self._publish
        )
        self.appends.on_progress = self._send_held
        self._held: deque[_Held] = deque()
        self._fitting_bytes = 0
        """Entries up to this size need no check against the present bookies."""
        self._is_checking = False

    def append(self, entries: list[bytes], confirm: Confirm) -> None:
        self._held.append(_Held(entries, confirm))
        self._send_held()

    async def seal(self) -> LedgerDescription:
        """Needs no bookie, even after a failure: the ledger may end at any entry from the last confirmed one on."""
        sealed = StorageError(f"{self._context.title(self._id)} is sealed")
        all_sent = asyncio.Event()
        self._held.append(_Held([], lambda _: all_sent.set(), sealed))
        self._send_held()
        await all_sent.wait()
        with suppress(StorageError):
            await self.appends.drain()
        self.appends.fail(sealed)
        try:
            with as_storage_errors():
                ledger_metadata = await self._context.catalog.change(
                    self._id, lambda found: found.ended(*self.appends.confirmed)
                )
        finally:
            self._released()
        return ledger_metadata.describe()

    def abandon(self) -> None:
        self.appends.refuse_more(StorageError(f"{self._context.title(self._id)} was abandoned"))
        self._released()

    def _send_held(self) -> None:
        appends = self.appends
        while self._held and (appends.is_refusing or (appends.has_room and not self._is_checking)):
            entries, confirm, refusal = self._held[0]
            if refusal:
                appends.refuse_more(refusal)
            if appends.is_refusing:
                entries = []
            elif (largest := max(map(len, entries), default=0)) > self._fitting_bytes:
                if not appends.is_known_to_fit(largest):
                    self._is_checking = True
                    self._context.tasks.spawn(self._check_fit(largest))
                    return
                self._fitting_bytes = largest
            self._held.popleft()
            (last, size_bytes), confirmed = appends.sent, appends.confirmed.last_entry
            frames = self._codec.frames(last + 1, confirmed, size_bytes, entries, flags=0)
            appends.send(frames, size_bytes + sum(map(len, entries)), confirm)

    async def _check_fit(self, payload_bytes: int) -> None:
        try:
            await self.appends.check_fit(payload_bytes)
            self._fitting_bytes = payload_bytes
        except EntryTooLarge as error:
            self.appends.refuse_more(error)
        self._is_checking = False
        self._send_held()

    async def _publish(self, segment: EnsembleSegment) -> None:
        def change(ledger_metadata: LedgerMetadata) -> LedgerMetadata:
            # A recoverer fences only the bookies that it finds listed, so a writer must not move on to others.
            if ledger_metadata.state != pb.OPEN:
                raise Fenced(f"{self._context.title(self._id)} has been fenced")
            return ledger_metadata.continued_on(segment)

        self._fitting_bytes = 0
        await self._context.catalog.change(self._id, change)


async def write_copy(context: ClientContext, ledger_id: int, groups: AsyncIterator[list[bytes]]) -> LedgerMetadata:
    with as_storage_errors():
        ledger_metadata = await context.catalog.get(ledger_id)
    if ledger_metadata.closed:
        return ledger_metadata
    if CLAIMED not in ledger_metadata.labels:
        raise StorageError(f"{context.title(ledger_id)} has a writer, so it cannot be filled")
    # The original will be deleted, so the whole write quorum must have each entry, not only the ack quorum.
    appends = PendingAdds(
        context, ledger_metadata, ChannelKind.COPY, LedgerEnd(-1, 0), acks=ledger_metadata.quorum.write
    )
    try:
        await appends.leave_suspects()
        async for group in groups:
            await appends.check_fit(max(map(len, group), default=0))
            for part in in_groups(group):
                await appends.room()
                last, size_bytes = appends.sent
                frames = ledger_metadata.codec.frames(last + 1, -1, size_bytes, part, protocol.PAST_FENCE)
                appends.send(frames, size_bytes + sum(map(len, part)))
        await appends.drain()
    finally:
        appends.fail(StorageError("the copy is over"))
    with as_storage_errors():
        segments = appends.ledger_metadata.segments
        return await context.catalog.change(ledger_id, lambda found: found.ended(*appends.confirmed, *segments))

"""The two ways to write a ledger: `BookieWriter` for a new one, and `write_copy` for a copy of a sealed one."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from typing import Final

from turnout.errors import StorageError
from turnout.kernels.entry_range import NO_ENTRIES, EntryRange
from turnout.protocol.pb import bookkeeper_pb2 as pb
from turnout.storage.bookkeeper import protocol
from turnout.storage.bookkeeper.channel_pool import ChannelKind
from turnout.storage.bookkeeper.context import ClientContext, as_storage_errors
from turnout.storage.bookkeeper.ledger_metadata import COPY_LABEL, EnsembleSegment, LedgerMetadata
from turnout.storage.bookkeeper.pending_adds import LedgerEnd, PendingAdds, in_groups
from turnout.storage.ledger_storage import Confirm, EntryTooLarge, Fenced, LedgerDescription, LedgerWriter

_SMALL_ENTRIES: Final = 8
_SMALL_BYTES: Final = 2**14
"""Up to these, it is cheaper to copy an append's entries than to send and confirm it by itself."""
_MERGED_ENTRIES: Final = 256
_MERGED_BYTES: Final = 2**18
"""Merged appends are confirmed together, so the first must not wait for very many."""

_QueuedAppend = tuple[Sequence[bytes], Confirm, StorageError | None]
"""The error refuses this append and all later ones."""


class BookieWriter(LedgerWriter):
    """The writer of an open ledger: the writing half of BookKeeper's `LedgerHandle`.

    It queues appends, in order, until the end of the loop's turn, and while too much is unconfirmed or an entry may be
    too large for a bookie. Small ones that follow each other leave the queue as one. An append is encoded only when it
    leaves, so a backlog costs the loop little at a time. A new ensemble is recorded in ZooKeeper before it is used,
    which fails with `Fenced` once a recovery has begun.
    """

    def __init__(self, context: ClientContext, ledger: LedgerMetadata, released: Callable[[], object]) -> None:
        self._context = context
        self._id = ledger.id
        self._codec = ledger.codec
        self._released = released
        self.adds = PendingAdds(context, ledger, ChannelKind.WRITE, LedgerEnd(-1, 0), ledger.quorum.ack, self._publish)
        self.adds.on_progress = self._send_queued
        self._queued: deque[_QueuedAppend] = deque()
        self._fitting_bytes = 0
        """Entries up to this size need no check against the present bookies."""
        self._is_checking = False
        self._loop = asyncio.get_running_loop()

    def append(self, entries: Sequence[bytes], confirm: Confirm) -> None:
        if not self._queued:
            self._loop.call_soon(self._send_queued)
        self._queued.append((entries if type(entries) is EntryRange else tuple(entries), confirm, None))

    async def seal(self) -> LedgerDescription:
        """Needs no bookie, even after a failure: the ledger may end at any entry from the last confirmed one on."""
        sealed = StorageError(f"{self._context.title(self._id)} is sealed")
        all_sent = asyncio.Event()
        self._queued.append(((), lambda _: all_sent.set(), sealed))
        self._send_queued()
        await all_sent.wait()
        with suppress(StorageError):
            await self.adds.drain()
        self.adds.fail(sealed)
        try:
            with as_storage_errors():
                ledger = await self._context.ledgers.change(self._id, lambda found: found.ended(*self.adds.confirmed))
        finally:
            self._released()
        return ledger.describe()

    def abandon(self) -> None:
        self._send_queued()
        self.adds.refuse_more(StorageError(f"{self._context.title(self._id)} was abandoned"))
        self._released()

    def _send_queued(self) -> None:
        adds, queued = self.adds, self._queued
        while queued and (adds.is_refusing or (adds.has_room and not self._is_checking)):
            appended, confirm, refusal = queued[0]
            if refusal:
                adds.refuse_more(refusal)
            if adds.is_refusing:
                queued.popleft()
                adds.send(NO_ENTRIES, adds.sent.size_bytes, [confirm])
            elif len(queued) > 1 and (merged := self._take_small()):
                self._send(*merged)
            elif self._fits(entries := EntryRange.of(appended)):
                queued.popleft()
                self._send(entries, [confirm])

    def _take_small(self) -> tuple[EntryRange, list[Confirm]] | None:
        """Merges the appends at the head of the queue, as far as they are small and known to fit."""
        queued, fitting_bytes, size_bytes = self._queued, min(self._fitting_bytes, _SMALL_BYTES), 0
        merged: list[bytes] = []
        confirms: list[Confirm] = []
        while queued and len(merged) < _MERGED_ENTRIES and size_bytes < _MERGED_BYTES:
            entries, confirm, refusal = queued[0]
            if refusal or len(entries) > _SMALL_ENTRIES:
                break
            its_bytes = entries.size_bytes if type(entries) is EntryRange else sum(map(len, entries))
            if its_bytes > fitting_bytes:
                break
            queued.popleft()
            merged += entries
            confirms.append(confirm)
            size_bytes += its_bytes
        return (EntryRange.of(merged), confirms) if confirms else None

    def _fits(self, entries: EntryRange) -> bool:
        """If that is not known, it starts a check."""
        if entries.size_bytes <= self._fitting_bytes:
            return True
        if entries.size_bytes <= _SMALL_BYTES and self.adds.is_known_to_fit(entries.size_bytes):
            self._fitting_bytes = entries.size_bytes
        elif (largest := max(entries.sizes)) > self._fitting_bytes:
            if not self.adds.is_known_to_fit(largest):
                self._is_checking = True
                self._context.tasks.spawn(self._check_fit(largest))
                return False
            self._fitting_bytes = largest
        return True

    def _send(self, entries: EntryRange, confirms: list[Confirm]) -> None:
        (last, size_bytes), confirmed = self.adds.sent, self.adds.confirmed.last_entry
        frames = self._codec.frames(last + 1, confirmed, size_bytes, entries, flags=0)
        self.adds.send(frames, size_bytes + entries.size_bytes, confirms)

    async def _check_fit(self, payload_bytes: int) -> None:
        try:
            await self.adds.check_fit(payload_bytes)
            self._fitting_bytes = payload_bytes
        except EntryTooLarge as error:
            self.adds.refuse_more(error)
        self._is_checking = False
        self._send_queued()

    async def _publish(self, segment: EnsembleSegment) -> None:
        def change(ledger: LedgerMetadata) -> LedgerMetadata:
            # A recoverer fences only the bookies that it finds listed, so a writer must not move on to others.
            if ledger.state != pb.OPEN:
                raise Fenced(f"{self._context.title(self._id)} has been fenced")
            return ledger.continued_on(segment)

        self._fitting_bytes = 0
        await self._context.ledgers.change(self._id, change)


async def write_copy(context: ClientContext, ledger_id: int, groups: AsyncIterator[Sequence[bytes]]) -> LedgerMetadata:
    """Writes a ledger that `create_copy` made, and closes it. In Java, this is done with a `LedgerHandleAdv`.

    Every attempt sends the same bytes, from entry 0, so attempts may repeat or overlap. Each keeps its changes of
    bookies to itself until it closes the ledger, so the record names only bookies that the first to finish has written
    to.
    """
    with as_storage_errors():
        ledger = await context.ledgers.get(ledger_id)
    if ledger.closed:
        return ledger
    if COPY_LABEL not in ledger.labels:
        raise StorageError(f"{context.title(ledger_id)} has a writer, so it cannot be filled")
    # The original will be deleted, so the whole write quorum must have each entry, not only the ack quorum.
    adds = PendingAdds(context, ledger, ChannelKind.COPY, LedgerEnd(-1, 0), acks=ledger.quorum.write)
    try:
        await adds.replace_quarantined()
        async for group in groups:
            entries = EntryRange.of(group)
            await adds.check_fit(max(entries.sizes, default=0))
            for part in in_groups(entries):
                await adds.room()
                last, size_bytes = adds.sent
                frames = ledger.codec.frames(last + 1, -1, size_bytes, part, protocol.RECOVERY_ADD)
                adds.send(frames, size_bytes + part.size_bytes)
        await adds.drain()
    finally:
        adds.fail(StorageError("the copy is over"))
    with as_storage_errors():
        segments = adds.ledger.segments
        return await context.ledgers.change(ledger_id, lambda found: found.ended(*adds.confirmed, *segments))

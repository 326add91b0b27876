"""The two ways to write a ledger: `BookieWriter` for a new one, and `write_copy` for a copy of a sealed one."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from turnout.errors import StorageError
from turnout.protocol.pb import bookkeeper_pb2 as pb
from turnout.storage.bookkeeper import protocol
from turnout.storage.bookkeeper.channel_pool import ChannelKind
from turnout.storage.bookkeeper.context import ClientContext, as_storage_errors
from turnout.storage.bookkeeper.ledger_metadata import COPY_LABEL, EnsembleSegment, LedgerMetadata
from turnout.storage.bookkeeper.pending_adds import LedgerEnd, PendingAdds, in_groups
from turnout.storage.ledger_storage import Confirm, EntryTooLarge, Fenced, LedgerDescription, LedgerWriter


class _QueuedAppend(NamedTuple):
    entries: list[bytes]
    confirm: Confirm
    refusal: StorageError | None = None
    """For this append and all later ones."""


class BookieWriter(LedgerWriter):
    """The writer of an open ledger: the writing half of BookKeeper's `LedgerHandle`.

    It queues appends, in order, while too much is unconfirmed or an entry may be too large for a bookie. An append is
    encoded only when it leaves the queue, so a backlog costs the loop little at a time. A new ensemble is recorded in
    ZooKeeper before it is used, which fails with `Fenced` once a recovery has begun.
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

    def append(self, entries: Sequence[bytes], confirm: Confirm) -> None:
        self._queued.append(_QueuedAppend(list(entries), confirm))
        self._send_queued()

    async def seal(self) -> LedgerDescription:
        """Needs no bookie, even after a failure: the ledger may end at any entry from the last confirmed one on."""
        sealed = StorageError(f"{self._context.title(self._id)} is sealed")
        all_sent = asyncio.Event()
        self._queued.append(_QueuedAppend([], lambda _: all_sent.set(), sealed))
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
        self.adds.refuse_more(StorageError(f"{self._context.title(self._id)} was abandoned"))
        self._released()

    def _send_queued(self) -> None:
        adds = self.adds
        while self._queued and (adds.is_refusing or (adds.has_room and not self._is_checking)):
            entries, confirm, refusal = self._queued[0]
            if refusal:
                adds.refuse_more(refusal)
            if adds.is_refusing:
                entries = []
            elif (largest := max(map(len, entries), default=0)) > self._fitting_bytes:
                if not adds.is_known_to_fit(largest):
                    self._is_checking = True
                    self._context.tasks.spawn(self._check_fit(largest))
                    return
                self._fitting_bytes = largest
            self._queued.popleft()
            (last, size_bytes), confirmed = adds.sent, adds.confirmed.last_entry
            frames = self._codec.frames(last + 1, confirmed, size_bytes, entries, flags=0)
            adds.send(frames, size_bytes + sum(map(len, entries)), confirm)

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
            await adds.check_fit(max(map(len, group), default=0))
            for part in in_groups(list(group)):
                await adds.room()
                last, size_bytes = adds.sent
                frames = ledger.codec.frames(last + 1, -1, size_bytes, part, protocol.RECOVERY_ADD)
                adds.send(frames, size_bytes + sum(map(len, part)))
        await adds.drain()
    finally:
        adds.fail(StorageError("the copy is over"))
    with as_storage_errors():
        segments = adds.ledger.segments
        return await context.ledgers.change(ledger_id, lambda found: found.ended(*adds.confirmed, *segments))

"""Sends entries to their bookies without waiting, confirms them in order, and replaces a bookie that fails.

While a bookie is being replaced nothing is confirmed. The new segment starts at the first unconfirmed entry, so each
confirmed entry stays on the bookies that its segment names, and the new bookie is sent all the rest.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Final, NamedTuple

from turnout.errors import StorageError
from turnout.kernels import core
from turnout.kernels.entry_range import NO_ENTRIES, EntryRange
from turnout.storage.bookkeeper.bookie_watcher import QUARANTINE_S, ExpiringSet
from turnout.storage.bookkeeper.channel import BookieFailure
from turnout.storage.bookkeeper.channel_pool import ChannelKind
from turnout.storage.bookkeeper.context import ClientContext, as_storage_errors
from turnout.storage.bookkeeper.ledger_metadata import EnsembleSegment, LedgerMetadata
from turnout.storage.bookkeeper.protocol import BookieStatus
from turnout.storage.bookkeeper.quorums import AckSet, stripe
from turnout.storage.ledger_storage import Confirm, EntryTooLarge, Fenced

log = logging.getLogger(__name__)

MAX_LAG_BYTES: Final = 32 * 2**20
"""A bookie that the ack quorum can do without is replaced when it trails by between one and two times this."""
MAX_LAG_ENTRIES: Final = 2**18
"""The same for small entries, whose memory is mostly that of their frames."""
_WINDOW_BYTES: Final = 16 * 2**20
_WINDOW_ENTRIES: Final = 4096
_GROUP_ENTRIES: Final = 1024


def in_groups(entries: EntryRange) -> list[EntryRange]:
    """Cuts a long run, since the window opens and closes only between groups."""
    return [entries[start : start + _GROUP_ENTRIES] for start in range(0, len(entries), _GROUP_ENTRIES)]


class LedgerEnd(NamedTuple):
    """A ledger's last entry, or -1 if it has none, and the size of its payloads up to there."""

    last_entry: int
    size_bytes: int


class _Group(NamedTuple):
    """The entries of one `send`, which are confirmed together. One that was refused has no entries."""

    first: int
    frames: EntryRange
    end: LedgerEnd
    confirms: Sequence[Confirm]
    refusal: StorageError | None


class _EnsembleMember:
    """One bookie's time in one slot. Once it has failed, nothing more that it says counts."""

    def __init__(self, adds: "PendingAdds", slot: int, bookie: str) -> None:
        self._adds = adds
        self.slot = slot
        self.bookie = bookie
        self.last_stored = adds.confirmed.last_entry
        self.failure: BookieFailure | None = None

    def needs(self, entry_id: int) -> bool:
        """A bookie that trails still gets what was confirmed without it, even after the ledger has ended."""
        return not self.failure and (not self._adds.error or entry_id <= self._adds.confirmed.last_entry)

    def stored(self, first: int, bitmap: int) -> None:
        if not self.failure:
            self.last_stored = first + bitmap.bit_length() - 1
            self._adds._stored(self.slot, first, bitmap)

    def failed(self, failure: BookieFailure) -> None:
        if not self.failure:
            self.failure = failure
            self._adds._failed(failure)


class PendingAdds:
    """The entries of one ledger that are on their way to bookies: a `LedgerHandle`'s queue of `PendingAddOp`.

    A writer, a recovery and a copy each use one. Every `send` is answered once and in order, and never from inside the
    call. `confirmed` only rises, and never passes `sent`.

    There are two ways to stop. After `refuse_more`, what has been sent can still be confirmed. After `fail`, nothing
    is.
    """

    def __init__(
        self,
        context: ClientContext,
        ledger: LedgerMetadata,
        kind: ChannelKind,
        after: LedgerEnd,
        acks: int,
        publish: Callable[[EnsembleSegment], Awaitable[object]] | None = None,
    ) -> None:
        """Without `publish`, new segments are only in `ledger`, for whoever closes the ledger to record."""
        self._context = context
        self.ledger = ledger
        self._kind = kind
        self._publish = publish
        self.sent = self.confirmed = after
        """`confirmed` is BookKeeper's last add confirmed, with the ledger's size up to it."""
        self._ack_set = AckSet(ledger.quorum.ensemble, acks, after.last_entry)
        self._members = [_EnsembleMember(self, slot, bookie) for slot, bookie in enumerate(ledger.segments[-1].bookies)]
        self._groups: deque[_Group] = deque()
        self._lag_mark = after
        self._failed_bookies = ExpiringSet(QUARANTINE_S)
        self._loop = asyncio.get_running_loop()
        self._confirm_is_due = self._replacing = False
        self._progress = asyncio.Event()
        self._refusal: StorageError | None = None
        self.error: StorageError | None = None
        """Once set, `confirmed` is final."""
        self.on_progress: Callable[[], None] = lambda: None

    @property
    def has_room(self) -> bool:
        return (
            self.sent.size_bytes - self.confirmed.size_bytes < _WINDOW_BYTES
            and self.sent.last_entry - self.confirmed.last_entry < _WINDOW_ENTRIES
        )

    @property
    def is_refusing(self) -> bool:
        return bool(self.error or self._refusal)

    def is_known_to_fit(self, payload_bytes: int) -> bool:
        frame_bytes, limits = self.ledger.codec.frame_bytes(payload_bytes), self._context.channels.frame_limits
        return all(frame_bytes <= limits.of(member.bookie) for member in self._members)

    async def check_fit(self, payload_bytes: int, bookies: Iterable[str] | None = None) -> None:
        """Raises `EntryTooLarge` if a bookie would hang up on such an entry, and so on every other ledger too."""
        frame_bytes = self.ledger.codec.frame_bytes(payload_bytes)
        for bookie in bookies or self.ledger.segments[-1].bookies:
            if await self._context.channels.frame_limits.refuses(bookie, frame_bytes):
                raise EntryTooLarge(
                    f"an entry of {payload_bytes} bytes is too large for bookie {bookie}, so {self._title} refuses it. "
                    f"Raise nettyMaxFrameSizeBytes on every bookie to at least {frame_bytes}"
                )

    def send(self, frames: EntryRange, size_bytes: int, confirms: Sequence[Confirm] = ()) -> None:
        """The frames hold the entries after `sent`, and bring the ledger to `size_bytes`."""
        first, refusal = self.sent.last_entry + 1, self.error or self._refusal
        if refusal:
            frames, size_bytes = NO_ENTRIES, self.sent.size_bytes
        self.sent = LedgerEnd(first + frames.length - 1, size_bytes)
        self._groups.append(group := _Group(first, frames, self.sent, confirms, refusal))
        if not frames.length:
            self._confirm_soon()
            return
        for member in self._members:
            if not member.failure:
                self._send_to(member, group)

    async def room(self) -> None:
        """Waits until little enough is unconfirmed."""
        await self._until(lambda: self.has_room)

    async def drain(self) -> None:
        await self._until(lambda: not self._groups and not self._replacing)

    def refuse_more(self, reason: StorageError) -> None:
        self._refusal = self._refusal or reason

    def fail(self, error: StorageError) -> None:
        if not self.error:
            self.error = error
            self._confirm_soon()

    async def replace_quarantined(self) -> None:
        """Before anything is sent, replaces bookies that have just failed with spare ones, to save a timeout."""
        quarantined = self._context.bookie_watcher.quarantined.current()
        if members := [member for member in self._members if member.bookie in quarantined]:
            try:
                await self._change_ensemble(members, quarantined)
            except StorageError as error:
                log.debug(
                    "%s stays on bookies that have failed lately, since they cannot be replaced: %s", self._title, error
                )

    @property
    def _title(self) -> str:
        return self._context.title(self.ledger.id)

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not (condition() or (self.error and not self._groups)):
            self._progress.clear()
            await self._progress.wait()
        if self.error:
            raise self.error

    def _send_to(self, member: _EnsembleMember, group: _Group) -> None:
        quorum, channel = self.ledger.quorum, self._context.channels.to(member.bookie, self._kind)
        first, frames = group.first, group.frames
        if quorum.write == quorum.ensemble:
            channel.add(member, self.ledger.id, first, (1 << frames.length) - 1, frames)
        elif bitmap := stripe(member.slot, first, frames.length, quorum):
            data, rows = core.select_entries(
                frames.data, frames.rows, bitmap.to_bytes(frames.length // 8 + 1, "little")
            )
            skipped = (bitmap & -bitmap).bit_length() - 1
            channel.add(member, self.ledger.id, first + skipped, bitmap >> skipped, EntryRange(data, rows, len(data)))

    def _stored(self, slot: int, first: int, bitmap: int) -> None:
        self._ack_set.note(slot, first, bitmap)
        if not self._confirm_is_due:
            self._confirm_soon()

    def _failed(self, failure: BookieFailure) -> None:
        if failure.status == BookieStatus.FENCED:
            self.fail(Fenced(f"{self._title} has been fenced"))
        elif failure.status in (BookieStatus.UNAUTHORIZED, BookieStatus.BAD_VERSION):
            self.fail(StorageError(f"cannot write {self._title}: {failure}"))
        else:
            self._context.bookie_watcher.quarantined.add(failure.bookie)
            self._failed_bookies.add(failure.bookie)
            if not (self._replacing or self.error):
                self._replacing = True
                self._context.tasks.spawn(self._replace_failed())

    def _confirm_soon(self) -> None:
        if not self._confirm_is_due:
            self._confirm_is_due = True
            self._loop.call_soon(self._confirm_stored)

    def _confirm_stored(self) -> None:
        self._confirm_is_due = False
        self._progress.set()
        confirmable = self._ack_set.last_confirmable()
        # Those that a confirmation adds wait for the next call, so that nothing is confirmed inside its own append.
        for _ in range(len(self._groups)):
            group = self._groups[0]
            if not self.error:
                if self._replacing or group.end.last_entry > confirmable:
                    break
                self.confirmed = group.end
            self._groups.popleft()
            outcome = group.refusal or self.error
            for confirm in group.confirms:
                try:
                    confirm(outcome)
                except Exception:
                    log.exception("a confirmation for %s failed", self._title)
        self._ack_set.confirm(self.confirmed.last_entry)
        if (
            self.confirmed.size_bytes - self._lag_mark.size_bytes >= MAX_LAG_BYTES
            or self.confirmed.last_entry - self._lag_mark.last_entry >= MAX_LAG_ENTRIES
        ):
            self._drop_lagging()
        self.on_progress()

    def _drop_lagging(self) -> None:
        """What they have yet to store waits in this process's memory."""
        due, self._lag_mark = self._lag_mark.last_entry - self.ledger.quorum.ensemble, self.confirmed
        for member in self._members:
            if member.last_stored < due and not member.failure:
                self._context.channels.to(member.bookie, self._kind).end("has fallen too far behind")

    async def _replace_failed(self) -> None:
        try:
            while not self.error and (members := [member for member in self._members if member.failure]):
                causes = "; ".join(str(member.failure) for member in members)
                try:
                    await self._change_ensemble(members, self._failed_bookies.current())
                except Fenced as error:
                    self.fail(error)
                except StorageError as error:
                    self.fail(StorageError(f"cannot write {self._title}: {causes}, and {error}"))
                else:
                    log.info("%s continues on %s: %s", self._title, ", ".join(self.ledger.segments[-1].bookies), causes)
        except BaseException:
            self.fail(StorageError(f"cannot write {self._title}: the change of bookies was interrupted"))
            raise
        finally:
            self._replacing = False
            self._confirm_soon()

    async def _change_ensemble(self, leaving: list[_EnsembleMember], avoid: set[str]) -> None:
        staying = [None if member in leaving else member.bookie for member in self._members]
        with as_storage_errors():
            bookies = await self._context.bookie_watcher.place(staying, self.ledger.quorum, avoid)
            if sizes := [max(group.frames.sizes) for group in self._groups if group.frames]:
                largest = max(sizes) - self.ledger.codec.frame_bytes(0)
                await self.check_fit(largest, [bookies[member.slot] for member in leaving])
            segment = EnsembleSegment(self.confirmed.last_entry + 1, bookies)
            if self._publish:
                await self._publish(segment)
        self.ledger = self.ledger.continued_on(segment)
        for slot in (member.slot for member in leaving):
            self._ack_set.forget(slot)
            self._members[slot] = _EnsembleMember(self, slot, bookies[slot])
            for group in self._groups:
                if group.frames and not self.error:
                    self._send_to(self._members[slot], group)

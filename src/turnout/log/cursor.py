"""A cursor: what one subscription has acked, and how that is kept.

While acks come in, snapshots go to a ledger of the cursor's own, where they share the group commit with messages. A
cursor with many holes saves only what has changed, and a whole snapshot once the changes outweigh it. At rest, a
cursor that is small enough lives in its metadata record alone. The record also gets a checkpoint now and then, for a
topic that must load while that ledger's storage cluster is dead.
"""

import asyncio
import copy
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Final, Self

from turnout.cluster import paths
from turnout.cluster.ledgers import ledger_labels
from turnout.cluster.ledgers.deletion_rule import Discarded, Evidence, Superseded, enqueue_deletion
from turnout.cluster.ledgers.factory import NewLedger
from turnout.cluster.ledgers.services import LedgerServices
from turnout.errors import PreconditionFailed, StorageError, TurnoutError, Unavailable
from turnout.log import cursor_format
from turnout.log.ack_state import AckState
from turnout.log.fenced_record import FencedRecord, WriteFence, try_to_list
from turnout.log.offset_index import LedgerIndex
from turnout.metadata.store import ABSENT, Delete, MetadataStore, Operation, Put, Record
from turnout.model import protobuf_records
from turnout.model.ledger_address import RESERVED_PREFIX, LedgerCopies, erase_stamp, user_properties
from turnout.protocol.names import TopicName, decode_segment
from turnout.protocol.pb.stored_pb2 import CursorRecord, CursorSnapshot
from turnout.runtime import clock, threads
from turnout.runtime.retry import Retry
from turnout.runtime.tasks import Tasks, for_each, wait_for_event
from turnout.storage.ledger_storage import Damaged, LedgerWriter, append_and_wait

log = logging.getLogger(__name__)

SAVE_DELAY_S: Final = 0.1
"""How long an ack that asked for no receipt may stay unsaved."""
_MAX_LEDGER_BYTES: Final = 4 * 2**20
_NO_LEDGER: Final = -1
_CHECKPOINT_S: Final = 10.0
_FEW_PARTS: Final = 16
"""A cursor with no more runs and partly acked batches than this is always saved whole."""
_ENTRY_COST_BYTES: Final = 100
_ACTIVE_GRAIN_MS: Final = 1000

Saved = Callable[[TurnoutError | None], None]


def cursor_copies(record: CursorRecord, first_cluster: str) -> LedgerCopies | None:
    return None if record.ledger == _NO_LEDGER else LedgerCopies.read(record.ledger, record.properties, first_cluster)


async def cursor_records(store: MetadataStore, topic: TopicName) -> dict[str, Record]:
    """By the cursors' names."""
    names = [decode_segment(each) for each in await store.children(paths.log(topic))]
    return dict(zip(names, await for_each(names, lambda name: store.get(paths.cursor(topic, name))), strict=True))


async def saved_state(
    services: LedgerServices, topic: TopicName, name: str, record: CursorRecord
) -> CursorRecord | CursorSnapshot:
    """Fails if the cursor's ledger cannot be read: falling back to the record would rewind it in silence.

    Only a forced switch allows that, and then what was acked since the checkpoint is delivered again.
    """

    async def last_entries() -> list[bytes]:
        storage = await services.storage.router.get(at.cluster)
        last = (await storage.recover(at.stored_id)).entries - 1
        if last < 0:
            raise Damaged(f"ledger {at} of subscription {name!r} on {topic} is empty")
        final = (await storage.read(at.stored_id, last, last, 1))[0]
        snapshot, entries = protobuf_records.parse(CursorSnapshot, final, f"ledger {at}"), list[bytes]()
        first = snapshot.first_entry if snapshot.HasField("first_entry") else last
        while first + len(entries) < last:
            entries += await storage.read(at.stored_id, first + len(entries), last - 1, _MAX_LEDGER_BYTES)
        return [*entries, final]

    if not (copies := cursor_copies(record, services.storage.first)):
        return record
    at = copies.live
    if (entries := await services.storage.router.unless_abandoned(at.cluster, last_entries)) is None:
        log.warning(
            "subscription %r on %s goes back to its checkpoint, so its latest acks may be lost: %s is out of reach",
            name,
            topic,
            at,
        )
        return record
    if len(entries) == 1:
        return cursor_format.from_entries(entries, f"ledger {at}")
    return await threads.run_blocking(cursor_format.from_entries, entries, f"ledger {at}")


async def new_cursor_ledger(
    services: LedgerServices, topic: TopicName, name: str, snapshot: CursorSnapshot
) -> NewLedger:
    """Holds the whole snapshot. It is listed only afterwards, so no one ever reads just some of the pieces."""
    return await _ledger_holding(services, topic, name, cursor_format.to_entries(snapshot, _piece_bytes(services)))


def _piece_bytes(services: LedgerServices) -> int:
    """Large, since Apache Pulsar and the first release find all of the acks only in a snapshot of one entry."""
    storable_bytes = services.factory.max_entry_bytes or max(services.settings.max_message_bytes, 2**19)
    return min(_MAX_LEDGER_BYTES, storable_bytes * 7 // 8)


async def _ledger_holding(services: LedgerServices, topic: TopicName, name: str, entries: list[bytes]) -> NewLedger:
    new = await services.factory.create_holding(ledger_labels.of_cursor(topic, name), entries[0], topic)
    try:
        for entry in entries[1:]:
            await append_and_wait(new.writer, entry)
    except TurnoutError:
        await new.discard()
        raise
    return new


def _room_for_changes(whole_bytes: int) -> int:
    """It grows with the whole snapshot, so that writing those takes a fixed share of the work."""
    return 8 * max(whole_bytes, 8192)


@dataclass
class _OpenLedger:
    """The cursor's ledger. Its entries from `whole_at` on are one whole snapshot and the changes since."""

    writer: LedgerWriter
    entries: int
    size_bytes: int
    whole_at: int
    changes_allowed_bytes: int
    """What is left of the room for changes. It bounds what must be read after a crash."""


class Cursor:
    """A reader's cursor, which is not stored: Pulsar's `NonDurableCursorImpl`."""

    durable = False

    def __init__(self, name: str, acks: AckState) -> None:
        self.name = name
        self.acks = acks
        self.long_properties: dict[str, int] = {}
        """Saved together with the acks. Pulsar calls these a cursor's `properties`."""
        self.last_active_ms = clock.time_ms()
        """When a consumer last came, went or was seen. As in Pulsar, it starts afresh when the topic is loaded."""
        self._properties: Mapping[str, str] = {}

    @property
    def saved_floor(self) -> int:
        """The log keeps everything from here on."""
        return self.acks.floor

    @property
    def properties(self) -> Mapping[str, str]:
        """The subscription's properties, which users set: Pulsar's `cursorProperties`."""
        return self._properties

    def offer_properties(self, properties: Mapping[str, str]) -> None:
        """A reader's are those that it first came with."""
        self._properties = self._properties or properties

    def note_active(self) -> None:
        self.last_active_ms = clock.time_ms()

    @property
    def is_unsaved(self) -> bool:
        return False

    def changed(self) -> None:
        """Call after changing `acks` or `long_properties`."""

    def when_saved(self, saved: Saved) -> None:
        saved(None)

    async def save(self) -> None:
        outcome: asyncio.Future[TurnoutError | None] = asyncio.get_running_loop().create_future()
        self.when_saved(outcome.set_result)
        if error := await asyncio.shield(outcome):
            raise error


class DurableCursor(Cursor):
    """A subscription's stored cursor: Pulsar's `ManagedCursorImpl`.

    One save runs at a time, and it covers every ack that came before it began. The log is trimmed only up to
    `saved_floor`, so a crash never finds unacked entries gone. The checkpoint in the record may be behind the cursor's
    ledger, but is never ahead of it.
    """

    durable = True

    def __init__(
        self,
        services: LedgerServices,
        topic: TopicName,
        name: str,
        index: LedgerIndex,
        fence: WriteFence,
        version: int = ABSENT,
    ) -> None:
        super().__init__(name, AckState(index.start))
        self._services = services
        self._topic = topic
        self._index = index
        self._fence = fence
        self._record = FencedRecord(services.store, paths.cursor(topic, name), version, fence)
        self._content = CursorRecord(ledger=_NO_LEDGER)
        self._ledger: _OpenLedger | None = None
        self._was_left_as_changes = False
        """By a crash. It must be saved whole for a next owner that reads only the last entry."""
        self._active_ms = 0
        """As `last_active_ms`, but only by a consumer's doing. It goes into the record."""
        self._recorded_acks, self._recorded_at = self.acks, 0.0
        self._saved_floor = index.start
        self._dirty = False
        self._waiting: list[Saved] = []
        self._hurry = asyncio.Event()
        self._saver: asyncio.Task[None] | None = None
        self._writing = asyncio.Lock()
        self._tasks = Tasks()
        self._closed = False
        self._is_final = False
        """Whether `close` has saved the last state, or `delete` has removed it."""
        self.on_saved: Callable[[], None] = lambda: None

    @classmethod
    async def load(
        cls, services: LedgerServices, topic: TopicName, name: str, found: Record, index: LedgerIndex, fence: WriteFence
    ) -> Self:
        cursor = cls(services, topic, name, index, fence, found.version)
        cursor._content = protobuf_records.parse(CursorRecord, found.value, cursor._record.path)
        state = await saved_state(services, topic, name, cursor._content)
        if isinstance(state, CursorRecord) or cursor_format.fits_a_record(state):
            cursor.acks, cursor.long_properties = cursor_format.decode(state, index)
        else:
            cursor.acks, cursor.long_properties = await threads.run_blocking(cursor_format.decode, state, index)
        cursor._was_left_as_changes = isinstance(state, CursorSnapshot) and state.HasField("first_entry")
        cursor._active_ms = cursor._content.last_active_ms
        cursor._saved_floor = cursor.acks.floor
        return cursor

    @property
    def copies(self) -> LedgerCopies | None:
        return cursor_copies(self._content, self._services.storage.first)

    @property
    def saved_floor(self) -> int:
        return min(self._saved_floor, self.acks.floor)

    @property
    def properties(self) -> Mapping[str, str]:
        return user_properties(self._content.properties)

    @property
    def is_unsaved(self) -> bool:
        return self._saver is not None

    @property
    def has_been_active(self) -> bool:
        """Whether a consumer has ever used it on this cluster, or before it was carried here."""
        return self._active_ms > 0

    @property
    def last_used_ms(self) -> int:
        """When a consumer last came, went or was seen, even before this load. 0 if none ever was."""
        return self._active_ms

    def note_active(self) -> None:
        super().note_active()
        self._active_ms = self.last_active_ms

    async def refresh_last_active(self) -> None:
        """For a cursor that saves no acks. Older releases of Pulsar expire a subscription by the stored time."""
        if self._active_ms - self._content.last_active_ms >= _ACTIVE_GRAIN_MS:
            await self._tasks.run_uninterrupted(self._save_last_active())

    def changed(self) -> None:
        self._dirty = True
        if not self._saver:
            self._saver = self._tasks.spawn(self._keep_saving())

    def when_saved(self, saved: Saved) -> None:
        self._waiting.append(saved)
        self._hurry.set()
        self.changed()

    async def set_properties(self, properties: Mapping[str, str]) -> None:
        """Replaces the user's properties. The first call creates the record."""
        if reserved := [key for key in properties if key.startswith(RESERVED_PREFIX)]:
            raise PreconditionFailed(f"cannot set property {reserved[0]!r}: the prefix {RESERVED_PREFIX} is reserved")

        def edit(content: CursorRecord) -> None:
            for item in [item for item in content.properties if not item.key.startswith(RESERVED_PREFIX)]:
                content.properties.remove(item)
            for key, value in properties.items():
                content.properties.add(key=key, value=value)

        await self._tasks.run_uninterrupted(self._rewrite(edit))

    async def export(self) -> tuple[CursorRecord, CursorSnapshot | None]:
        """Its state at this call, as a record that lists no ledger of its own, and the acks if they do not fit that."""
        content = protobuf_records.clone(self._content)
        cursor_format.write_into(content, snapshot := await self._encode(self.acks))
        content.ledger = _NO_LEDGER
        erase_stamp(content.properties)
        return content, None if cursor_format.fits_a_record(snapshot) else snapshot

    async def leave_ledger_unless_on(self, cluster: str) -> None:
        """For a switch: afterwards the cursor has no ledger on any other storage cluster."""
        async with self._writing:  # A ledger that is just being recorded counts too.
            stays = not self.copies or self.copies.live.cluster == cluster
        if not stays:
            await self._tasks.run_uninterrupted(self._rewrite())

    async def close(self) -> None:
        """Saves every ack received so far."""
        try:
            was_used = self._active_ms - self._content.last_active_ms >= _ACTIVE_GRAIN_MS
            if self.is_unsaved or self._ledger or was_used or self._was_left_as_changes:
                await self._tasks.run_uninterrupted(self._rewrite(final=True))
        finally:
            await self.abandon()

    async def abandon(self) -> None:
        self._closed = True
        self._hurry.set()
        await self._tasks.join()
        self._use(None)

    def release_ledger(self) -> None:
        """Lets go of the cursor's ledger without sealing it. A later save would start another."""
        self._use(None)

    def deletion(self, evidence: Discarded) -> list[Operation]:
        return [Delete(self._record.path, self._record.version), *self._unlisting(evidence)]

    async def delete(self) -> None:
        async with self._writing:
            await self._record.delete(self.deletion(Discarded(f"the cursor {self.name!r} was deleted")))
            self._closed = self._is_final = True  # Whoever waits for a save has nothing left to wait for.
        await self.abandon()

    async def _keep_saving(self) -> None:
        retry = Retry(0.05, 5)
        try:
            while self._dirty and not (self._closed or self._fence.revoked):
                await wait_for_event(self._hurry, SAVE_DELAY_S)
                waiting, self._waiting, self._dirty = self._waiting, [], False
                try:
                    await self._append_state()
                except TurnoutError as error:
                    self._dirty, self._waiting = True, waiting + self._waiting
                    if not (self._closed or self._fence.revoked):
                        log.warning("cannot save subscription %r on %s yet: %s", self.name, self._topic, error)
                        self._answer(error)
                        await wait_for_event(self._hurry, retry.next_delay_s())
                else:
                    for saved in waiting:
                        saved(None)
                    self.on_saved()
            if self._closed or self._fence.revoked:
                async with self._writing:
                    self._answer(None if self._is_final else Unavailable(f"{self._topic} is being unloaded"))
        finally:
            self._saver = None

    def _answer(self, error: TurnoutError | None) -> None:
        waiting, self._waiting = self._waiting, []
        for saved in waiting:
            saved(error)

    async def _snapshot(self, *, final: bool = False) -> tuple[CursorSnapshot, int]:
        """The whole state as it is at this call, and its floor."""
        self._check_open()
        self._closed, floor = final, self.acks.floor
        self.acks.take_changes()
        return await self._encode(self.acks), floor

    async def _encode(self, acks: AckState) -> CursorSnapshot:
        """Of the acks as they are at this call."""
        if not acks.has_more_parts_than(cursor_format.MAX_RANGES):
            return cursor_format.encode(acks, self.long_properties, self._index)
        index = copy.copy(self._index)
        index.ledgers = list(index.ledgers)
        return await threads.run_blocking(cursor_format.encode, acks.copy(), dict(self.long_properties), index)

    def _check_open(self) -> None:
        if self._closed:
            raise Unavailable(f"subscription {self.name!r} on {self._topic} is closed")

    async def _append_state(self) -> None:
        async with self._writing:
            self._check_open()
            acks, floor = self.acks, self.acks.floor
            try:
                if not await self._append_changes():
                    acks, floor = self.acks, self.acks.floor
                    await self._append_whole()
            except StorageError:
                self._use(None)
                acks, (snapshot, floor) = self.acks, await self._snapshot()
                if not cursor_format.fits_a_record(snapshot):
                    raise
                await self._save_record(protobuf_records.clone(self._content), snapshot, None)
            except TurnoutError:
                self._use(None)  # Changes may have been taken and not saved, so the next save must be whole.
                raise
            self._saved_floor, self._recorded_acks = floor, acks

    async def _append_changes(self) -> bool:
        """False if a whole snapshot must be saved instead, or costs no more."""
        ledger, acks = self._ledger, self.acks
        if not (ledger and acks is self._recorded_acks and acks.has_more_parts_than(_FEW_PARTS)):
            return False
        if self._services.joining.pulsar:  # It may take over at any moment, and it reads only the last entry.
            return False
        changes = await self._encode(acks.take_changes())
        changes.first_entry = ledger.whole_at
        ledger.changes_allowed_bytes -= (size_bytes := changes.ByteSize()) + _ENTRY_COST_BYTES
        if ledger.changes_allowed_bytes < 0 or size_bytes > _piece_bytes(self._services):
            return False
        await self._append(ledger, changes)
        if self._is_checkpoint_due() and acks is self.acks:
            if acks.has_more_parts_than(cursor_format.MAX_RANGES):
                await self._checkpoint(changes)
            else:  # The ledger must not be behind it, and acks may have come meanwhile.
                await self._append_whole()
        return True

    async def _append_whole(self) -> None:
        was_replaced = self.acks is not self._recorded_acks
        snapshot, _ = await self._snapshot()
        ledger, size_bytes = self._ledger, snapshot.ByteSize()
        if not ledger or ledger.size_bytes >= _MAX_LEDGER_BYTES or size_bytes > _piece_bytes(self._services):
            await self._save_in_new_ledger(protobuf_records.clone(self._content), snapshot)
            return
        ledger.whole_at, ledger.changes_allowed_bytes = ledger.entries, _room_for_changes(size_bytes)
        await self._append(ledger, snapshot)
        # A checkpoint may be behind the ledger but never ahead, so a seek, which replaces the acks, needs one.
        if was_replaced or self._is_checkpoint_due():
            await self._checkpoint(snapshot)

    async def _append(self, ledger: _OpenLedger, snapshot: CursorSnapshot) -> None:
        self._fence.check()
        ledger.entries += 1
        ledger.size_bytes += len(data := snapshot.SerializeToString())
        await append_and_wait(ledger.writer, data)

    def _is_checkpoint_due(self) -> bool:
        return clock.monotonic() - self._recorded_at >= _CHECKPOINT_S

    async def _checkpoint(self, snapshot: CursorSnapshot) -> None:
        cursor_format.write_into(content := protobuf_records.clone(self._content), snapshot)
        await self._store(content)

    async def _save_last_active(self) -> None:
        async with self._writing:
            self._check_open()
            recorded_at = self._recorded_at
            await self._store(protobuf_records.clone(self._content))
            self._recorded_at = recorded_at

    async def _store(self, content: CursorRecord, also: Sequence[Operation] = ()) -> None:
        if self._active_ms:
            content.last_active_ms = self._active_ms
        await self._record.save(content.SerializeToString(), also)
        self._content, self._recorded_at = content, clock.monotonic()

    async def _rewrite(self, edit: Callable[[CursorRecord], None] | None = None, final: bool = False) -> None:
        """Saves the whole state afresh: in the record if it fits, else in a new ledger."""
        async with self._writing:
            self._use(None)
            acks, (snapshot, floor) = self.acks, await self._snapshot(final=final)
            content = protobuf_records.clone(self._content)
            if edit:
                edit(content)
            if cursor_format.fits_a_record(snapshot):
                await self._save_record(content, snapshot, None)
            else:
                await self._save_in_new_ledger(content, snapshot)
                if final and self._ledger:
                    await self._ledger.writer.seal()
            self._saved_floor, self._recorded_acks, self._is_final = floor, acks, final

    async def _save_in_new_ledger(self, content: CursorRecord, snapshot: CursorSnapshot) -> None:
        entries = cursor_format.to_entries(snapshot, _piece_bytes(self._services))
        while True:
            new = await _ledger_holding(self._services, self._topic, self.name, entries)
            if await try_to_list(new, self._save_record(content, snapshot, new)):
                size_bytes = sum(map(len, entries))
                self._use(_OpenLedger(new.writer, len(entries), size_bytes, 0, _room_for_changes(size_bytes)))
                return

    async def _save_record(self, content: CursorRecord, snapshot: CursorSnapshot, new: NewLedger | None) -> None:
        also: list[Operation] = [*self._unlisting(Superseded(new.copies.live if new else None))]
        cursor_format.write_into(content, snapshot)
        content.ledger = new.id if new else _NO_LEDGER
        erase_stamp(content.properties)
        if new:
            new.copies.stamp(new.id, content.properties)
            also.append(new.epoch_unchanged)
        await self._store(content, also)
        self._use(None)

    def _unlisting(self, evidence: Evidence) -> list[Put]:
        return enqueue_deletion(self._topic, self.copies.all if self.copies else (), evidence)

    def _use(self, ledger: _OpenLedger | None) -> None:
        if self._ledger:
            self._ledger.writer.abandon()
        self._ledger = ledger

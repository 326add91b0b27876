"""Compacts a topic, as Pulsar's `PublishingOrderCompactor` does.

The compacted ledger and the log after it become a new compacted ledger. It has each key's last message, unless that is
empty. The history is read twice, so that memory holds keys and never values.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from typing import Final, Literal

from turnout.config.settings import Settings
from turnout.errors import Conflict, PreconditionFailed, StorageError, SubscriptionNotFound, TurnoutError, Unavailable
from turnout.log import compacted_format
from turnout.log.compacted_format import CompactedEntry
from turnout.log.compaction_cursor import CompactionAborted, CompactionCursor
from turnout.log.topic_log import TopicLog
from turnout.metadata.store import VersionConflict
from turnout.protocol import batches, entries
from turnout.protocol.pb.wire_pb2 import EntryHeader
from turnout.protocol.positions import EARLIEST, Position
from turnout.runtime import clock, threads
from turnout.runtime.tasks import Tasks
from turnout.storage.ledger_storage import append_and_wait

log = logging.getLogger(__name__)

Status = Literal["NOT_RUN", "RUNNING", "SUCCESS", "ERROR"]
MAX_KEY_BYTES: Final = 2**30
_KEY_OVERHEAD_BYTES: Final = 250


def _members(header: EntryHeader, entry: bytes) -> list[batches.Outline] | None:
    try:
        return batches.outlines(header, entry)
    except ValueError:
        return None


def _is_batch(header: EntryHeader) -> bool:
    return header.HasField("batch_size") and header.chunk_count <= 1


def _is_empty(header: EntryHeader, entry: bytes) -> bool:
    if header.HasField("uncompressed_size"):
        return header.value_is_null or not header.uncompressed_size
    return header.value_is_null or not entries.payload_of(entry)


class LatestValues:
    """Decides what compaction keeps. The first pass gives every entry to `note`, and the second the same ones to
    `keep`.
    """

    def __init__(self, keep_keyless: bool, keep_tombstones: bool = False) -> None:
        """Tombstones must stay while an earlier part of the log, on another cluster, may have a value for the key."""
        self._keep_tombstones = keep_tombstones
        self._keep_keyless = keep_keyless
        self._latest: dict[bytes, tuple[Position, int] | str] = {}
        """By key: a message's entry and its index there, or the name that its chunks share."""
        self._key_bytes = 0
        self._unfinished: dict[str, str] = {}
        """By producer: the chunked message whose last chunk is yet to come."""

    def note(self, page: Iterable[CompactedEntry]) -> None:
        for position, entry in page:
            header = entries.header_of(entry)
            if header.marker_type:
                continue
            if header.chunk_id + 1 < header.chunk_count:
                self._unfinished[header.producer_name] = header.chunk_uuid
                continue
            self._unfinished.pop(header.producer_name, None)
            if _is_batch(header):
                if (batch := _members(header, entry)) is None and not header.encryption_keys:
                    self._keep_tombstones = True  # The batch stays whole, with values that a later message may delete.
                for index, member in enumerate(batch or ()):
                    if member.key is not None and not member.is_compacted_out:
                        self._set(member.key, (position, index) if member.has_value or self._keep_tombstones else None)
            elif header.HasField("key"):
                name = header.chunk_uuid if header.chunk_count > 1 else (position, -1)
                self._set(header.key, None if _is_empty(header, entry) and not self._keep_tombstones else name)

    def keep(self, page: Iterable[CompactedEntry]) -> Iterator[CompactedEntry]:
        for position, entry in page:
            header = entries.header_of(entry)
            if header.marker_type:
                continue
            if not _is_batch(header):
                if self._keeps_single(position, header):
                    yield CompactedEntry(position, entry)
            elif (batch := _members(header, entry)) is None:
                yield CompactedEntry(position, entry)  # Its keys cannot be seen, so any of them may be the last.
            elif kept := {index for index, member in enumerate(batch) if self._keeps(position, index, member)}:
                is_whole = len(kept) == len(batch)
                yield CompactedEntry(position, entry if is_whole else batches.keep_only(header, batch, kept))

    def _keeps(self, position: Position, index: int, member: batches.Outline) -> bool:
        if member.key is None:
            return self._keep_keyless and not member.is_compacted_out
        return self._latest.get(member.key) == (position, index)

    def _keeps_single(self, position: Position, header: EntryHeader) -> bool:
        if not header.HasField("key"):
            return self._keep_keyless
        if header.chunk_count > 1:
            return header.chunk_uuid in (self._latest.get(header.key), self._unfinished.get(header.producer_name))
        return self._latest.get(header.key) == (position, -1)

    def _set(self, key: bytes, name: tuple[Position, int] | str | None) -> None:
        self._key_bytes += ((name is not None) - (key in self._latest)) * (len(key) + _KEY_OVERHEAD_BYTES)
        if name is None:
            self._latest.pop(key, None)
        else:
            self._latest[key] = name
        if self._key_bytes > MAX_KEY_BYTES:
            raise PreconditionFailed(f"its {len(self._latest)} keys need over 1 GiB. Spread them over more partitions")


class Compaction:
    """Starts and runs the compactions of one topic, and remembers how the last one ended.

    At most one runs at a time. The compacted ledger is replaced only by a finished one, in one commit, so a compaction
    that is cut off loses nothing. If the topic moves meanwhile, its next owner starts again.
    """

    def __init__(self, topic_log: TopicLog, settings: Settings, turns: asyncio.Semaphore) -> None:
        self._turns = turns
        self._log = topic_log
        self._settings = settings
        self._tasks = Tasks()
        self._changing = asyncio.Lock()
        self.is_running = False
        self.error = ""
        self.succeeded_at_ms = self.failed_at_ms = self.took_ms = 0

    @property
    def status(self) -> Status:
        if self.is_running or self.error:
            return "RUNNING" if self.is_running else "ERROR"
        cursor = self._log.compaction
        return "SUCCESS" if self.succeeded_at_ms or (cursor and cursor.ledger) else "NOT_RUN"

    @property
    def backlog_bytes(self) -> int:
        """What the log keeps for the next compaction."""
        return self._log.index.bytes_from(cursor.acks.floor) if (cursor := self._log.compaction) else 0

    async def cursor(self) -> CompactionCursor:
        """From its creation on, the log keeps all that has not been compacted."""
        async with self._changing:
            while not (cursor := self._log.compaction):
                await self._log.add_cursor(compacted_format.CURSOR, self._log.index.start, {})
            return cursor

    def start(self) -> None:
        if self.is_running:
            raise Conflict(f"{self._log.topic} is being compacted already")
        self.is_running, self.error = True, ""
        self._tasks.spawn(self._run())

    def start_if_due(self, threshold_bytes: int) -> None:
        cursor = self._log.compaction
        if not self.is_running and (0 < threshold_bytes < self.backlog_bytes or (cursor and cursor.unfinished)):
            self.start()

    def stop(self) -> None:
        self._tasks.cancel()

    async def forget(self, resume_at: int | None = None) -> None:
        """Deletes the compacted ledger. The log keeps all from `resume_at` on, or else goes by retention alone."""
        async with self._changing:
            if not (cursor := self._log.compaction):
                raise SubscriptionNotFound(f"{self._log.topic} has never been compacted")
            if self.is_running:
                raise Conflict(f"{self._log.topic} is being compacted. Try again when that has ended")
            await self._log.delete_cursor(cursor)
            self.succeeded_at_ms, self.error = 0, ""
            if resume_at is not None:
                await self._log.add_cursor(compacted_format.CURSOR, resume_at, {})

    async def _run(self) -> None:
        started = clock.monotonic()
        try:
            cursor = await self.cursor()
            async with self._turns:
                while True:
                    with suppress(CompactionAborted, VersionConflict):  # A storage switch began, so start again.
                        await self._compact(cursor)
                        break
            self.succeeded_at_ms, self.took_ms = clock.time_ms(), int((clock.monotonic() - started) * 1000)
        except Unavailable:
            return  # The topic is moving. It still counts as running, so that the next owner starts it again.
        except Exception as error:
            self.error, self.failed_at_ms = str(error) or repr(error), clock.time_ms()
            if not self._log.write_fence.revoked:
                expected = isinstance(error, TurnoutError)
                log.error("cannot compact %s: %s", self._log.topic, error, exc_info=not expected)
                with suppress(TurnoutError):
                    await (await self.cursor()).give_up()
        self.is_running = False

    async def _compact(self, cursor: CompactionCursor) -> None:
        horizon, marker = self._log.index.end, self._log.migration_marker
        values = LatestValues(self._settings.compaction_keeps_keyless, bool(marker and marker.has_earlier_parts))
        if horizon == cursor.acks.floor:
            await cursor.give_up()
            return
        async for page in self._history(cursor, horizon):
            await threads.run_blocking(values.note, page)
        new, partition = await cursor.begin(horizon), self._log.topic.partition_index
        try:
            async for page in self._history(cursor, horizon):
                kept = await threads.run_blocking(list, (each.pack(partition) for each in values.keep(page)))
                cursor.check_building(new)
                await append_and_wait(new.writer, *kept)
            cursor.check_building(new)
            await cursor.finish(new, horizon)
        except StorageError:
            cursor.check_building(new)
            raise

    async def _history(self, cursor: CompactionCursor, horizon: int) -> AsyncIterator[list[CompactedEntry]]:
        offset, page = cursor.acks.floor, await cursor.page(EARLIEST)
        while page.kept:
            yield page.kept
            page = await cursor.page(EARLIEST, page)
        while (offset := max(offset, self._log.index.start)) < horizon:
            run = await self._log.read(offset)
            entries = enumerate(
                run.entries[offset - run.start : horizon - run.start], offset - run.start + run.first_entry
            )
            yield (kept := [CompactedEntry(Position(run.ledger_id, number), entry) for number, entry in entries])
            offset += len(kept)

"""Compacts a topic: the compacted ledger and the log after it become a new compacted ledger."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Literal

from turnout.log import compacted_format
from turnout.log.compacted import CompactionAborted, CompactionCursor
from turnout.log.compacted_format import CompactedEntry
from turnout.log.topic_log import TopicLog
from turnout.metadata.store import VersionConflict
from turnout.model.errors import Conflict, StorageError, SubscriptionNotFound, TurnoutError, Unavailable
from turnout.model.settings import Settings
from turnout.model.tasks import Tasks
from turnout.protocol.positions import EARLIEST, Position
from turnout.runtime import environment
from turnout.storage.ledgers import append_and_wait
from turnout.topics.latest_values import LatestValues

log = logging.getLogger(__name__)

Status = Literal["NOT_RUN", "RUNNING", "SUCCESS", "ERROR"]


class Compaction:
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

    async def forget(self, resume_at: int | None) -> None:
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
        started = environment.monotonic()
        try:
            cursor = await self.cursor()
            async with self._turns:
                while True:
                    with suppress(
                        CompactionAborted, VersionConflict
                    ):  # A storage switch began. The next try goes by it.
                        await self._compact(cursor)
                        break
            self.succeeded_at_ms, self.took_ms = environment.time_ms(), int((environment.monotonic() - started) * 1000)
        except Unavailable:
            return  # The topic is moving. It still counts as running, so that the next owner starts it again.
        except Exception as error:
            self.error, self.failed_at_ms = str(error) or repr(error), environment.time_ms()
            if not self._log.authority.revoked:
                expected = isinstance(error, TurnoutError)
                log.error("cannot compact %s: %s", self._log.topic, error, exc_info=not expected)
                with suppress(TurnoutError):
                    await (await self.cursor()).give_up()
        self.is_running = False

    async def _compact(self, cursor: CompactionCursor) -> None:
        horizon, passage = self._log.index.end, self._log.passage
        values = LatestValues(self._settings.compaction_keeps_keyless, bool(passage and passage.has_earlier_parts))
        if horizon == cursor.acks.floor:
            await cursor.give_up()
            return
        async for page in self._history(cursor, horizon):
            await environment.run_blocking(values.note, page)
        new, partition = await cursor.begin(horizon), self._log.topic.partition_index
        try:
            async for page in self._history(cursor, horizon):
                kept = await environment.run_blocking(list, (each.pack(partition) for each in values.keep(page)))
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

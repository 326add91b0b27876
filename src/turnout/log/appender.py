"""Writes a log's entries, and rolls from one ledger to the next.

An append never fails on its own. When storage fails, the ledger ends at its last confirmed entry and every
unconfirmed one is written again, in order, to a new ledger. So nothing is stored past an entry that was not,
and nothing is stored twice.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from enum import StrEnum
from typing import Final

from prometheus_client import Counter

from turnout.cluster.ledgers import ledger_labels
from turnout.cluster.ledgers.factory import LedgerFactory, NewLedger
from turnout.config.settings import Settings
from turnout.errors import StorageError, TurnoutError
from turnout.kernels.entry_range import NO_ENTRIES, EntryRange
from turnout.log.cache import CachedRange, EntryCache
from turnout.log.fenced_record import WriteFence, try_to_list
from turnout.log.ledger_list import TopicLedgers
from turnout.log.offset_index import Ledger
from turnout.log.publish_rate_limiter import PublishRateLimiter, Stored
from turnout.protocol.names import TopicName
from turnout.runtime import clock
from turnout.runtime.latencies import LatencyBuckets
from turnout.runtime.retry import Retry
from turnout.runtime.state_machine import advance
from turnout.runtime.tasks import Tasks
from turnout.storage.ledger_storage import LedgerWriter, NoSuchLedger

log = logging.getLogger(__name__)

LATENCY_BOUNDS_MS: Final = (0.5, 1, 5, 10, 20, 50, 100, 200, 1000)
"""Those of Pulsar's buckets."""
_LATENCY_BOUNDS_S: Final = tuple(each / 1000 for each in LATENCY_BOUNDS_MS)
_FAILURES: Final = Counter("turnout_write_failures", "Failed writes to a topic, and failed tries to go on after one.")


class AppenderState(StrEnum):
    """Appends go to storage only while it is WRITING. In the other states they are held, in order."""

    ROLLING = "ROLLING"
    """It has no ledger yet, its ledger is full, or the next one is being listed."""
    WRITING = "WRITING"
    FAILED = "FAILED"
    """Storage has failed an append, so that ledger takes no more. It tries for a new one until it has one."""
    CLOSED = "CLOSED"


APPENDER_TRANSITIONS: Final[dict[AppenderState, set[AppenderState]]] = {
    AppenderState.ROLLING: {AppenderState.WRITING, AppenderState.FAILED, AppenderState.CLOSED},
    AppenderState.WRITING: {AppenderState.ROLLING, AppenderState.FAILED, AppenderState.CLOSED},
    AppenderState.FAILED: {AppenderState.ROLLING, AppenderState.CLOSED},
    AppenderState.CLOSED: set(),
}


async def new_ledger(factory: LedgerFactory, topic: TopicName, last_id: int) -> NewLedger:
    return await factory.create(ledger_labels.of_log(topic), visible_above=last_id, topic=topic)


class Appender:
    """The write path of one log. In Pulsar this is `ManagedLedgerImpl`'s pending adds and its rollover.

    Appends are confirmed in the order of their calls, each exactly once. An entry enters the index and the cache only
    after storage has confirmed it. A ledger is listed before anything is written to it.
    """

    def __init__(
        self,
        factory: LedgerFactory,
        settings: Settings,
        topic: TopicName,
        ledgers: TopicLedgers,
        cache: EntryCache,
        fence: WriteFence,
    ) -> None:
        self.state = AppenderState.ROLLING
        self._factory = factory
        self._settings = settings
        self._topic = topic
        self._ledgers = ledgers
        self._cache = cache
        self._fence = fence
        self._tasks = Tasks()
        self._writer: LedgerWriter | None = None
        self._unsealed: LedgerWriter | None = None
        self._ledger: Ledger
        self._opened_at = 0.0
        self._sent_entries = 0
        self._in_flight: deque[tuple[EntryRange, Stored, float, float]] = deque()
        """Each with the time at which it came, and that at which it was sent to storage."""
        self._unanswered = 0
        """Appends that storage has not answered. After a failure, `_in_flight` keeps the failed ones too."""
        self._held: deque[tuple[EntryRange, Stored, float]] = deque()
        self._quiet = asyncio.Event()
        self._quiet.set()
        self._flushes: list[asyncio.Event] = []
        self._rolling = asyncio.Lock()
        self._background_roll: asyncio.Task[None] | None = None
        self.failure: StorageError | None = None
        """Why appends are waiting, until one succeeds again."""
        self._retry = Retry(0.001)
        self.rate_limiter = PublishRateLimiter(self._write)
        self.has_stored = False
        self.write_latency = LatencyBuckets(_LATENCY_BOUNDS_S, settings.stats_period_s)
        self.ledger_write_latency = LatencyBuckets(_LATENCY_BOUNDS_S, settings.stats_period_s)
        """The part of the write latency that storage took. It leaves out a wait for the next ledger."""
        self.on_appended: Callable[[], None] = lambda: None
        self.on_rolled: Callable[[], None] = lambda: None

    @property
    def pending_entries(self) -> int:
        return sum(len(entries) for queue in (self._in_flight, self._held) for entries, *_ in queue)

    @property
    def longest_wait_s(self) -> float:
        """The age of the oldest append that is not confirmed. Time spent waiting for the publish rate is left out."""
        oldest = self._in_flight or self._held
        return clock.monotonic() - oldest[0][2] if oldest else 0.0

    @property
    def write_rate(self) -> float:
        """The entries that were stored a second, in the last period that has ended."""
        period = self.write_latency.last_period(clock.monotonic()) if self.has_stored else None
        return sum(period.counts) / self._settings.stats_period_s if period else 0.0

    @property
    def is_delayed(self) -> bool:
        """Whether appends wait for the publish rate or for storage that fails, and not just for the disk."""
        return self.rate_limiter.is_holding or self.failure is not None

    def append(self, entries: EntryRange, stored: Stored) -> None:
        """Their headers must have been read. With none, `stored` is called once all earlier appends are durable."""
        self.rate_limiter.append(entries, stored)

    def _write(self, entries: EntryRange, stored: Stored, came_s: float | None = None) -> None:
        now_s = clock.monotonic()
        if came_s is None:
            came_s = now_s
        if self.state is not AppenderState.WRITING or self._writer is None:
            self._held.append((entries, stored, came_s))
            return
        room = self._settings.max_entries_per_ledger - self._sent_entries
        if entries.length >= room > 0 and self._age_minutes() >= self._settings.min_rollover_minutes:
            self._enter(AppenderState.ROLLING)
            if entries.length > room:
                self._held.appendleft((entries[room:], stored, came_s))
            entries = entries[:room]
            self._roll_soon()
        self._in_flight.append((entries, stored, came_s, now_s))
        self._sent_entries += entries.length
        self._unanswered += 1
        self._quiet.clear()
        self._writer.append(entries, self._confirm)

    async def roll(self, unless: Callable[[], bool] = lambda: False, prepared: NewLedger | None = None) -> None:
        """Continues on a new ledger. Appends flow while it is created, and wait only for the CAS that lists it."""
        await self._tasks.run_uninterrupted(self._roll(unless, prepared))

    def roll_if_due(self) -> None:
        if self._is_due():
            self._roll_soon()

    async def flush(self) -> None:
        """Waits until all that was appended is stored, unless storage is failing."""
        self._fence.check()
        self.rate_limiter.release_all()
        if (self._in_flight or self._held) and not self.failure:
            self._flushes.append(over := asyncio.Event())
            self.append(NO_ENTRIES, lambda *_: over.set())
            try:
                await over.wait()
            finally:
                self._flushes.remove(over)

    async def close(self) -> None:
        """The list then says where the last ledger ends, so sealing it in storage can wait for `join`."""
        await self.flush()
        async with self._rolling:
            self._enter(AppenderState.CLOSED)
            await self._quiet.wait()
            self._unsealed, self._writer = self._writer, None
            async with self._ledgers.changing:
                await self._ledgers.end()

    def abandon(self) -> None:
        self._enter(AppenderState.CLOSED)
        self.rate_limiter.clear()
        self._held.clear()
        self._end_flushes()
        if self._writer:
            self._writer.abandon()

    async def join(self) -> None:
        """After `close` or `abandon`, waits until nothing of this appender runs."""
        await self._quiet.wait()
        writer, self._unsealed = self._unsealed, None
        await self._seal(writer)
        await self._tasks.join()

    def _confirm(self, error: StorageError | None) -> None:
        self._unanswered -= 1
        if not self._unanswered:
            self._quiet.set()
        if error:
            if self.state is not AppenderState.FAILED:
                self._note_failure(error)
            if self.state is not AppenderState.CLOSED:
                self._enter(AppenderState.FAILED)
                self._roll_soon()
            return
        entries, stored, came_s, sent_s = self._in_flight.popleft()
        ledger, count = self._ledger, entries.length
        run = CachedRange(ledger.end, ledger.id, ledger.entries, entries)
        if count:
            now_s, self.has_stored = clock.monotonic(), True
            self.write_latency.add(now_s, now_s - came_s, count)
            self.ledger_write_latency.add(now_s, now_s - sent_s, count)
            ledger.entries += count
            ledger.size_bytes += entries.size_bytes
            ledger.messages += entries.messages
            if self.state is not AppenderState.CLOSED:
                self._cache.add(run)
        if self.failure and (count or not self.pending_entries):
            log.info("%s is being written again", self._topic)
            self.failure = None
            self._retry.reset()
        stored(run)
        if count:
            self.on_appended()
            self.roll_if_due()

    def _enter(self, state: AppenderState) -> None:
        self.state = advance(APPENDER_TRANSITIONS, self.state, state)

    def _needs_new_ledger(self) -> bool:
        return self.state is AppenderState.FAILED or (self.state is not AppenderState.CLOSED and self._is_due())

    def _end_flushes(self) -> None:
        for over in self._flushes:
            over.set()

    def _note_failure(self, error: TurnoutError) -> None:
        _FAILURES.inc()
        self._end_flushes()
        if not self.failure:
            log.error("sends to %s are waiting: %s", self._topic, error)
        self.failure = error if isinstance(error, StorageError) else StorageError(str(error))

    def _age_minutes(self) -> float:
        return (clock.monotonic() - self._opened_at) / 60

    def _is_due(self) -> bool:
        settings, age = self._settings, self._age_minutes()
        full = (
            self._sent_entries >= settings.max_entries_per_ledger
            or self._ledger.size_bytes >= settings.max_ledger_mb << 20
        )
        old = age >= settings.max_rollover_minutes and self._sent_entries > 0
        return old or (full and age >= settings.min_rollover_minutes)

    def _roll_soon(self) -> None:
        if not self._background_roll and self.state is not AppenderState.CLOSED:
            self._background_roll = self._tasks.spawn(self._roll_while_needed())

    async def _roll_while_needed(self) -> None:
        try:
            while self._needs_new_ledger() and not self._fence.revoked:
                if self.state is AppenderState.FAILED:
                    await self._retry.wait()
                try:
                    await self._roll(unless=lambda: not self._needs_new_ledger())
                except TurnoutError as error:
                    if self.state is AppenderState.FAILED:
                        self._note_failure(error)
                    elif not self._fence.revoked:
                        log.warning(
                            "%s cannot start a new ledger, and keeps writing to its full one for now: %s",
                            self._topic,
                            error,
                        )
                        await asyncio.sleep(1)
        finally:
            self._background_roll = None

    async def _roll(self, unless: Callable[[], bool], prepared: NewLedger | None = None) -> None:
        async with self._rolling:
            try:
                if prepared and prepared.id <= self._ledgers.last_id:  # The former owner has rolled over since.
                    self._tasks.spawn(prepared.discard())
                    prepared = None
                while not (self.state is AppenderState.CLOSED or unless()):
                    self._fence.check()
                    new = prepared or await new_ledger(self._factory, self._topic, self._ledgers.last_id)
                    prepared = None
                    if await try_to_list(new, self._continue_on(new)):
                        return
            finally:
                self._release_held()

    async def _continue_on(self, new: NewLedger) -> None:
        async with self._ledgers.changing:
            if self.state is AppenderState.WRITING:
                self._enter(AppenderState.ROLLING)
            await self._quiet.wait()
            self._ledger = await self._ledgers.extend(new)
        old, self._writer = self._writer, new.writer
        self._opened_at, self._sent_entries = clock.monotonic(), 0
        if self.state is AppenderState.FAILED:
            self._enter(AppenderState.ROLLING)
        self._held.extendleft(each[:3] for each in reversed(self._in_flight))
        self._in_flight.clear()
        # The list now says where the old ledger ends, so sealing it in storage need not hold up any send.
        self._tasks.spawn(self._seal(old))
        self.on_rolled()

    def _release_held(self) -> None:
        if self.state is AppenderState.ROLLING and self._writer and not self._fence.revoked:
            self._enter(AppenderState.WRITING)
        while self._held and self.state is AppenderState.WRITING:
            self._write(*self._held.popleft())

    async def _seal(self, writer: LedgerWriter | None) -> None:
        try:
            if writer:
                await writer.seal()
        except NoSuchLedger:
            pass  # It was empty or consumed, and is gone already.
        except StorageError as error:
            if not self.failure:
                log.warning("a ledger of %s will be sealed when it is next read: %s", self._topic, error)

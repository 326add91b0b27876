"""What every kind of subscription shares: turns on the loop, and reading the log."""

import asyncio
import logging
from abc import ABC, abstractmethod
from array import array
from collections.abc import Awaitable, Callable, Container, Iterable
from functools import partial
from typing import Final

from pyroaring import BitMap64

from turnout.errors import TurnoutError
from turnout.kernels import core
from turnout.log.cache import CachedRange
from turnout.log.cursor import Cursor
from turnout.log.scattered_reads import ScatteredReads
from turnout.log.topic_log import TopicLog
from turnout.protocol import bit_sets
from turnout.protocol.positions import Position
from turnout.runtime.rates import Meter
from turnout.runtime.retry import Retry
from turnout.runtime.tasks import Tasks
from turnout.topics.consumer import Consumer
from turnout.topics.dispatch.rate_limiter import DispatchRateLimiter

log = logging.getLogger(__name__)

ENTRIES_PER_TURN: Final = 1000
BYTES_PER_TURN: Final = 2**20
"""One turn's limits. They keep a large backlog from holding up receipts. A range that a kernel sends counts as one."""
_ANY_NUMBER: Final = 2**31
NO_WORDS: Final[tuple[int, ...]] = ()


class Dispatcher(ABC):
    """Sends one subscription's entries, in bounded turns on the event loop: Pulsar's `AbstractBaseDispatcher`.

    It exists only while the subscription has consumers. At most one turn is scheduled, and at most one read of the log
    is under way. An entry that cannot be read is waited for, and never skipped.
    """

    def __init__(self, topic_log: TopicLog, cursor: Cursor, meter: Meter, redeliveries: dict[int, int]) -> None:
        self.consumers: list[Consumer] = []
        self.next_offset = cursor.acks.floor
        """Everything before it is acked, with a consumer, or waiting to be sent again."""
        self.read_failure: str | None = None
        """Why the subscription waits at an entry that cannot be read. It is never skipped."""
        self.rules = DispatchRateLimiter()
        self.unacked_messages = 0
        """Shared and Key_Shared only: those that its consumers hold."""
        self.has_skipped = False
        self.on_skipped: Callable[[], None] = lambda: None
        self._room_messages, self._room_bytes = _ANY_NUMBER, BYTES_PER_TURN
        """What this turn may still send."""
        self._is_throttled = False
        self._log = topic_log
        self._cursor = cursor
        self._meter = meter
        self._redeliveries = redeliveries
        self._loop = asyncio.get_running_loop()
        self._turn_is_due = False
        self._reads = Tasks()
        self._reading = False
        self._retry = Retry(0.05, 2)
        self._just_read: CachedRange | None = None
        self._scattered = ScatteredReads(topic_log)
        self._finishing = False
        self._stopped = False

    @property
    @abstractmethod
    def is_mid_message(self) -> bool:
        """Whether a consumer has some chunks of a message, and the log may hold the rest."""

    @abstractmethod
    def add(self, consumer: Consumer) -> None: ...

    @abstractmethod
    def remove(self, consumer: Consumer) -> None: ...

    @abstractmethod
    def redeliver(self, consumer: Consumer, offsets: Iterable[int] | None) -> None:
        """None means all that it has not acked."""

    @abstractmethod
    def acked(self, offsets: BitMap64 | None, by: Consumer | None) -> None:
        """The cursor has changed at these offsets; with None, anywhere."""

    @abstractmethod
    def _dispatch(self) -> None: ...

    @property
    def has_unread_compacted(self) -> bool:
        """Whether compacted entries from before the log's start are yet to be sent or acked."""
        return False

    def acked_trimmed(self, position: Position, cumulative: bool) -> None:  # noqa: B027
        pass

    def note_ready(self, consumer: Consumer) -> None:  # noqa: B027
        """Call when a consumer may have become able to take messages."""

    def send_now(self) -> int:
        """Sends all that the consumers can take, and returns the offset that it got to."""
        while True:
            before = self.next_offset
            self._turn()
            if self.next_offset == before:
                return before

    def wake(self) -> None:
        if not self._turn_is_due and self.consumers:
            self._turn_is_due = True
            self._loop.call_soon(self._turn)

    def stop_after_message(self) -> None:
        """Clients that reconnect with half a message may drop it when its first chunk comes again."""
        self._finishing = True

    def stop(self) -> None:
        self._stopped = True
        self._reads.cancel()

    def _turn(self) -> None:
        self._turn_is_due = False
        if self.consumers and not self._stopped and (self.is_mid_message or not self._finishing):
            self._room_messages, self._room_bytes = _ANY_NUMBER, BYTES_PER_TURN
            if not self.rules.rates or self._finishing or self._fit_to_rates():
                self._dispatch()

    def _fit_to_rates(self) -> bool:
        messages, size = self.rules.room()
        self._room_messages, self._room_bytes = int(min(messages, _ANY_NUMBER)), int(min(size, BYTES_PER_TURN))
        if min(messages, size) < 1 and not self._is_throttled:
            self._is_throttled = True
            self._loop.call_later(self.rules.wait_s(), self._end_throttling)
        return min(messages, size) >= 1

    def _end_throttling(self) -> None:
        self._is_throttled = False
        self.wake()

    def _run_at(self, offset: int, scattered: BitMap64 | None = None) -> CachedRange | None:
        """Returns None after starting a read, at whose end there is another turn.

        `scattered` is the offsets that are wanted, from this one on, if those between them are not.
        """
        if run := self._log.cache.find(offset):
            self._just_read = None
            return run
        # Held here as well as in the cache, which may be too small to keep it until this turn.
        if self._just_read and self._just_read.start <= offset < self._just_read.end:
            return self._just_read
        if scattered is not None and (run := self._scattered.find(offset)):
            return run
        if not self._reading:
            self._reading = True
            if scattered is None:
                self._reads.spawn(self._read(offset, partial(self._read_ahead, offset)))
            else:
                self._reads.spawn(self._read(offset, partial(self._scattered.read, self._scattered.plan(scattered))))
        return None

    async def _read_ahead(self, offset: int) -> None:
        self._just_read = await self._log.read(offset)

    async def _read(self, offset: int, read: Callable[[], Awaitable[None]]) -> None:
        try:
            await read()
            self.read_failure = None
        except TurnoutError as error:
            if offset not in self._cursor.acks:
                await asyncio.sleep(self._note_read_failure(error))
        self._reading = False
        self.wake()

    def _note_read_failure(self, error: TurnoutError) -> float:
        """Returns how long to wait before the next try."""
        if not self.read_failure:
            log.error("subscription %r on %s is waiting: %s", self._cursor.name, self._log.topic, error)
            self._retry.reset()
        self.read_failure = str(error)
        return self._retry.next_delay_s()

    def _unacked_part(self, offset: int, batch_size: int) -> tuple[int, tuple[int, ...]]:
        """For a batch that is acked in part: how many messages are left, and which."""
        unacked = self._cursor.acks.partial[offset]
        return max(1, min(batch_size, unacked.bit_count())), bit_sets.to_words(unacked)

    def _skip(self, offset: int) -> None:
        """Acks an entry that no consumer of this subscription is to get, such as one of Pulsar's markers."""
        self._cursor.acks.add(offset)
        self._cursor.changed()
        self.has_skipped = True
        self.on_skipped()

    def _send_ordinary(
        self, consumer: Consumer, run: CachedRange, offsets: "range | array[int]", stop_flags: int, max_messages: int
    ) -> tuple[int, int]:
        """Sends the entries at the offsets, until one has any of the flags or there is no more room.

        Returns how many entries and messages that was.
        """
        entries = run.entries
        frames, count, messages, size_bytes = core.build_deliveries(
            entries.data,
            entries.rows,
            run.start,
            run.ledger_id,
            run.first_entry,
            offsets,
            consumer.recipient,
            stop_flags,
            min(max_messages, consumer.permits, self._room_messages),
            self._room_bytes,
        )
        if count:
            self._send(consumer, frames, messages, size_bytes)
        return count, messages

    def _send_one(self, consumer: Consumer, run: CachedRange, offset: int, messages: int, redeliveries: int = 0) -> int:
        """Sends an entry of any kind. Returns how many of its messages are not acked yet."""
        entry, words = run.entries[offset - run.start], NO_WORDS
        if offset in self._cursor.acks.partial:
            messages, words = self._unacked_part(offset, messages)
        entry_id = offset - run.start + run.first_entry
        prefix = consumer.encoder.prefix(run.ledger_id, entry_id, len(entry), redeliveries, words)
        self._send(consumer, prefix + entry, messages, len(entry))
        return messages

    def _send(self, consumer: Consumer, frames: bytes, messages: int, size_bytes: int) -> None:
        consumer.permits -= messages
        self._room_messages -= messages
        self._room_bytes -= size_bytes
        consumer.client.write(frames)
        consumer.meter.add(messages, size_bytes)
        self._meter.add(messages, size_bytes)
        if self.rules.rates:
            self.rules.spend(messages, size_bytes)


def first_among(offsets: Container[int], start: int, stop: int) -> int:
    """The first of them from `start` on, or `stop` if none comes before that."""
    return next(filter(offsets.__contains__, range(start, stop)), stop)

"""Where a subscription starts or is moved to, and where its topic ends, with the compacted ledger in mind."""

import asyncio
from collections.abc import Callable
from typing import Final, NamedTuple
from weakref import WeakValueDictionary

from turnout.errors import NotAllowed
from turnout.log.compaction_cursor import compacted_read_position
from turnout.log.topic_log import READ_BYTES, TopicLog
from turnout.protocol import batches
from turnout.protocol.entries import header_of
from turnout.protocol.pb.wire_pb2 import EntryHeader, MessageId
from turnout.protocol.positions import Position
from turnout.runtime import threads
from turnout.topics.dispatch.single_active import SingleActiveDispatcher
from turnout.topics.subscription import Subscription

_SMALL_BYTES: Final = 256 * 1024
_FEW_MESSAGES: Final = 1000
_TURNS: Final[WeakValueDictionary[asyncio.AbstractEventLoop, asyncio.Lock]] = WeakValueDictionary()


async def last_batch_index(entry: bytes) -> int:
    """-1 if the entry is no batch. A broker opens one large batch at a time, however many readers ask."""
    header = header_of(entry)
    is_small = max(header.uncompressed_size, len(entry)) <= _SMALL_BYTES and header.batch_size <= _FEW_MESSAGES
    if is_small or header.kept_indexes or not header.HasField("batch_size"):
        return batches.last_index(entry)
    async with _TURNS.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
        return await threads.run_blocking(batches.last_index, entry)


_MAX_STEP_ENTRIES: Final = 4096


class StartPosition(NamedTuple):
    """The offset from which to read the log, and the position from which the compacted ledger is read before that."""

    offset: int
    compacted_at: Position | None = None
    """The same place in the compacted ledger, which may reach further back than the log."""


def at_position(log: TopicLog, position: Position) -> StartPosition:
    is_covered = log.compaction and position < log.index.position(log.compaction.acks.floor)
    return StartPosition(log.index.offset_from(*position), position if is_covered else None)


async def at_time(log: TopicLog, time_ms: int) -> StartPosition:
    offset = await log.find_time(time_ms)
    return StartPosition(
        offset, await log.compaction.find_time(time_ms) if log.compaction and offset <= log.index.start else None
    )


def check_seekable(log: TopicLog, position: Position) -> None:
    """Refuses a message that a drain has left on another cluster. A seek to it would replay nothing of that part."""
    marker = log.migration_marker
    if marker and 0 <= position.ledger <= marker.last_ledger_id and position.ledger not in log.index.by_id:
        raise NotAllowed(
            f"cannot seek to {position}: that part of {log.topic} stayed behind when the topic was drained to this "
            "cluster. Reset the subscription on the cluster that has it, or read it there"
        )


async def last_id(log: TopicLog, subscription: Subscription) -> MessageId:
    """Of the last message that the subscription will be sent. A reader waits for it, so it must exist."""
    compaction, dispatcher = log.compaction, subscription.dispatcher
    active = dispatcher.active if isinstance(dispatcher, SingleActiveDispatcher) else None
    last, horizon = MessageId(ledger=-1, entry=-1, partition=log.topic.partition_index), None

    def is_sent(header: EntryHeader) -> bool:
        return not header.marker_type and (not active or active.wants(header))

    if compaction and compaction.ledger and subscription.reads_compacted:
        horizon = compaction.acks.floor
        if isinstance(dispatcher, SingleActiveDispatcher):
            horizon = dispatcher.replay.horizon if dispatcher.replay else None
    if found := await _last_in_log(log, horizon or 0, is_sent):
        (last.ledger, last.entry), header = found
        if header.HasField("batch_size"):
            last.batch_index = header.batch_size - 1
    elif compaction and horizon is not None:
        stop = log.index.position(horizon)
        while (kept := await compaction.last_before(stop)) and not is_sent(header_of(kept.entry)):
            stop = kept.position
        if kept:
            (last.ledger, last.entry), last.batch_index = kept.position, await last_batch_index(kept.entry)
    return last


async def _last_in_log(
    log: TopicLog, lowest: int, is_sent: Callable[[EntryHeader], bool]
) -> tuple[Position, EntryHeader] | None:
    """Searches backwards, in steps that grow, since it is nearly always the very last entry."""
    stop, step = log.index.end, 1
    while stop > (start := max(lowest, log.index.start, stop - step)):
        found, offset = None, start
        while offset < stop:
            run = await log.read(offset, max_bytes=1 if step == 1 else READ_BYTES)
            for entry in run.entries[offset - run.start : stop - run.start]:
                if is_sent(header := header_of(entry)):
                    found = Position(run.ledger_id, run.first_entry + offset - run.start), header
                offset += 1
        if found:
            return found
        stop, step = start, min(4 * step, _MAX_STEP_ENTRIES)
        await asyncio.sleep(0)
    return None


def acked_through(log: TopicLog, subscription: Subscription, last: MessageId) -> MessageId:
    """Not past the last message, which a reader that starts with the latest one would take for gone.

    A reader that has been taken past markers is told so. That is how the Spark source knows that no message follows.
    """
    ledger, entry = log.index.position(subscription.cursor.acks.floor - 1)
    compacted_at = compacted_read_position(subscription.cursor)
    if subscription.reads_compacted and compacted_at and compacted_at < log.index.first:
        ledger, entry = compacted_at.ledger, max(-1, compacted_at.entry - 1)
    has_skipped = subscription.dispatcher and subscription.dispatcher.has_skipped and not subscription.reads_compacted
    if last.entry >= 0 and not has_skipped:
        ledger, entry = min((ledger, entry), (last.ledger, last.entry))
    return MessageId(ledger=ledger, entry=entry)

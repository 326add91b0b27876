"""Finds the stored chunks of a message, and acks those of a message that will never be whole."""

import asyncio
from collections.abc import Callable
from typing import Final, NamedTuple, Self

from turnout.log.topic_log import TopicLog
from turnout.protocol.entries import header_of
from turnout.protocol.pb.wire_pb2 import EntryHeader
from turnout.runtime import randomness
from turnout.topics.subscription import Subscription

_COPY: Final = "/copy-"
_SEARCH_BYTES: Final = 2**30
"""Of other entries. A message that is still being sent is near the log's end."""
_MAX_STEP_ENTRIES: Final = 4096


class ChunkedMessage(NamedTuple):
    """Names a message, as its producer does in each chunk."""

    replicated_from: str
    producer_name: str
    uuid: str

    @classmethod
    def of(cls, header: EntryHeader) -> Self:
        # Protobuf hands over bytes when a string is not UTF-8.
        return cls(str(header.replicated_from), str(header.producer_name), str(header.chunk_uuid))

    def new_copy_uuid(self) -> str:
        """A C++ or Python consumer that holds the first chunks drops the message if they come again under its uuid."""
        return f"{self.uuid}{_COPY}{randomness.random_hex(4)}"

    def is_stored_as(self, other: "ChunkedMessage") -> bool:
        return self[:2] == other[:2] and self.uuid in (other.uuid, other.uuid.rpartition(_COPY)[0])


class StoredChunks(NamedTuple):
    uuid: str
    """The message's own, or that of its copy."""
    offsets: list[int]
    """From the first chunk on, with none left out."""


async def find_chunks(log: TopicLog, message: ChunkedMessage) -> StoredChunks:
    """Searches backwards, since a producer that restarts may use a uuid again."""
    uuid, found = "", dict[int, int]()
    stop, step, searched_bytes = log.index.end, 1, 0
    while stop > log.index.start and searched_bytes < _SEARCH_BYTES and 0 not in found:
        offset = start = max(log.index.start, stop - step)
        matches: list[tuple[int, int, str]] = []
        while offset < stop:
            run = await log.read(offset)
            for entry in run.entries[offset - run.start : stop - run.start]:
                header = header_of(entry)
                if header.chunk_count > 1 and message.is_stored_as(stored := ChunkedMessage.of(header)):
                    matches.append((offset, header.chunk_id, stored.uuid))
                else:
                    searched_bytes += len(entry)
                offset += 1
            await asyncio.sleep(0)
        for offset, chunk_id, stored_uuid in reversed(matches):
            if 0 not in found and (uuid := uuid or stored_uuid) == stored_uuid:
                found.setdefault(chunk_id, offset)
        stop, step = start, min(2 * step, _MAX_STEP_ENTRIES)
    offsets: list[int] = []
    while len(offsets) in found:
        offsets.append(found[len(offsets)])
    return StoredChunks(uuid, offsets)


async def next_whole_message(log: TopicLog, start: int) -> int | None:
    """The first entry with which a client that reads from `start` has a message. Chunks need their first one."""
    begun, offset = set[ChunkedMessage](), start
    while (offset := max(offset, log.index.start)) < log.index.end:
        header = header_of(await log.entry(offset))
        if header.chunk_count <= 1:
            if not header.marker_type:
                return offset
        elif not header.chunk_id:
            begun.add(ChunkedMessage.of(header))
        elif header.chunk_id + 1 >= header.chunk_count and ChunkedMessage.of(header) in begun:
            return offset
        offset += 1
        await asyncio.sleep(0)
    return None


async def ack_orphan_chunks(
    log: TopicLog, subscription: Subscription, before: Callable[[], None] = lambda: None
) -> None:
    """For a log that takes no more entries. Acks the chunks that a backlog ends with, calling `before` for each.

    Only a last chunk gives the application a message. So nothing is owed of a chunk that no unacked entry follows.
    """
    while (offset := subscription.last_unacked) is not None:
        header = header_of(await log.entry(offset))
        if offset != subscription.last_unacked:
            continue
        if not header.marker_type:
            if header.chunk_count <= 1 or header.chunk_id + 1 >= header.chunk_count:
                return
            before()
        subscription.ack_offsets([offset])

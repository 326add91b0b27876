"""Reads exactly the entries of an extent, through whatever moves and restarts come between."""

import itertools
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Final

import numpy as np

from turnout.errors import TurnoutError, Unavailable
from turnout.pipeline.decoding.chunks import ChunkJoiner, add_chunk
from turnout.pipeline.decoding.entry_buffer import Entries
from turnout.pipeline.remote.admin_endpoint import Endpoint
from turnout.pipeline.remote.connection import Interrupted, RemoteRefused, connect_to_owner
from turnout.pipeline.remote.consumer import GROUP_BYTES, ExtentReader, ReaderSubscription
from turnout.pipeline.remote.entry_ranges import Extent
from turnout.pipeline.remote.topic_layout import history_of, layout_of
from turnout.protocol.names import TopicName
from turnout.protocol.pb import wire_pb2 as wire
from turnout.protocol.positions import EARLIEST, Position
from turnout.runtime.retry import Retry

_COMPACTED_AHEAD: Final = 10_000

OnTrimmed = Callable[[Position], None] | None


class Trimmed(TurnoutError):
    """Entries were deleted before they were read."""


def read(
    extent: Extent, on_trimmed: OnTrimmed = None, message_limit: int | None = None
) -> Generator[Entries, None, None]:
    """`on_trimmed` hears the last position of each stretch that is gone; without it, that is an error.

    `message_limit` only keeps the broker from sending far ahead of a caller who will stop there.
    """
    topic, retry = extent.topic, Retry(0.01, 1, extent.spans[0].home.timeout_s if extent else 0)
    while extent:
        home = extent.spans[0].home
        here = Extent(topic, tuple(itertools.takewhile(lambda span: span.home == home, extent.spans)))  # noqa: B023
        try:
            with connect_to_owner(home, topic) as connection:
                for entries in ExtentReader(connection, here, message_limit).groups():
                    retry.reset()
                    yield entries
                    extent = extent.between(entries.position(-1))
            extent = extent.between(here.last)
        except (Interrupted, RemoteRefused) as error:
            if isinstance(error, RemoteRefused) and error.error_code != wire.TOPIC_NOT_FOUND:
                raise RemoteRefused(f"cannot read {topic}: {error}", error.error_code) from None
            if isinstance(error, Interrupted) and error.moved_to and _is_drained(extent):
                extent = extent.between(here.last)
                continue
            retry.block_after(error, f"read entry {(extent or here).first} of {topic}")
            extent = _found_again(extent, on_trimmed)


def read_whole_messages(extent: Extent, on_trimmed: OnTrimmed = None) -> Iterator[Entries]:
    """As `read`, with chunks joined."""
    joiner = chunk_joiner(extent)
    return (joined for entries in read(extent, on_trimmed) if len(joined := joiner.join(entries)))


def chunk_joiner(extent: Extent) -> ChunkJoiner:
    return ChunkJoiner(lambda name, position: _earlier_chunks(extent.spans[0].home, extent.topic, name, position))


def read_backwards(extent: Extent) -> Iterator[Entries]:
    """Groups from the last to the first, each in its own order. It ends where trimming has got to."""
    count = 1
    while extent:
        window = extent.part(-count)
        yield from reversed(list(read(window, lambda _: None)))
        extent, count = extent.before(window.first), count * (4 if window.size_bytes < GROUP_BYTES else 1)


def _is_drained(extent: Extent) -> bool:
    """A draining broker sends a reader on when it has had everything, so what is left of its entries is hidden."""
    layout = layout_of(extent.spans[0].home, extent.topic) if extent else None
    return bool(layout and layout.drains_to and extent.first.ledger in layout.ledgers)


def _found_again(extent: Extent, on_trimmed: OnTrimmed) -> Extent:
    if not extent:
        return extent
    held = history_of(extent.spans[0].home, extent.topic, extent.first).held
    left = held.between((extent.first.ledger, extent.first.entry - 1), extent.last)
    if gone := extent.before(left.first) if left else extent:
        if not on_trimmed:
            raise Trimmed(f"entries {gone.first} to {gone.last} of {extent.topic} were deleted before they were read")
        on_trimmed(gone.last)
    if left.entries + gone.entries != extent.entries:
        raise Trimmed(f"{extent.topic} no longer holds all of its entries from {extent.first} to {extent.last}")
    return left


def _earlier_chunks(home: Endpoint, topic: TopicName, name: str, position: tuple[int, int]) -> list[bytes]:
    """None are found for a message whose start was trimmed. Clients pass over such a message too."""
    found: list[tuple[wire.EntryHeader, bytes]] = []
    for entries in read_backwards(history_of(home, topic).held.before(position)):
        for row in reversed(np.flatnonzero(entries.chunk_counts > 1).tolist()):
            if (header := entries.header(row)).chunk_uuid == name:
                found.append((header, entries.payload(row)))
                if header.chunk_id == 0:
                    parts: list[bytes] = []
                    for header, payload in reversed(found):
                        add_chunk(parts, header, payload)
                    return parts
    return []


def first_entry(extent: Extent) -> Entries | None:
    """The first that a consumer would be shown."""
    with closing(read(extent, lambda _: None, message_limit=1)) as groups:
        return next((entries.pick([0]) for entries in groups), None)


def read_compacted(home: Endpoint, topic: TopicName, after: Position, through: Position) -> Iterator[Entries]:
    """What compaction has kept of entries that are trimmed. No list says which, so `Interrupted` is not handled."""
    with connect_to_owner(home, topic) as connection:
        subscription = ReaderSubscription(connection, topic, EARLIEST, compacted=True)
        last = connection.ask(last_id=wire.LastId(consumer_id=subscription.ID)).last
        through, reached = min(through, Position(last.ledger, last.entry)), EARLIEST
        while reached < through and last.entry >= 0:
            subscription.allow(_COMPACTED_AHEAD)
            data, bounds = connection.next_frames(home.timeout_s, 0, GROUP_BYTES)
            if not data:
                raise Unavailable(f"cannot read the compacted part of {topic}: nothing came in {home.timeout_s:g} s")
            if entries := subscription.deliveries(data, bounds):
                reached = Position(*entries.position(-1))
                if rows := [row for row in range(len(entries)) if after < entries.position(row) <= through]:
                    (wanted := entries.pick(rows)).verify()
                    yield wanted

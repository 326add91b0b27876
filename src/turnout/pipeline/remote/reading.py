"""Reads exactly the entries of an extent, through whatever moves and restarts come between."""

import itertools
import time
import uuid
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Final

import numpy as np

from turnout.model.errors import TurnoutError, Unavailable
from turnout.pipeline.decoding.chunks import ChunkJoiner, add_chunk
from turnout.pipeline.decoding.entries import Entries
from turnout.pipeline.decoding.fields import Fields, Ints, Spans, big_endian
from turnout.pipeline.remote.endpoint import Endpoint, Patience, topic_path
from turnout.pipeline.remote.layout import Extent, Position, history_of, layout_of
from turnout.pipeline.remote.link import Interrupted, Link, Refused, dial_owner
from turnout.protocol.frames import encode
from turnout.protocol.names import TopicName
from turnout.protocol.pb import wire_pb2 as wire

_GROUP_BYTES: Final = 4 * 2**20
_AHEAD_BYTES: Final = 3 * _GROUP_BYTES
_LINGER_S: Final = 0.002
_QUIET_S: Final = 0.05
_FAILING_S: Final = 10.0
"""How long a broker may say that it cannot read an entry before we believe it."""
_CONSUMER: Final = 1

OnTrimmed = Callable[[Position], None] | None


class Trimmed(TurnoutError):
    """Entries were deleted before they were read."""


def read(
    extent: Extent, on_trimmed: OnTrimmed = None, message_limit: int | None = None
) -> Generator[Entries, None, None]:
    """`on_trimmed` hears the last position of each stretch that is gone; without it, that is an error.

    `message_limit` only keeps the broker from sending far ahead of a caller who will stop there.
    """
    topic, patience = extent.topic, Patience(extent.spans[0].home.timeout_s if extent else 0)
    while extent:
        home = extent.spans[0].home
        here = Extent(topic, tuple(itertools.takewhile(lambda span: span.home == home, extent.spans)))  # noqa: B023
        try:
            with dial_owner(home, topic) as link:
                for entries in _Reader(link, here, message_limit).groups():
                    patience.progressed()
                    yield entries
                    extent = extent.between(entries.position(-1))
            extent = extent.between(here.last)
        except (Interrupted, Refused) as error:
            if isinstance(error, Refused) and error.error_code != wire.TOPIC_NOT_FOUND:
                raise Refused(f"cannot read {topic}: {error}", error.error_code) from None
            patience.wait_after(error, f"read entry {extent.first} of {topic}")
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
        extent, count = extent.before(window.first), count * (4 if window.size_bytes < _GROUP_BYTES else 1)


def _found_again(extent: Extent, on_trimmed: OnTrimmed) -> Extent:
    held = history_of(extent.spans[0].home, extent.topic).held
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


class _Reader:
    """One subscription. Entries are numbered from the start of the extent, which shows up any that do not come."""

    def __init__(self, link: Link, extent: Extent, message_limit: int | None) -> None:
        self._link = link
        self._extent = extent
        self._home = extent.spans[0].home
        self._name = f"turnout-reader-{uuid.uuid4().hex[:16]}"
        self._message_limit = message_limit or 2**31
        self._ledgers = np.array([span.ledger for span in extent.spans], np.int64)
        counts = np.array([span.entries for span in extent.spans], np.int64)
        self._bases = counts.cumsum() - counts - [span.first for span in extent.spans]
        self._next, self._total = 0, extent.entries
        self._permits = 0
        self._batch_size = 1.0
        self._entry_bytes = max(1.0, extent.size_bytes / self._total)
        self._last_delivered: tuple[int, int] | None = None
        self._acked_through = Position(-1, -1)

    def groups(self) -> Iterator[Entries]:
        self._subscribe()
        since, wait_s, failing_since = time.monotonic(), _QUIET_S, None
        while self._next < self._total:
            self._grant_permits()
            data, bounds = self._link.next_frames(wait_s, _LINGER_S, _GROUP_BYTES)
            if len(bounds) > 1 and (delivered := self._deliveries(data, np.array(bounds, np.int64))):
                if len(wanted := self._wanted(delivered)):
                    wanted.verify()
                    yield wanted
                since, wait_s, failing_since = time.monotonic(), _QUIET_S, None
            elif self._acked_through >= self._extent.last:
                self._account_for_gap()
                return
            elif len(bounds) == 1:
                failing_since = self._check_silence(time.monotonic() - since, failing_since)
                self._ask_for_position()
                wait_s = min(2 * wait_s, 1)

    def _subscribe(self) -> None:
        # With a batch index, every broker starts at the entry itself and not after it.
        start = wire.MessageId(ledger=self._extent.first.ledger, entry=self._extent.first.entry, batch_index=0)
        request = wire.Subscribe(
            topic=str(self._extent.topic),
            subscription=self._name,
            type=0,
            consumer_id=_CONSUMER,
            durable=False,
            start_at=start,
            may_create_topic=False,
        )
        self._link.ask("success", subscribe=request)

    def _grant_permits(self) -> None:
        """Permits count messages, and how many an entry holds is only learned on the way."""
        entries = min(self._total - self._next, _AHEAD_BYTES / self._entry_bytes + 1)
        if (more := min(int(entries * self._batch_size) + 1, self._message_limit) - self._permits) > 0:
            self._link.send(encode(flow=wire.Flow(consumer_id=_CONSUMER, permits=more)))
            self._permits += more

    def _deliveries(self, data: bytes, bounds: Ints) -> Entries | None:
        command_at = bounds[:-1] + 8
        commands = Spans(command_at, np.minimum(command_at + big_endian(data, command_at - 4, 4), bounds[1:]))
        fields = Fields(data, commands)
        is_delivery = fields.has(wire.Command.DELIVERY_FIELD_NUMBER)
        for other in commands.pick(~is_delivery).slices(data):
            if (command := self._link.interpret(other)).last_id_response.HasField("acked_through"):
                acked = command.last_id_response.acked_through
                self._acked_through = Position(acked.ledger, acked.entry)
        if not is_delivery.any():
            return None
        deliveries = Fields(data, fields.span(wire.Command.DELIVERY_FIELD_NUMBER).pick(is_delivery))
        ids = Fields(data, deliveries.span(wire.Delivery.ID_FIELD_NUMBER))
        ledger, entry = ids.number(wire.MessageId.LEDGER_FIELD_NUMBER), ids.number(wire.MessageId.ENTRY_FIELD_NUMBER)
        entries = Entries(
            str(self._extent.topic), data, ledger, entry, Spans(commands.stop, bounds[1:]).pick(is_delivery)
        )
        messages = int(entries.headers.number(wire.EntryHeader.BATCH_SIZE_FIELD_NUMBER, 1).sum())
        self._permits -= messages
        self._batch_size, self._entry_bytes = max(1, messages / len(entries)), int(bounds[-1]) / len(entries)
        self._last_delivered = entries.position(-1)
        return entries

    def _wanted(self, entries: Entries) -> Entries:
        span = np.searchsorted(self._ledgers, entries.ledger).clip(max=len(self._ledgers) - 1)
        numbers = np.where(self._ledgers[span] == entries.ledger, self._bases[span] + entries.entry, -1)
        numbers[entries.ledger > self._ledgers[-1]] = self._total
        highest = np.maximum.accumulate(np.concatenate([[self._next - 1], numbers]))
        is_wanted = (numbers > highest[:-1]) & (numbers < self._total)
        reached = min(int(highest[-1]) + 1, self._total)
        if reached - self._next > is_wanted.sum():
            self._account_for_gap()
        self._next = reached
        return entries if is_wanted.all() else entries.pick(is_wanted)

    def _account_for_gap(self) -> None:
        """Brokers hide markers and aborted transactions. Any other gap makes us look again."""
        layout = layout_of(self._home, self._extent.topic)
        if not layout or self._extent.part(self._next).first.ledger not in layout.ledgers:
            raise Interrupted("its ledger is gone")
        if (stats := self._own_stats()) is None or stats.get("totalMsgExpired"):
            raise Interrupted("the broker moved the reader past it")

    def _ask_for_position(self) -> None:
        """A range may end in hidden entries. The broker acks those itself, so our position passes them."""
        if self._last_delivered:
            last = wire.MessageId(ledger=self._last_delivered[0], entry=self._last_delivered[1])
            self._link.send(encode(ack=wire.Ack(consumer_id=_CONSUMER, cumulative=True, ids=[last])))
        self._link.send(encode(last_id=wire.LastId(consumer_id=_CONSUMER, request_id=0)))

    def _check_silence(self, silent_s: float, failing_since: float | None) -> float | None:
        if silent_s < min(1, self._home.timeout_s):
            return None
        reason = (self._own_stats() or {}).get("readFailure")
        failing_since = (failing_since or time.monotonic()) if reason else None
        if silent_s > self._home.timeout_s or (failing_since and time.monotonic() - failing_since > _FAILING_S):
            what = f"entry {self._extent.part(self._next).first} of {self._extent.topic}"
            raise Unavailable(f"cannot read {what}: {reason or f'the broker sent nothing for {silent_s:.0f} s'}")
        return failing_since

    def _own_stats(self) -> dict[str, object] | None:
        stats = self._home.find(topic_path(self._extent.topic, "stats")) or {}
        return stats.get("subscriptions", {}).get(self._name)  # type: ignore[no-any-return]


def first_entry(extent: Extent) -> Entries | None:
    """The first that a consumer would be shown."""
    with closing(read(extent, lambda _: None, message_limit=1)) as groups:
        return next((entries.pick([0]) for entries in groups), None)

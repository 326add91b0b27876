"""Remembers each producer's highest sequence id, so that a resent message is stored once.

The ids are saved with the cursor `pulsar.dedup`. Whatever the log holds after that cursor is read again on load.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Final, NamedTuple, Self

from turnout.log.cursor import Cursor
from turnout.log.topic_log import TopicLog
from turnout.model import internal_cursors
from turnout.protocol.entries import header_of
from turnout.protocol.pb.wire_pb2 import EntryHeader
from turnout.runtime import clock

CURSOR: Final = internal_cursors.DEDUPLICATION
_SNAPSHOT_ENTRIES: Final = 1000
_MAX_PENDING: Final = 1000
"""A producer that has stored more than this is taken to have had a receipt. It is the clients' default limit."""
_PUBLISHED: Final = "published"


class SequenceResetDetector:
    """Recognises a C++ or Python producer that has begun its sequence ids again. No I/O.

    Such a producer, when it reconnects before its first receipt, sends what is pending and then numbers new messages
    from the broker's answer: 0, 1, 2, then 0, 1. Deduplication would confirm the last two and drop them. A resend never
    follows its original on one connection, so there a fall of just this shape means new messages.

    If it reconnects once more between the two, its new 0 is the first send on a connection, as a resend would be. But a
    resend keeps its publish time, so a 0 that was published after all that is stored is new too.
    """

    def __init__(self, reconnects: int, answered_id: int, stored_until_ms: int) -> None:
        """The last is the publish time of the producer's latest stored message, or 0 if that is not known."""
        self._left = reconnects
        self._stored_until_ms = stored_until_ms if reconnects > 1 else 0
        self._restart_id = answered_id + 1
        self._previous_id: int | None = None

    def is_restart(self, header: EntryHeader) -> bool:
        if not self._left or header.chunk_id:
            return False
        last_id = max(header.sequence_id, header.highest_sequence_id)
        first_id, previous_id, self._previous_id = last_id - header.batch_size + 1, self._previous_id, last_id
        if previous_id is None:
            if first_id > 0:  # Its very first message is not pending, so it has had a receipt.
                self._left = 0
            return first_id == 0 and 0 < self._stored_until_ms < header.publish_time_ms
        restarted = last_id <= previous_id and first_id <= self._restart_id
        self._left -= restarted
        return restarted

    def note_new(self, entries: Sequence[bytes]) -> None:
        """For entries whose ids rise from above all earlier ones, so that none of them is a restart."""
        if self._left:
            self.is_restart(header_of(entries[0]))
            if len(entries) > 1:
                self.is_restart(header_of(entries[-1]))


class _Progress(NamedTuple):
    """How far one producer has got."""

    sequence_id: int = -1
    """Of its last whole message. A message's chunks share one, which counts only with the last of them."""
    begun: str = ""
    """Names a message of which only some chunks have come."""
    chunk_id: int = -1
    published_ms: int = 0
    """Of its last whole message, while the producer may yet restart its ids. Otherwise 0."""

    def after(self, header: EntryHeader) -> "_Progress | None":
        """None for a duplicate. A batch with any new message in it is not one, so that none is lost."""
        highest = max(header.sequence_id, header.highest_sequence_id)
        if highest <= self.sequence_id:
            return None
        if header.chunk_id + 1 >= header.chunk_count:
            return _Progress(highest, published_ms=min(header.publish_time_ms, 2**62) if highest < _MAX_PENDING else 0)
        # A producer that restarts may give the id to another message. Only a resend has the same time as well.
        message = f"{highest}@{header.publish_time_ms}"
        if message == self.begun and header.chunk_id <= self.chunk_id:
            return None
        return _Progress(self.sequence_id, message, header.chunk_id)


_UNSEEN: Final = _Progress()


def _to_numbers(by_producer: Mapping[str, _Progress]) -> Iterator[tuple[str, int]]:
    """Pulsar's form. A begun message or a publish time goes under a key that no producer can have as its name.

    The first release takes the publish time for a begun message that no chunk continues, which changes nothing.
    """
    for producer, progress in by_producer.items():
        yield producer, progress.sequence_id
        if progress.begun:
            yield f"{producer}\n{progress.begun}", progress.chunk_id
        elif progress.published_ms:
            yield f"{producer}\n{_PUBLISHED}", progress.published_ms


def _from_numbers(numbers: Mapping[str, int]) -> dict[str, _Progress]:
    by_producer: dict[str, _Progress] = {}
    for key, number in numbers.items():
        producer, _, begun = key.partition("\n")
        if begun == _PUBLISHED:
            by_producer[producer] = _Progress(numbers.get(producer, -1), published_ms=number)
        elif begun:
            by_producer[producer] = _Progress(numbers.get(producer, -1), begun, number)
        else:
            by_producer.setdefault(producer, _Progress(number))
    return by_producer


def _came_by_replicator(header: EntryHeader) -> bool:
    """The mirror job keeps an entry's `replicated_from`, but sends it as an ordinary producer."""
    return bool(header.origin_log or (header.replicated_from and not header.HasField("mirrored")))


class Deduplication:
    """One topic's highest sequence ids, by producer: Pulsar's `MessageDeduplication`.

    A send is judged against all that was accepted, stored or not. A snapshot and the answer to a producer hold only
    what is stored, so neither is ever ahead of the log.
    """

    def __init__(self, log: TopicLog, cursor: Cursor, connected: Container[str], capacity: int) -> None:
        self.cursor = cursor
        self._log = log
        self._connected = connected
        self._capacity = capacity
        self._snapshot_at = clock.monotonic()
        self._stored = _from_numbers(cursor.long_properties)
        """In the order of last use. Only these are saved, so a snapshot is never ahead of the log."""
        self._unstored: dict[str, tuple[_Progress, int]] = {}
        """The progress and count of entries on the way. None fails alone, so this needs no rolling back."""

    @classmethod
    async def load(cls, log: TopicLog, connected: Container[str], capacity: int) -> Self:
        """Returns with every stored entry counted, so the caller must not await before it starts to `note` more."""
        cursor = log.cursors.get(CURSOR) or await log.add_cursor(CURSOR, log.index.end, {})
        loaded, offset = cls(log, cursor, connected, capacity), cursor.acks.floor
        while offset < log.index.end:
            if not (run := await log.read_unless_abandoned(offset)):  # A resend of what it holds is then stored again.
                offset = log.index.ledger_at(offset).end
                continue
            for entry in run.entries[offset - run.start :]:
                header = header_of(entry)
                # Protobuf hands over bytes when a string is not UTF-8. Another cluster's producers are not ours.
                if isinstance(header.producer_name, str) and not _came_by_replicator(header):
                    loaded._note(header.producer_name, header)
            offset = run.end
        return loaded

    def last_sequence_id(self, producer: str) -> int:
        """Of what is stored. An application resumes after this, so it must hold even if the broker dies now."""
        return self._stored.get(producer, _UNSEEN).sequence_id

    def stored_until_ms(self, producer: str) -> int:
        return self._stored.get(producer, _UNSEEN).published_ms

    def is_storing(self, producer: str) -> bool:
        return producer in self._unstored

    def accept(self, producer: str, header: EntryHeader) -> bool:
        """False for a duplicate."""
        before, count = self._unstored.get(producer) or (self._stored.get(producer, _UNSEEN), 0)
        if progress := before.after(header):
            self._unstored[producer] = (progress, count + 1)
        return progress is not None

    def accept_all(self, producer: str, entries: Sequence[bytes], is_rising: bool) -> bool:
        """If the ids rise and the first is new, then all are."""
        before, count = self._unstored.get(producer) or (self._stored.get(producer, _UNSEEN), 0)
        progress = before.after(header_of(entries[0])) if is_rising else None
        if progress and len(entries) > 1:
            progress = progress.after(header_of(entries[-1]))
        if progress:
            self._unstored[producer] = (progress, count + len(entries))
        return progress is not None

    def restart(self, producer: str) -> None:
        """Its next send is new, whatever its sequence id."""
        self._unstored[producer] = (_UNSEEN, self._unstored.get(producer, (_UNSEEN, 0))[1])

    def note_stored(self, producer: str, entries: Sequence[bytes]) -> None:
        headers = []
        for entry in reversed(entries):  # Nothing before the last whole message bears on the progress.
            headers.append(header := header_of(entry))
            if header.chunk_id + 1 >= header.chunk_count:
                break
        for header in reversed(headers):
            self._note(producer, header)
        progress, count = self._unstored.pop(producer, (_UNSEEN, 0))
        if count > len(entries):
            self._unstored[producer] = (progress, count - len(entries))
        if self._log.index.end - self.cursor.acks.floor >= _SNAPSHOT_ENTRIES:
            self.snapshot()

    def snapshot_if_due(self, interval_s: int) -> None:
        """Also when the cursor would keep a sealed ledger from being trimmed."""
        is_old = 0 < interval_s <= clock.monotonic() - self._snapshot_at
        if is_old or self.cursor.acks.floor < self._log.index.ledgers[-1].base:
            self.snapshot()

    def snapshot(self) -> None:
        if self.cursor.acks.floor == self._log.index.end:
            return
        self._snapshot_at = clock.monotonic()
        if (excess := len(self._stored) - self._capacity) > 0:
            for producer in [name for name in self._stored if name not in self._connected][:excess]:
                del self._stored[producer]
        self.cursor.long_properties = dict(_to_numbers(self._stored))
        self.cursor.acks.add_range(0, self._log.index.end)
        self.cursor.changed()

    def _note(self, producer: str, header: EntryHeader) -> None:
        before = self._stored.pop(producer, _UNSEEN)
        # What is stored was accepted. So an id that does not rise is a restart, and the progress falls with it.
        self._stored[producer] = before.after(header) or _UNSEEN.after(header) or before

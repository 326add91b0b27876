"""How far each source log has been stored here, so that a replicator's resend is stored once.

The positions are saved with a cursor. Each entry names its origin, so later ones are found by reading on from there.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Final, NamedTuple, Self

from turnout.kernels import core
from turnout.kernels.entry_range import EntryRange
from turnout.log.cursor import Cursor
from turnout.log.topic_log import TopicLog
from turnout.model import internal_cursors
from turnout.protocol.entries import header_of
from turnout.protocol.pb.wire_pb2 import EntryHeader
from turnout.replication import cursor_start
from turnout.replication.origin_header import NOWHERE, SourcePosition, origin_of

CURSOR: Final = internal_cursors.SOURCE_POSITIONS
_SNAPSHOT_ENTRIES: Final = 5000
_PARTS: Final = ("firstLedger", "firstEntry", "lastLedger", "lastEntry")
_NEWEST: Final = " newest"


class SourceRange(NamedTuple):
    """A stretch of one source log."""

    first: SourcePosition = NOWHERE
    """Of the first entry that came without naming its clusters. Those before it predate the replication."""
    last: SourcePosition = NOWHERE


def to_numbers(spans: Mapping[str, SourceRange], prefix: str = "") -> Iterator[tuple[str, int]]:
    for log, span in spans.items():
        for part, number in zip(_PARTS, (*span.first, *span.last), strict=True):
            yield f"{prefix}{log} {part}", number


def from_numbers(numbers: Mapping[str, int], prefix: str = "") -> dict[str, SourceRange]:
    spans = {}
    for key in numbers:
        if key.startswith(prefix) and key.endswith(f" {_PARTS[0]}"):
            log = key.removeprefix(prefix).rpartition(" ")[0]
            a, b, c, d = (numbers.get(f"{prefix}{log} {part}", -1) for part in _PARTS)
            spans[log] = SourceRange((a, b), (c, d))
    return spans


class SourcePositions:
    """One topic's deduplication of replicated entries, as in Pulsar's `MessageDeduplication.isDuplicateReplV2`.

    It goes by the source log, where Pulsar goes by the replicator's name, and is on whatever the topic's policy.
    `stored` counts only entries that storage has confirmed. An entry at or below the last accepted position is a
    resend, unless it was published later than every other from that log.
    """

    def __init__(self, log: TopicLog, cursor: Cursor) -> None:
        self._log = log
        self._cursor = cursor
        self.stored = from_numbers(cursor.long_properties)
        self._accepted: dict[str, SourcePosition] = {}
        """Stored or on the way. An accepted entry never fails alone, so this needs no rolling back."""
        self._newest_ms = {
            key.removesuffix(_NEWEST): number for key, number in cursor.long_properties.items() if key.endswith(_NEWEST)
        }
        """The latest publish time from each source log."""

    @classmethod
    async def load(cls, log: TopicLog) -> Self:
        """No replicator may be admitted until this returns."""
        cursor = log.cursors.get(CURSOR) or await cursor_start.add_cursor(log, CURSOR, log.index.end)
        source_positions, offset = cls(log, cursor), cursor.acks.floor
        while offset < log.index.end:
            if not (run := await log.read_unless_abandoned(offset)):  # A resend of what it holds is then stored again.
                offset = log.index.ledger_at(offset).end
                continue
            source_positions._note(run.entries[offset - run.start :])
            offset = run.end
        source_positions._accepted = {source: span.last for source, span in source_positions.stored.items()}
        return source_positions

    def accept(self, producer: str, header: EntryHeader) -> bool:
        """False for a resend."""
        if not (origin := origin_of(header)):
            return True
        source, position = origin
        is_new = position > self._accepted.get(source, NOWHERE)
        # A source that was rebuilt, or restored from a backup, repeats positions. But no resend is newer than all else.
        if self._is_newest(source, header) or is_new:
            self._accepted[source] = position
            return True
        return False

    def accept_all(self, producer: str, entries: EntryRange, is_rising: bool) -> bool:
        """If they come from rising positions of one log and the first is new, then all are."""
        if (newest_ms := core.scan_origins(entries.data, entries.rows)) is None:
            return False
        first, last = header_of(entries[0]), header_of(entries[-1])
        source = str(first.origin_log)
        if (first.origin_ledger, first.origin_entry) <= self._accepted.get(source, NOWHERE):
            return False
        self._accepted[source] = (last.origin_ledger, last.origin_entry)
        self._newest_ms[source] = max(newest_ms, self._newest_ms.get(source, -1))
        return True

    def note_stored(self, producer: str, entries: Sequence[bytes]) -> None:
        """Of one replicator, in order."""
        source = header_of(entries[-1]).origin_log
        known = self.stored.get(source) if header_of(entries[0]).origin_log == source else None
        self._note(entries[-1:] if known and known.first != NOWHERE else entries)
        if self._log.index.end - self._cursor.acks.floor >= _SNAPSHOT_ENTRIES:
            self.snapshot()

    def snapshot(self) -> None:
        if self._cursor.acks.floor < self._log.index.end:
            newest = {source + _NEWEST: time_ms for source, time_ms in self._newest_ms.items()}
            self._cursor.long_properties = dict(to_numbers(self.stored)) | newest
            self._cursor.acks.add_range(0, self._log.index.end)
            self._cursor.changed()

    def _is_newest(self, source: str, header: EntryHeader) -> bool:
        if header.publish_time_ms <= self._newest_ms.get(source, -1):
            return False
        self._newest_ms[source] = header.publish_time_ms
        return True

    def _note(self, entries: Sequence[bytes]) -> None:
        for header in map(header_of, entries):
            if origin := origin_of(header):
                source, position = origin
                first = self.stored.get(source, SourceRange()).first
                if not header.replicate_to and not NOWHERE < first <= position:
                    first = position
                self.stored[source] = SourceRange(first, position)
                self._is_newest(source, header)

"""Reports a replicated subscription's position in terms that hold in every region, and applies such reports.

Regions store the same entries in different orders, but each source log's entries in that log's order. So "all before
my cursor" comes to one stretch of each source log, and any region can tell which of its own entries lie in them.
"""

import asyncio
from collections.abc import Mapping
from typing import Annotated, Final

import msgspec

from turnout.log.cursor import Cursor
from turnout.log.topic_log import TopicLog
from turnout.model.json_records import FORMAT
from turnout.protocol.entries import header_of
from turnout.protocol.frames import MalformedFrame
from turnout.protocol.pb.wire_pb2 import EntryHeader
from turnout.replication.inbound.deduplication import SourceRange, from_numbers, to_numbers
from turnout.replication.origin_header import NOWHERE, SourcePosition, origin_of
from turnout.topics.dispatch.base import ENTRIES_PER_TURN
from turnout.topics.subscription import Subscription

MARKER: Final = 1001
"""The marker type that carries a `PositionReport` between brokers. It is never stored."""

_REPORTED: Final = "turnout.heard "
"""Begins the keys under which a cursor saves the reports of other clusters."""
_BEFORE_SEEK: Final = "@seek"
"""Stands in for a cluster. What it has "reported" was known before a seek, and must not undo that."""
_START: Final[SourcePosition] = (0, 0)

_Id = Annotated[int, msgspec.Meta(ge=-1, le=2**63 - 1)]


class PositionReport(msgspec.Struct, frozen=True):
    """A subscription's position: for each source log, the first and last entry of the range that it has acked."""

    subscription: str
    acked: dict[str, tuple[tuple[_Id, _Id], tuple[_Id, _Id]]]
    format: int = FORMAT

    @property
    def spans(self) -> dict[str, SourceRange]:
        return {log: SourceRange(*span) for log, span in self.acked.items()}


def decode(payload: bytes) -> PositionReport | None:
    """None for a report in a newer format, whose messages then come again after a failover."""
    try:
        if msgspec.json.decode(payload, type=dict).get("format") != FORMAT:
            return None
        return msgspec.json.decode(payload, type=PositionReport)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise MalformedFrame("it sent a subscription's position that cannot be read") from None


def is_beyond(spans: Mapping[str, SourceRange], known: Mapping[str, SourceRange]) -> bool:
    return any(span.last > known.get(log, SourceRange()).last for log, span in spans.items())


def merged(older: Mapping[str, SourceRange], newer: Mapping[str, SourceRange]) -> dict[str, SourceRange]:
    return {**older, **{log: span for log, span in newer.items() if span.last >= older.get(log, SourceRange()).last}}


def came_by_default(span: SourceRange, position: SourcePosition) -> bool:
    """Whether the reporter was sent an entry that names no cluster."""
    return NOWHERE < span.first <= position


class PositionReporter:
    """Makes one subscription's reports, from the origins of the entries up to its mark-delete position.

    It may report less than was acked, and never more. Individual acks beyond that position are not reported.
    """

    def __init__(self, log: TopicLog, cursor: Cursor) -> None:
        self._log = log
        self._cursor = cursor
        self._passed: dict[str, SourcePosition] = {}
        """Of each other log, the last entry known to lie before the cursor. Knowing less only repeats messages."""
        self._read_to = cursor.acks.floor

    def rewound(self) -> None:
        self._passed, self._read_to = {}, self._cursor.acks.floor

    async def report(self, source_positions: dict[str, SourceRange]) -> PositionReport:
        """`source_positions` stays current across the waits in here."""
        index, acks, floor = self._log.index, self._cursor.acks, self._cursor.acks.floor
        if floor == index.end:
            self._passed = {source: span.last for source, span in source_positions.items()}
        while (offset := max(self._read_to, index.start)) < floor and any(
            span.last != self._passed.get(source) for source, span in source_positions.items()
        ):
            run = await self._log.read(offset)
            if self._cursor.acks is not acks:
                return await self.report(source_positions)
            for entry in run.entries[offset - run.start : floor - run.start]:
                if origin := origin_of(header_of(entry)):
                    self._passed[origin[0]] = origin[1]
            self._read_to = min(run.end, floor)
            await asyncio.sleep(0)
        if self._cursor.acks is not acks:
            return await self.report(source_positions)
        self._read_to = floor
        acked = {
            source: (source_positions[source].first, last)
            for source, last in self._passed.items()
            if source in source_positions
        }
        acked[self._log.identity] = (_START, index.position(floor - 1))
        return PositionReport(self._cursor.name, acked)


class PositionApplier:
    """Acks, for one subscription, the entries that other regions have reported as consumed.

    It acks an entry only if a report covers its origin and the entry was sent to the region that reports. It never
    moves the cursor back. After a seek here, it ignores reports until one goes beyond all that was known at the seek.
    """

    def __init__(self, log: TopicLog, subscription: Subscription) -> None:
        self._log = log
        self._subscription = subscription
        self._cursor = subscription.cursor
        clusters = {key.split(" ")[1] for key in self._cursor.long_properties if key.startswith(_REPORTED)}
        self._reported = {
            cluster: from_numbers(self._cursor.long_properties, f"{_REPORTED}{cluster} ") for cluster in clusters
        }
        """Saved with the cursor, for the entries of a third region that come late."""
        self._next: dict[str, int] = {}
        """By source log, the offset below which its entries have been judged."""
        self._waiting: dict[str, SourcePosition] = {}
        """By source log, the entry at that offset, if it was beyond every report."""

    def on_report(self, cluster: str, spans: dict[str, SourceRange]) -> None:
        if _BEFORE_SEEK in self._reported:
            if not is_beyond(spans, self._reported[_BEFORE_SEEK]):
                return
            del self._reported[_BEFORE_SEEK]
        if (after := merged(self._reported.get(cluster, {}), spans)) != self._reported.get(cluster):
            self._reported[cluster] = after
            self._save()

    def rewound(self, source_positions: dict[str, SourceRange]) -> None:
        index = self._log.index
        known = source_positions | {self._log.identity: SourceRange(last=index.position(index.end - 1))}
        for spans in self._reported.values():
            known = merged(known, spans)
        self._reported, self._next, self._waiting = {_BEFORE_SEEK: known}, {}, {}
        self._save()

    async def follow(self) -> int:
        """Returns how many entries it acked."""
        count, end = 0, self._log.index.end
        while reported := self._unjudged(end):
            offset = self._cursor.acks.next_unacked(min(self._next.get(source, 0) for source in reported))
            if offset >= end:
                self._next |= dict.fromkeys(reported, end)
                break
            before, run = self._reported, await self._log.read(offset)
            if self._reported is not before:  # There was a seek.
                break
            acked = []
            for entry in run.entries[offset - run.start : offset - run.start + ENTRIES_PER_TURN]:
                header = header_of(entry)
                here = (self._log.identity, (run.ledger_id, offset - run.start + run.first_entry))
                source, position = origin_of(header) or (("", NOWHERE) if header.replicated_from else here)
                if source in reported and offset >= self._next.get(source, 0):
                    if position > reported[source]:
                        self._next[source], self._waiting[source] = offset, position
                        del reported[source]
                        if not reported:
                            break
                    elif offset not in self._cursor.acks and self._was_acked(header, source, position):
                        acked.append(offset)
                offset += 1
            self._next |= {source: max(offset, self._next.get(source, 0)) for source in reported}
            self._subscription.ack_offsets(acked)
            count += len(acked)
            await asyncio.sleep(0)
        return count

    def _unjudged(self, end: int) -> dict[str, SourcePosition]:
        """The source logs that may have more entries to ack, each with the furthest that anyone has reported."""
        furthest: dict[str, SourceRange] = {}
        for cluster, spans in self._reported.items():
            furthest = furthest if cluster == _BEFORE_SEEK else merged(furthest, spans)
        return {
            source: span.last
            for source, span in furthest.items()
            if self._waiting.get(source, NOWHERE) <= span.last and self._next.get(source, 0) < end
        }

    def _was_acked(self, header: EntryHeader, source: str, position: SourcePosition) -> bool:
        """An entry that never reached a region was not consumed there, however far its cursor is."""
        for cluster, spans in self._reported.items():
            if (span := spans.get(source)) and position <= span.last:
                if header.replicate_to:
                    if cluster in header.replicate_to or cluster == header.replicated_from:
                        return True
                elif came_by_default(span, position):
                    return True
        return False

    def _save(self) -> None:
        numbers = {key: number for key, number in self._cursor.long_properties.items() if not key.startswith(_REPORTED)}
        for cluster, spans in self._reported.items():
            numbers.update(to_numbers(spans, f"{_REPORTED}{cluster} "))
        self._cursor.long_properties = numbers
        self._cursor.changed()

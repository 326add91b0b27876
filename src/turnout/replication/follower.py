"""The receiving half of a replicated subscription: acks here what another region reports as acked there."""

import asyncio
from itertools import islice
from typing import Final

from turnout.log.topic_log import TopicLog
from turnout.protocol.entries import header_of
from turnout.protocol.pb.wire_pb2 import EntryHeader
from turnout.replication.marks import SourceRange, from_numbers, to_numbers
from turnout.replication.origins import NOWHERE, Place, origin_of
from turnout.replication.progress import came_by_default, is_beyond, merged
from turnout.topics.dispatcher import ENTRIES_PER_TURN
from turnout.topics.subscription import Subscription

_HEARD: Final = "turnout.heard "
_BEFORE_SEEK: Final = "@seek"
"""Stands in for a cluster. What it has "reported" is old news, which must not undo a seek."""


class PositionApplier:
    def __init__(self, log: TopicLog, subscription: Subscription) -> None:
        self._log = log
        self._subscription = subscription
        self._cursor = subscription.cursor
        clusters = {key.split(" ")[1] for key in self._cursor.numbers if key.startswith(_HEARD)}
        self._heard = {cluster: from_numbers(self._cursor.numbers, f"{_HEARD}{cluster} ") for cluster in clusters}
        """Saved with the cursor, for the entries of a third region that come late."""
        self._next: dict[str, int] = {}
        """By source log, the offset below which its entries have been judged."""
        self._waiting: dict[str, Place] = {}
        """By source log, the entry at that offset, if it was beyond every report."""

    def hear(self, cluster: str, spans: dict[str, SourceRange]) -> None:
        if _BEFORE_SEEK in self._heard:
            if not is_beyond(spans, self._heard[_BEFORE_SEEK]):
                return
            del self._heard[_BEFORE_SEEK]
        if (after := merged(self._heard.get(cluster, {}), spans)) != self._heard.get(cluster):
            self._heard[cluster] = after
            self._save()

    def rewound(self, marks: dict[str, SourceRange]) -> None:
        known = marks | {self._log.identity: SourceRange(last=self._log.index.position(self._log.index.end - 1))}
        for spans in self._heard.values():
            known = merged(known, spans)
        self._heard, self._next, self._waiting = {_BEFORE_SEEK: known}, {}, {}
        self._save()

    async def follow(self) -> int:
        """Returns how many entries it acked."""
        count, end = 0, self._log.index.end
        while reported := self._unjudged(end):
            offset = self._cursor.acks.next_unacked(min(self._next.get(source, 0) for source in reported))
            if offset >= end:
                self._next |= dict.fromkeys(reported, end)
                break
            heard, run = self._heard, await self._log.read(offset)
            if self._heard is not heard:  # There was a seek.
                break
            acked = []
            for entry in islice(run.entries, offset - run.start, offset - run.start + ENTRIES_PER_TURN):
                header = header_of(entry)
                here = (self._log.identity, (run.ledger_id, offset - run.start + run.first_entry))
                source, place = origin_of(header) or (("", NOWHERE) if header.replicated_from else here)
                if source in reported and offset >= self._next.get(source, 0):
                    if place > reported[source]:
                        self._next[source], self._waiting[source] = offset, place
                        del reported[source]
                        if not reported:
                            break
                    elif offset not in self._cursor.acks and self._was_acked(header, source, place):
                        acked.append(offset)
                offset += 1
            self._next |= {source: max(offset, self._next.get(source, 0)) for source in reported}
            self._subscription.ack_offsets(acked)
            count += len(acked)
            await asyncio.sleep(0)
        return count

    def _unjudged(self, end: int) -> dict[str, Place]:
        """The source logs that may have more entries to ack, each with the furthest that anyone has reported."""
        furthest: dict[str, SourceRange] = {}
        for cluster, spans in self._heard.items():
            furthest = furthest if cluster == _BEFORE_SEEK else merged(furthest, spans)
        return {
            source: span.last
            for source, span in furthest.items()
            if self._waiting.get(source, NOWHERE) <= span.last and self._next.get(source, 0) < end
        }

    def _was_acked(self, header: EntryHeader, source: str, place: Place) -> bool:
        """An entry that never reached a region was not consumed there, however far its cursor is."""
        for cluster, spans in self._heard.items():
            if (span := spans.get(source)) and place <= span.last:
                if header.replicate_to:
                    if cluster in header.replicate_to or cluster == header.replicated_from:
                        return True
                elif came_by_default(span, place):
                    return True
        return False

    def _save(self) -> None:
        numbers = {key: number for key, number in self._cursor.numbers.items() if not key.startswith(_HEARD)}
        for cluster, spans in self._heard.items():
            numbers.update(to_numbers(spans, f"{_HEARD}{cluster} "))
        self._cursor.numbers = numbers
        self._cursor.changed()

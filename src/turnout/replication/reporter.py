"""The sending half of a replicated subscription: works out which stretch of each source log lies before its cursor."""

import asyncio
from typing import Final

from turnout.log.cursor import Cursor
from turnout.log.topic_log import TopicLog
from turnout.protocol.entries import header_of
from turnout.replication.marks import SourceRange
from turnout.replication.origins import Place, origin_of
from turnout.replication.progress import PositionReport

_START: Final[Place] = (0, 0)


class PositionReporter:
    def __init__(self, log: TopicLog, cursor: Cursor) -> None:
        self._log = log
        self._cursor = cursor
        self._passed: dict[str, Place] = {}
        """Of each other log, the last entry known to lie before the cursor. Knowing less only repeats messages."""
        self._read_to = cursor.acks.floor

    def rewound(self) -> None:
        self._passed, self._read_to = {}, self._cursor.acks.floor

    async def report(self, marks: dict[str, SourceRange]) -> PositionReport:
        """`marks` stays current across the waits in here."""
        index, acks, floor = self._log.index, self._cursor.acks, self._cursor.acks.floor
        if floor == index.end:
            self._passed = {source: span.last for source, span in marks.items()}
        while (offset := max(self._read_to, index.start)) < floor and any(
            span.last != self._passed.get(source) for source, span in marks.items()
        ):
            run = await self._log.read(offset)
            if self._cursor.acks is not acks:
                return await self.report(marks)
            for entry in run.entries[offset - run.start : floor - run.start]:
                if origin := origin_of(header_of(entry)):
                    self._passed[origin[0]] = origin[1]
            self._read_to = min(run.end, floor)
            await asyncio.sleep(0)
        if self._cursor.acks is not acks:
            return await self.report(marks)
        self._read_to = floor
        acked = {source: (marks[source].first, last) for source, last in self._passed.items() if source in marks}
        acked[self._log.identity] = (_START, index.position(floor - 1))
        return PositionReport(self._cursor.name, acked)

"""Works out the writes that put an arriving log in its place, with what a drain has left there merged into it."""

from dataclasses import dataclass, field
from typing import Final

from turnout.cluster.ledgers.deletion_rule import Superseded, enqueue_deletion
from turnout.cluster.ledgers.factory import NewLedger
from turnout.cluster.ledgers.services import LedgerServices
from turnout.log import compacted_format, cursor_format
from turnout.log.compaction_cursor import UNFINISHED
from turnout.log.cursor import cursor_copies, new_cursor_ledger, saved_state
from turnout.log.ledger_list import IDENTITY, as_empty, identity_in, read_ledgers
from turnout.log.migration.merge_compacted import join_compacted
from turnout.log.migration.merge_plan import LogPart, MergedLog, merge
from turnout.metadata.store import Operation
from turnout.model import protobuf_records
from turnout.model.ledger_address import LedgerCopies, erase_stamp
from turnout.protocol.names import TopicName
from turnout.protocol.pb.stored_pb2 import CursorRecord, CursorSnapshot, LedgerList
from turnout.runtime.tasks import for_each, time_sliced
from turnout.runtime.threads import run_blocking

_MERGE_ON_THE_LOOP: Final = 100
"""A merge of more ledgers and cursors runs on a thread."""


@dataclass
class LogRecords:
    """A log's list of ledgers and its cursors' records, decoded."""

    content: LedgerList
    cursors: dict[str, CursorRecord]
    also: list[Operation] = field(default_factory=list)
    """What must be committed with the list of ledgers."""


class MergeWriter:
    """The I/O around `merge`: it reads cursors from their ledgers, and writes the ledgers that the result needs."""

    def __init__(
        self, services: LedgerServices, topic: TopicName, left_behind: LogRecords, arriving: LogRecords
    ) -> None:
        self._services = services
        self._first = services.storage.first
        self._topic = topic
        self._sides = (left_behind, arriving)
        self._also: list[Operation] = []

    async def merged(self) -> LogRecords:
        left_behind, arriving = [await self._part(side) for side in self._sides]
        is_long = len(left_behind.ledgers) + len(arriving.ledgers) + len(arriving.cursors) > _MERGE_ON_THE_LOOP
        merged = await run_blocking(merge, left_behind, arriving) if is_long else merge(left_behind, arriving)
        cursors = {
            name: await self._cursor(name, state, merged) async for name, state in time_sliced(merged.cursors.items())
        }
        for ledger in merged.empty:
            self._also += enqueue_deletion(self._topic, ledger.copies.all, as_empty(ledger))
        async for name, record in time_sliced(item for side in self._sides for item in side.cursors.items()):
            if copies := cursor_copies(record, self._first):
                successor = cursor_copies(cursors[name], self._first) if name in cursors else None
                self._also += enqueue_deletion(
                    self._topic, copies.all, Superseded(successor.live if successor else None)
                )
        return LogRecords(await self._content(merged), cursors, self._also)

    async def _part(self, side: LogRecords) -> LogPart:
        """A drain's commit ends the last ledger that has entries, so one that is still open is empty."""
        states = await for_each(side.cursors.items(), lambda item: saved_state(self._services, self._topic, *item))
        ledgers = await read_ledgers(side.content, self._first)
        return LogPart(identity_in(side.content.properties), ledgers, dict(zip(side.cursors, states, strict=True)))

    async def _content(self, merged: MergedLog) -> LedgerList:
        content = protobuf_records.clone(self._sides[1].content)
        del content.ledgers[:]
        items = {
            LedgerCopies.read(item.id, item.properties, self._first).live: item
            for side in self._sides
            async for item in time_sliced(side.content.ledgers)
        }
        async for ledger in time_sliced(merged.ledgers):
            content.ledgers.append(items[ledger.copies.live])
            item = content.ledgers[-1]
            item.sealed_at_ms = ledger.sealed_at_ms
            if ledger.log_id and not identity_in(item.properties):
                item.properties.add(key=IDENTITY, value=ledger.log_id)
        ends = [side.content.trimmed_through for side in self._sides if side.content.HasField("trimmed_through")]
        content.ClearField("trimmed_through")
        if ends := [end for end in ends if not content.ledgers or end.ledger < content.ledgers[0].id]:
            content.trimmed_through.CopyFrom(max(ends, key=lambda end: end.ledger))
        return content

    async def _cursor(self, name: str, state: CursorSnapshot, merged: MergedLog) -> CursorRecord:
        record = protobuf_records.clone(
            next(side.cursors[name] for side in reversed(self._sides) if name in side.cursors)
        )
        erase_stamp(record.properties)
        record.ledger = -1
        if name == compacted_format.CURSOR:
            await self._join_compacted(record, state, merged)
        cursor_format.write_into(record, state)
        if not cursor_format.fits_a_record(state):
            new = await new_cursor_ledger(self._services, self._topic, name, state)
            await new.writer.seal()
            record.ledger = self._listing(new).id
            new.copies.stamp(new.id, record.properties)
        return record

    async def _join_compacted(self, record: CursorRecord, state: CursorSnapshot, merged: MergedLog) -> None:
        parts: list[compacted_format.CompactedLedger] = []
        for own in filter(None, (side.cursors.get(compacted_format.CURSOR) for side in self._sides)):
            numbers = compacted_format.numbers_of(
                await saved_state(self._services, self._topic, compacted_format.CURSOR, own)
            )
            parts += filter(None, [compacted_format.listed(own, numbers, self._first)])
            self._also += enqueue_deletion(self._topic, filter(None, [compacted_format.building(own)]), UNFINISHED)
        ledger = parts[0] if parts else None
        if len(parts) > 1 or merged.uncompacted:
            new, ledger = await join_compacted(self._services, self._topic, parts, merged.uncompacted)
            replaced = (copy for part in parts for copy in part.copies.all)
            self._also += enqueue_deletion(self._topic, replaced, Superseded(self._listing(new).copies.live))
        compacted_format.write_into(record, ledger, None)
        if ledger:
            others = [number for number in state.numbers if number.key != compacted_format.LEDGER]
            del state.numbers[:]
            state.numbers.extend(others)
            state.numbers.add(key=compacted_format.LEDGER, value=ledger.id)

    def _listing(self, new: NewLedger) -> NewLedger:
        if new.epoch_unchanged not in self._also:
            self._also.append(new.epoch_unchanged)
        return new

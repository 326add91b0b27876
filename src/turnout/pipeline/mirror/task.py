"""What an executor does for one topic in one step of the mirror.

Each entry goes over whole, stamped with its position at the source. The target's own tail therefore says where to
resume, whatever was killed and whether or not it deduplicates. Its one producer name keeps a second producer out.
"""

import struct
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Final

import msgspec
import numpy as np
import pyarrow as pa

from turnout.errors import Conflict, NotFound, TurnoutError, Unavailable
from turnout.model.effective_clusters import ONLY_HERE
from turnout.pipeline.decoding.bulk_protobuf_reader import Fields, Flags, Ints
from turnout.pipeline.decoding.entry_buffer import Entries
from turnout.pipeline.remote.admin_endpoint import Endpoint
from turnout.pipeline.remote.binary_requests import acknowledge, add_schema, schema_version
from turnout.pipeline.remote.connection import Interrupted, RemoteRefused
from turnout.pipeline.remote.entry_ranges import Extent
from turnout.pipeline.remote.producer import EntryProducer
from turnout.pipeline.remote.reader import read, read_backwards, read_compacted
from turnout.pipeline.remote.subscription_acks import RemoteCursor, cursors_of
from turnout.pipeline.remote.topic_layout import history_of, home_of
from turnout.plurals import counted
from turnout.protocol.names import TopicName, as_text
from turnout.protocol.pb.wire_pb2 import CONSUMER_BUSY, EntryHeader, MirrorStamp
from turnout.protocol.positions import EARLIEST, Position
from turnout.schemas.definition import VERSION, Schema

COLUMNS: Final = "outcome binary"


class MirrorTaskResult(msgspec.Struct):
    topic: str
    target_end: Position = EARLIEST
    """Nothing of ours at or before it is newer than the step."""
    in_use: list[str] = []
    """Subscriptions that were left alone, because consumers have them at the target."""
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class MirrorTask:
    """One topic's share of a step. It is sent to an executor, and is safe to run again."""

    name: str
    """Of the mirror, and of its producers."""
    source: Endpoint
    target: Endpoint
    extent: Extent
    compacted_through: Position | None
    """In a topic's first step: up to here, only what compaction has kept is left."""
    target_end: Position
    """As of the last step that the checkpoint has."""
    schema: Schema | None
    cursors: Mapping[str, RemoteCursor]
    accept_loss: bool

    @property
    def topic(self) -> TopicName:
        return self.extent.topic

    def run(self) -> Iterator[pa.RecordBatch]:
        outcome = MirrorTaskResult(str(self.topic), self.target_end)
        try:
            if self.extent or self.compacted_through:
                self._copy_with_retries(outcome)
            self._translate_cursors(outcome)
        except TurnoutError as error:
            outcome.error = str(error)
        yield pa.record_batch({"outcome": [msgspec.json.encode(outcome)]})

    def _copy_with_retries(self, outcome: MirrorTaskResult) -> None:
        retry, reached = self.target.retry(), EARLIEST
        while True:
            try:
                schema = self.schema.on_the_wire(self.topic.base.local) if self.schema else None
                home = home_of(self.target, self.topic)
                with EntryProducer(home, self.topic, self.name, schema, resends=False) as producer:
                    held = self._stored_at_target().between(self.target_end)
                    after, sequence_id = self._last_copied(held)
                    if after > reached:
                        reached = after
                        retry.reset()
                    self._copy(producer, home, self._entries(after), max(sequence_id, producer.last_sequence_id))
                if producer.duplicates:
                    raise Conflict(
                        f"the target's deduplication dropped {counted(producer.duplicates, 'entry')} of {self.topic}"
                    )
                if after <= max(self.extent.last, self.compacted_through or EARLIEST):
                    # Or else a killed run got further, and the next step must see that too.
                    outcome.target_end = max(self.target_end, held.last, producer.last_stored)
                return
            except Interrupted as error:
                retry.block_after(error, f"write to {self.topic} at the target")

    def _stored_at_target(self) -> Extent:
        """We have the name, so an earlier attempt sends no more. What it did send may be on its way to disk."""
        retry, first = self.target.retry(), None
        while True:
            history = history_of(self.target, self.topic)
            pending = sum(layout.stats.get("pendingAddEntriesCount", 0) for layout in history.layouts)
            first = first or (history.end, pending)
            if not pending or history.held.between(first[0]).entries >= first[1]:
                return history.held
            retry.block_after(Unavailable("its last writes are not stored yet"), f"resume {self.topic}")

    def _last_copied(self, held: Extent) -> tuple[Position, int]:
        """The source position and our sequence id of the last of these entries that this mirror wrote."""
        for entries in read_backwards(held):
            is_ours, ledger, entry = self._stamps(entries)
            if len(rows := np.flatnonzero(is_ours)):
                return Position(int(ledger[rows[-1]]), int(entry[rows[-1]])), entries.header(rows[-1]).sequence_id
        return EARLIEST, -1

    def _stamps(self, entries: Entries) -> tuple[Flags, Ints, Ints]:
        names = entries.headers.span(EntryHeader.PRODUCER_NAME_FIELD_NUMBER).slices(entries.data)
        stamps = Fields(entries.data, entries.headers.span(EntryHeader.MIRRORED_FIELD_NUMBER))
        is_ours = np.array([name == self.name.encode() for name in names], np.bool_)
        is_ours &= stamps.has(MirrorStamp.LEDGER_FIELD_NUMBER)
        return is_ours, stamps.number(MirrorStamp.LEDGER_FIELD_NUMBER), stamps.number(MirrorStamp.ENTRY_FIELD_NUMBER)

    def _entries(self, after: Position) -> Iterator[Entries]:
        if self.compacted_through and after < self.compacted_through:
            yield from read_compacted(home_of(self.source, self.topic), self.topic, after, self.compacted_through)
        yield from read(self.extent.between(after), (lambda _: None) if self.accept_loss else None)

    def _copy(self, producer: EntryProducer, home: Endpoint, groups: Iterator[Entries], last_sequence_id: int) -> None:
        @cache
        def version_at_target(version: bytes) -> bytes:
            try:
                schema = schema_version(self.source, self.topic, VERSION.unpack(version)[0])
            except (NotFound, struct.error):  # It was erased at the source.
                return b""
            return add_schema(home, self.topic, schema)

        # From the clock, so that ids rise from step to step without being stored anywhere.
        sequence_id = max(last_sequence_id, time.time_ns() // 1000)
        for entries in groups:
            headers, payloads = entries.header_spans.slices(entries.data), entries.payloads.slices(entries.data)
            for data, payload, ledger, entry in zip(
                headers, payloads, entries.ledger.tolist(), entries.entry.tolist(), strict=True
            ):
                header = EntryHeader.FromString(data)
                stamp, sequence_id = header.mirrored, sequence_id + 1
                if not stamp.HasField("ledger"):
                    stamp.producer_name, stamp.sequence_id = as_text(header.producer_name), header.sequence_id
                stamp.ledger, stamp.entry = ledger, entry
                # A broker deduplicates by these, and the source may hold repeats of its own that must be kept.
                header.producer_name, header.sequence_id = self.name, sequence_id
                for name in ("highest_sequence_id", "transaction_low", "transaction_high"):
                    header.ClearField(name)  # type: ignore[arg-type, unused-ignore]
                # These are a replicator's stamp, which has a meaning only at the source.
                for name in ("origin_log", "origin_ledger", "origin_entry"):
                    header.ClearField(name)  # type: ignore[arg-type, unused-ignore]
                if header.replicate_to:  # The source's clusters mean nothing at the target.
                    header.replicate_to[:] = [ONLY_HERE]
                if header.schema_version:
                    header.schema_version = version_at_target(header.schema_version)
                if not header.schema_version:
                    header.ClearField("schema_version")
                producer.send(header, payload)

    def _translate_cursors(self, outcome: MirrorTaskResult) -> None:
        """An entry is acked at the target only if it is ours and its original is acked."""
        for layout in history_of(self.target, self.topic).layouts if self.cursors else ():
            theirs = cursors_of(layout)
            outcome.in_use += [name for name in self.cursors if name in theirs and theirs[name].has_consumers]
            plans = {
                n: _TargetAcks(c, theirs[n]) for n, c in self.cursors.items() if n in theirs and n not in outcome.in_use
            }
            if not plans:
                continue
            last_acked = max(plan.source.last_acked for plan in plans.values())
            for entries in read(
                layout.held.between(min(plan.target.acked_through for plan in plans.values())), lambda _: None
            ):
                is_ours, ledger, entry = self._stamps(entries)
                for plan in plans.values():
                    plan.add(entries, is_ours & plan.source.has_acked(ledger, entry))
                if is_ours[-1] and (int(ledger[-1]), int(entry[-1])) >= last_acked:
                    break
            for name, plan in plans.items():
                try:
                    if plan.through or plan.singly:
                        acknowledge(layout.home, self.topic, name, plan.through, plan.singly)
                except RemoteRefused as error:
                    if error.error_code != CONSUMER_BUSY:
                        raise
                    outcome.in_use.append(name)


class _TargetAcks:
    """The acks due for one subscription at the target: cumulative up to the first hole, and single after it."""

    def __init__(self, source: RemoteCursor, target: RemoteCursor) -> None:
        self.source, self.target = source, target
        self.through: tuple[int, int] | None = None
        self.singly: list[tuple[int, int]] = []
        self._has_hole = False

    def add(self, entries: Entries, is_due: Flags) -> None:
        is_acked = self.target.has_acked(entries.ledger, entries.entry)
        is_new, done = is_due & ~is_acked, is_due | is_acked
        run = 0 if self._has_hole else len(entries) if done.all() else int(done.argmin())
        self._has_hole = run < len(entries)
        if is_new[:run].any():
            self.through = entries.position(run - 1)
        self.singly += map(entries.position, (run + np.flatnonzero(is_new[run:])).tolist())

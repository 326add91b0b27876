"""A connected producer: its sends go to the log in groups, and its receipts come back in order."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Final

from prometheus_client import Counter

from turnout.log.appender import Appender
from turnout.log.cache import Run
from turnout.protocol.frames import encode_receipts
from turnout.protocol.pb.wire_pb2 import EntryHeader, Send
from turnout.topics.client import Client, timestamp
from turnout.topics.deduplication import Deduplication
from turnout.topics.meter import Meter
from turnout.topics.restarts import Restarts

IGNORED_SENDS: Final = Counter("brk_lb_ignored_send", "Sends that came for a sealed topic. Clients send them again.")


class AccessMode(IntEnum):
    """Named as in Pulsar's stats, numbered as on the wire."""

    Shared = 0
    Exclusive = 1
    WaitForExclusive = 2
    ExclusiveWithFencing = 3


@dataclass
class Intake:
    """What all producers of a topic share."""

    appender: Appender
    deduplication: Deduplication | None = None
    meter: Meter = field(default_factory=Meter)
    busy: set["Producer"] = field(default_factory=set)
    """Those with sends that are not stored yet, whether or not they are still connected."""


@dataclass(frozen=True, kw_only=True)
class ProducerOptions:
    id: int
    name: str
    named_by_user: bool
    attempt: int
    """How many times the client has reconnected it."""
    metadata: Mapping[str, str]
    access: AccessMode = AccessMode.Shared


class Producer:
    def __init__(self, client: Client, options: ProducerOptions, intake: Intake) -> None:
        self.client = client
        self.options = options
        self.name = options.name
        self.connected_since = timestamp()
        self.meter = Meter()
        self._intake = intake
        self._gathered: list[bytes] = []
        self._gathered_messages = 0
        self._owed: list[tuple[int, int]] = []
        """The sequence ids of sends that have no receipt yet, oldest first."""
        self._unstored_bytes = 0
        self._drained = asyncio.Event()
        self._drained.set()
        self.restarts: Restarts | None = None
        self.is_mid_message = False
        """Some chunks of a message have come, and its last has not."""
        self._finishing = False
        self.stopped = False
        self.attached = True
        """False once the client knows the producer as closed. A receipt could then be taken for another's."""

    def offer(self, send: Send, header: EntryHeader, entry: bytes) -> None:
        """Gathers a send. Nothing reaches the log until `flush`."""
        if self.stopped:
            IGNORED_SENDS.inc()
            return
        if header.chunk_count > 1 or self.is_mid_message:
            self.is_mid_message = header.chunk_id + 1 < header.chunk_count
            self.stopped = self._finishing and not self.is_mid_message
        ids = (send.sequence_id, send.highest_sequence_id)
        deduplication = self._intake.deduplication
        if deduplication and self.restarts and self.restarts.is_restart(header):
            deduplication.restart(self.name)
        if deduplication and not deduplication.accept(self.name, header):
            # The first copy may still be on its way to disk, so this receipt waits its turn too.
            self.reply_in_turn(encode_receipts(self.options.id, -1, -1, [ids]))
            return
        self._gathered.append(entry)
        self._gathered_messages += header.batch_size
        self._owed.append(ids)

    def flush(self) -> None:
        if entries := self._gathered:
            size = sum(map(len, entries))
            self.meter.add(self._gathered_messages, size)
            self._intake.meter.add(self._gathered_messages, size)
            self._gathered, self._gathered_messages = [], 0
            self._count_unstored(size)
            self._intake.appender.append(entries, self._stored)

    def reply_in_turn(self, frame: bytes) -> None:
        """Sends a frame after the receipts of all earlier sends: clients take one out of order for a fault."""

        def reply(_run: Run, _size: int) -> None:
            self._count_unstored(-cost)
            if self.attached:
                self.client.write(frame)

        self.flush()
        self._count_unstored(cost := len(frame) + 512)
        self._intake.appender.append([], reply)

    def when_drained(self, then: Callable[[], None]) -> None:
        self.flush()
        self._intake.appender.append([], lambda *_: then())

    async def drain(self) -> None:
        """Waits until every send so far has its receipt, or never will."""
        self.flush()
        await self._drained.wait()

    def stop_after_message(self) -> None:
        self._finishing = True
        self.stopped = self.stopped or not self.is_mid_message

    def stop(self) -> None:
        """Ignores later sends. The client keeps them, and sends them again once it has reconnected."""
        self.stopped = True

    def forget_unstored(self) -> None:
        """The log was closed with some sends still waiting."""
        self._count_unstored(-self._unstored_bytes)

    def _count_unstored(self, change_bytes: int) -> None:
        change_bytes = max(change_bytes, -self._unstored_bytes)
        self._unstored_bytes += change_bytes
        self.client.count_unstored(change_bytes)
        if self._unstored_bytes:
            self._drained.clear()
            self._intake.busy.add(self)
        else:
            self._drained.set()
            self._intake.busy.discard(self)

    def _stored(self, run: Run, size_bytes: int) -> None:
        count = len(run.entries)
        if self.attached:
            self.client.write(encode_receipts(self.options.id, run.ledger_id, run.first_entry, self._owed[:count]))
        del self._owed[:count]
        self._count_unstored(-size_bytes)
        if self._intake.deduplication:
            self._intake.deduplication.note_stored(self.name, run.entries)

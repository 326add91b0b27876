"""A connected consumer or reader, and what it may still be sent."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum

from pyroaring import BitMap64

from turnout.protocol.client_quirks import quirks_of
from turnout.protocol.entries import ordering_key, slot_of
from turnout.protocol.frames import DeliveryEncoder
from turnout.protocol.pb.wire_pb2 import EntryHeader
from turnout.runtime.rates import Meter
from turnout.topics.client import Client, timestamp
from turnout.topics.dispatch.hash_ranges import slots_in


class SubscriptionType(IntEnum):
    """Named as in Pulsar's stats, numbered as on the wire."""

    Exclusive = 0
    Shared = 1
    Failover = 2
    Key_Shared = 3


@dataclass(frozen=True, kw_only=True)
class ConsumerOptions:
    """What the client asked for in its `CommandSubscribe`."""

    id: int
    name: str
    type: SubscriptionType
    priority: int = 0
    """Lower comes first."""
    epoch: int | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    sticky_ranges: tuple[tuple[int, int], ...] | None = None
    """The key hashes that it wants. None lets the broker split them for Key_Shared, and means all for the others."""
    allow_out_of_order: bool = False
    read_compacted: bool = False
    takes_any_schema: bool = False


class Consumer:
    """One consumer or reader of a subscription: Pulsar's `Consumer`.

    It is sent entries only while `is_ready`: it has permits, its connection takes more, and it holds fewer unacked
    messages than its limit. Its dispatcher keeps `permits` and `unacked` up to date.
    """

    def __init__(self, client: Client, options: ConsumerOptions, partition: int, max_unacked: int) -> None:
        self.client = client
        self.options = options
        self.connected_since = timestamp()
        self.meter = Meter()
        self.redeliveries = Meter()
        self.permits = 0
        """In messages. A batch is sent whole, so this can fall below 0."""
        self.queue_size = 0
        """The permits in its first request, which is how many messages the client can hold."""
        self.probe_answers: int | None = None
        """While it is asked what it has acked, its requests for redelivery are only counted, here."""
        self.unacked = BitMap64()
        """Shared and Key_Shared only: the offsets of the entries that it holds."""
        self.unacked_messages = 0
        self.has_acked_cumulatively = False
        self._has_had_bad_ack = False
        self._slots = slots_in(options.sticky_ranges) if options.sticky_ranges else None
        self.max_unacked = max_unacked
        self.awaits_end = quirks_of(client.version).knows_end_of_topic
        """Whether it is yet to be told that it has reached the end of a terminated topic."""
        self.recipient = (options.id, partition, options.epoch)
        """What each delivery to it must say: its id, its partition and its epoch."""
        self.encoder = DeliveryEncoder(*self.recipient)

    @property
    def is_blocked(self) -> bool:
        return 0 < self.max_unacked <= self.unacked_messages

    @property
    def is_ready(self) -> bool:
        return self.permits > 0 and self.client.writable and not 0 < self.max_unacked <= self.unacked_messages

    @property
    def is_filtered(self) -> bool:
        return self._slots is not None

    def wants(self, header: EntryHeader) -> bool:
        """For a reader with key hash ranges. As in Pulsar, a batch goes by the key of its entry."""
        return self._slots is None or slot_of(ordering_key(header)) in self._slots

    def takes_as_probe_answer(self) -> bool:
        """Call for each request for redelivery. True if it only answers an ack probe, and is not to be served."""
        if self.probe_answers is not None:
            self.probe_answers += 1
        return self.probe_answers is not None

    def is_first_bad_ack(self) -> bool:
        """Call for each ack that is refused, or that discards a message. Only the first is worth logging."""
        is_first, self._has_had_bad_ack = not self._has_had_bad_ack, True
        return is_first

    def stop_deliveries(self) -> None:
        """For one that is about to be closed. No number of permits that it sends makes up for this."""
        self.permits = -(2**62)

    def set_epoch(self, epoch: int) -> None:
        """The client drops deliveries from before it asked for redelivery, which it knows by their epoch."""
        self.recipient = (*self.recipient[:2], epoch)
        self.encoder = DeliveryEncoder(*self.recipient)

"""Another cluster's replicator, as a producer of a topic here."""

from collections.abc import Callable

from turnout.kernels import core
from turnout.kernels.rows import MARKER, NO_LIMIT, REPLICATED, SendGroup
from turnout.protocol.entries import payload_of
from turnout.protocol.frames import MalformedFrame, encode_receipts
from turnout.protocol.pb.wire_pb2 import EntryHeader, Send
from turnout.replication.inbound.deduplication import SourcePositions
from turnout.replication.outbound.remote_producer import LOG_KEY
from turnout.topics.client import Client
from turnout.topics.producer import Producer, ProducerOptions, PublishPath

OnMarker = Callable[[str, int, bytes], None]
"""Takes the cluster that sent it, its type and its payload."""


class InboundReplicaProducer(Producer):
    """A producer for which Pulsar's `Producer.isRemote` is true.

    Its entries are deduplicated by their origin, never by the name of the producer that first sent them. A Turnout
    replicator needs a receipt only for the last entry of each group, and one of Pulsar's needs one for each entry.
    """

    def __init__(
        self, client: Client, options: ProducerOptions, path: PublishPath, stored: SourcePositions, on_marker: OnMarker
    ) -> None:
        self._is_turnout = LOG_KEY in options.metadata
        self._on_marker = on_marker
        super().__init__(client, options, path, stored, cumulative_receipts=self._is_turnout)

    def publish_all(self, sends: SendGroup) -> bool:
        _, replicated, _ = core.measure(sends.rows, 0, NO_LIMIT, REPLICATED | MARKER, REPLICATED, NO_LIMIT, NO_LIMIT)
        return replicated == sends.messages and super().publish_all(sends)

    def publish(self, send: Send, header: EntryHeader, entry: bytes, is_followed: bool = False) -> None:
        if not (header.replicated_from or self.is_stopped):  # It would be taken for a local one, and be sent back.
            raise MalformedFrame(f"its producer {self.name[:80]!r} has a replicator's name, but sent its own message")
        if (
            not header.marker_type
            or self.is_stopped
            or (not is_followed and (header.chunk_count > 1 or self.is_mid_message))
        ):
            super().publish(send, header, entry, is_followed)
            return
        # Markers stay out of the log, where readers would wait for them and backlogs would count them.
        self.flush()
        self._on_marker(str(header.replicated_from), header.marker_type, payload_of(entry))
        if not self._is_turnout:
            self.reply_in_turn(encode_receipts(self.options.id, -1, -1, [(send.sequence_id, send.highest_sequence_id)]))

"""Another cluster's replicator, as a producer of a topic here."""

from collections.abc import Callable

from turnout.log.cache import CachedRange
from turnout.protocol.entries import payload_of
from turnout.protocol.frames import MalformedFrame, encode_receipts
from turnout.protocol.pb.wire_pb2 import EntryHeader, Send
from turnout.replication.inbound.deduplication import SourcePositions
from turnout.replication.outbound.remote_producer import LOG_KEY
from turnout.topics.client import Client
from turnout.topics.producer import IGNORED_SENDS, Producer, ProducerOptions, PublishPath

OnMarker = Callable[[str, int, bytes], None]
"""Takes the cluster that sent it, its type and its payload."""


class InboundReplicaProducer(Producer):
    """Its entries are deduplicated by their origin, never by the name of the producer that first sent them."""

    def __init__(
        self,
        client: Client,
        options: ProducerOptions,
        publish_path: PublishPath,
        source_positions: SourcePositions,
        on_marker: OnMarker,
    ) -> None:
        super().__init__(client, options, publish_path)
        self._source_positions = source_positions
        self._on_marker = on_marker
        self._is_turnout = LOG_KEY in options.metadata
        self._last_resend: tuple[int, int] | None = None

    def publish(self, send: Send, header: EntryHeader, entry: bytes, is_followed: bool = False) -> None:
        if self.stopped:
            IGNORED_SENDS.inc()
            return
        if not header.replicated_from:  # Stored as it is, it would be taken for a local one and sent back.
            raise MalformedFrame(f"its producer {self.name[:80]!r} has a replicator's name, but sent its own message")
        if (header.chunk_count > 1 or self.is_mid_message) and not is_followed:
            self._follow_chunks(send, header, entry)
            return
        ids = (send.sequence_id, send.highest_sequence_id)
        if header.marker_type:
            # Markers stay out of the log, where readers would wait for them and backlogs would count them.
            self.flush()
            self._on_marker(str(header.replicated_from), header.marker_type, payload_of(entry))
            if not self._is_turnout:
                self.reply_in_turn(encode_receipts(self.options.id, -1, -1, [ids]))
        elif self._source_positions.accept(header):
            self._last_resend = None
            self._gathered.append(entry)
            self._gathered_messages += header.batch_size
            self._pending_receipts.append(ids)
        else:
            self._confirm_resend(ids)

    def flush(self) -> None:
        super().flush()
        if ids := self._last_resend:
            self._last_resend = None
            super()._confirm_resend(ids)

    def _sender_of(self, header: EntryHeader) -> str:
        return header.producer_name

    def _is_stored_whole(self, header: EntryHeader) -> bool:
        return False

    def _confirm_resend(self, ids: tuple[int, int]) -> None:
        if self._is_turnout:
            self._last_resend = ids
        else:
            super()._confirm_resend(ids)

    def _stored(self, run: CachedRange, size_bytes: int) -> None:
        count = len(run.entries)
        if self.attached:
            skipped = count - 1 if self._is_turnout else 0
            receipted = self._pending_receipts[skipped:count]
            self.client.write(encode_receipts(self.options.id, run.ledger_id, run.first_entry + skipped, receipted))
        del self._pending_receipts[:count]
        self._count_unstored(-size_bytes)
        self._source_positions.note_stored(run.entries)

"""The producers of one connection."""

from collections.abc import Iterator
from functools import partial

from turnout.broker.broker import Broker
from turnout.errors import NotAllowed
from turnout.kernels.entry_range import EntryRange
from turnout.kernels.rows import DELAYED, HAS_ORIGIN, NAMES_CLUSTERS, REPLICATED, SEQUENCE_IDS, TRANSACTIONAL, SendGroup
from turnout.protocol import entries
from turnout.protocol.client_quirks import quirks_of
from turnout.protocol.frames import FRAME_PADDING_BYTES, MalformedFrame, encode
from turnout.protocol.names import TopicName
from turnout.protocol.pb import wire_pb2 as wire
from turnout.replication.origin_header import origin_of
from turnout.replication.outbound.remote_producer import LOG_KEY
from turnout.runtime import randomness
from turnout.schemas.definition import version_bytes
from turnout.topics import admission
from turnout.topics.admission import AdmittedProducer
from turnout.topics.client import Client
from turnout.topics.producer import IGNORED_SENDS, AccessMode
from turnout.topics.request_fields import pairs
from turnout.topics.topic import Topic
from turnout.wire.liveness_check import past_dead_clients
from turnout.wire.pending_opens import PendingOpens
from turnout.wire.replies import success


class ProducerQueued(Exception):
    """A producer that another broker is opening here would have to wait for exclusive access."""

    def __init__(self, notice: bytes) -> None:
        self.notice = notice


class ProducerCommands:
    """The handlers of one connection's producer commands, and its producers by the client's ids.

    A group of sends that no rule could refuse is appended as it is. Any other send is checked by itself, and gathered
    with those of its producer that follow it. The connection calls `flush` before it gives up its turn on the event
    loop, so nothing stays gathered.
    """

    def __init__(self, broker: Broker, client: Client) -> None:
        self._broker = broker
        self._client = client
        self._ledgers = broker.cluster.ledgers
        self._joining = broker.cluster.joining
        self._attached: dict[int, AdmittedProducer] = {}
        self._pending_opens = PendingOpens()
        self._gathering: AdmittedProducer | None = None
        self.has_had_one = False
        self._may_wait = True
        self.is_trusted = True
        """Whether any of its producers may say that an entry came from another cluster."""

    async def open(self, request: wire.Producer) -> bytes:
        if request.access_mode not in list(AccessMode):
            raise NotAllowed(f"there is no producer access mode {request.access_mode}")
        name, settings = TopicName.parse_any(request.topic), self._broker.cluster.settings

        def on_queued(given_name: str) -> None:
            notice = wire.ProducerSuccess(
                request_id=request.request_id, name=given_name, schema_version=b"", ready=False
            )
            if not self._may_wait:
                raise ProducerQueued(encode(producer_success=notice))
            self._client.write(encode(producer_success=notice))

        async def admit(topic: Topic) -> AdmittedProducer:
            # Random, so that a name which a client brings from another broker or cluster is never made again.
            default_name = f"{settings.cluster_name}-{randomness.random_hex(8)}"
            return await admission.admit_producer(
                topic, self._broker.schemas, self._client, request, default_name, still_wanted, on_queued
            )

        async def attach(topic: Topic) -> AdmittedProducer:
            holders = partial(_holders, topic, request)
            return await past_dead_clients(settings, self._client, partial(admit, topic), holders)

        async with self._pending_opens.begin(request.producer_id) as still_wanted:
            if attached := self._attached.get(request.producer_id):  # The client asked again before our answer.
                if attached.topic.name != name:
                    raise NotAllowed(f"producer id {request.producer_id} is in use for {attached.topic.name}")
            else:
                may_create = LOG_KEY not in pairs(request.metadata)  # Our replicators see to that by themselves.
                attached = self._attached[request.producer_id] = await self._broker.with_topic(name, may_create, attach)
                self.has_had_one = True
        answer = wire.ProducerSuccess(
            request_id=request.request_id,
            name=attached.producer.name,
            last_sequence_id=admission.last_sequence_id(attached, request),
            schema_version=version_bytes(attached.schema_version),
            topic_epoch=attached.topic.access.epoch if request.access_mode else None,
        )
        return encode(producer_success=answer)

    async def open_at_owner(self, request: wire.Producer) -> bytes:
        """For one that is about to connect here. It is not made to wait, and a topic that it won is kept for it."""
        self._may_wait = False
        try:
            return await self.open(request)
        finally:
            winners = [each for each in self._attached.values() if each.producer.options.access]
            self.close_all()
            for topic, producer, _ in winners:
                topic.access.expect([producer.name], producer.name)

    def send_all(self, sends: SendGroup) -> bool:
        """False, with nothing done, if the sends must be checked one by one."""
        if not (attached := self._attached.get(sends.producer_id)):
            return False
        topic, producer, _ = attached
        policies, checked = topic.policies, NAMES_CLUSTERS | TRANSACTIONAL
        if not (self.is_trusted or producer.is_replicator):
            checked |= REPLICATED | HAS_ORIGIN
        if policies.delays.longest_ms:
            checked |= DELAYED
        if (
            sends.flags & checked
            or policies.encryption_required
            or sends.largest_bytes > (policies.max_message_bytes or sends.largest_bytes)
            or sends.largest_bytes > (self._ledgers.max_entry_bytes or sends.largest_bytes)
        ):
            return False
        self.flush()
        if is_taken := producer.publish_all(sends):
            _set_aside_if_delayed(attached)
        return is_taken

    def send_one_by_one(self, sends: SendGroup) -> Iterator[None]:
        ids = SEQUENCE_IDS.iter_unpack(sends.sequence_ids)
        for entry in EntryRange(sends.data, sends.rows, sends.size_bytes):
            sequence_id, highest = next(ids)
            send = wire.Send(producer_id=sends.producer_id, sequence_id=sequence_id, highest_sequence_id=highest)
            self.send(send, entry)
            yield

    def send(self, send: wire.Send, entry: bytes) -> None:
        attached = self._attached.get(send.producer_id)
        if not attached:
            if self.has_had_one:  # It was closed while this was on its way, and the client will send it again.
                IGNORED_SENDS.inc()
                return
            raise MalformedFrame("it sent a message without opening a producer")
        producer = attached.producer
        if attached is not self._gathering:
            self.flush()
            self._gathering = attached
        if (send.transaction_low or send.transaction_high) and not self._joining.pulsar:
            raise MalformedFrame("it sent a message in a transaction, which Turnout does not support")
        try:
            header = entries.check(entry)
            if self._joining.pulsar and header.HasField("transaction_low"):  # Pulsar's coordinator has begun it.
                producer.refuse(
                    send, f"{attached.topic.name} is served by Turnout, which does not support transactions"
                )
                return
            # Such an entry would make the real one, and all before it, count as duplicates.
            if not self.is_trusted and origin_of(header) and not producer.is_replicator:
                raise MalformedFrame("it is not a replicator, but sent a message that is marked as replicated")
            if (most := self._ledgers.max_entry_bytes) and len(entry) > most and attached.topic.name.persistent:
                _refuse_unstorable(attached, send, len(entry), most)
                return
            policies = attached.topic.policies
            has_limits = policies.max_message_bytes or policies.delays.longest_ms or policies.encryption_required
            if has_limits and self._refuse(attached, send, header, entry):
                return
            if not (header.replicate_to and self._refuse_clusters(attached, send, header)):
                producer.publish(send, header, entry)
        except entries.ChecksumMismatch:
            if producer.is_stopped:  # The client sends this one again, and takes an error out of turn for a fault.
                return
            reason = "the message does not match its checksum"
            error = wire.SendError(
                producer_id=send.producer_id, sequence_id=send.sequence_id, code=wire.CHECKSUM, reason=reason
            )
            producer.reply_in_turn(encode(send_error=error))
            attached.topic.have_resent(producer)  # Later sends must not be stored ahead of this one.

    def flush(self) -> None:
        if attached := self._gathering:
            self._gathering = None
            attached.producer.flush()
            _set_aside_if_delayed(attached)

    def set_aside_delayed_sends(self) -> None:
        for attached in list(self._attached.values()):
            _set_aside_if_delayed(attached)

    async def close(self, request: wire.Close) -> bytes:
        self._pending_opens.cancel(request.id)
        if attached := self._attached.pop(request.id, None):
            attached.topic.remove_producer(attached.producer)
            await attached.producer.drain()
            attached.producer.close()
        return success(request.request_id)

    def is_open(self, producer_id: int) -> bool:
        return producer_id in self._attached

    def listed(self) -> list[tuple[int, TopicName, str]]:
        """Each one's id, topic and name."""
        return [(key, each.topic.name, each.producer.name) for key, each in self._attached.items()]

    def forget(self, producer_id: int) -> bool:
        """The broker has closed the producer. Returns whether the client has yet to hear of that."""
        if attached := self._attached.pop(producer_id, None):
            attached.producer.close()
        return attached is not None

    def close_all(self) -> None:
        self._pending_opens.cancel_all()
        for topic, producer, _ in self._attached.values():
            topic.remove_producer(producer)
            producer.close()
        self._attached.clear()

    def _refuse(self, attached: AdmittedProducer, send: wire.Send, header: wire.EntryHeader, entry: bytes) -> bool:
        topic, producer, _ = attached
        if producer.is_stopped or not (reason := admission.why_refused(topic.policies, header, entry)):
            return False
        producer.refuse(send, reason)
        return True

    def _refuse_clusters(self, attached: AdmittedProducer, send: wire.Send, header: wire.EntryHeader) -> bool:
        may_refuse = quirks_of(self._client.version).fails_refused_sends
        if attached.producer.is_stopped or not (reason := attached.topic.replication.unreachable(header, may_refuse)):
            return False
        last_id = max(send.sequence_id, send.highest_sequence_id)
        error = wire.SendError(producer_id=send.producer_id, sequence_id=last_id, code=wire.NOT_ALLOWED, reason=reason)
        attached.producer.reply_in_turn(encode(send_error=error))
        return True


def _refuse_unstorable(attached: AdmittedProducer, send: wire.Send, size_bytes: int, most_bytes: int) -> None:
    if not (producer := attached.producer).is_stopped:
        producer.refuse(
            send,
            f"the message has {size_bytes} bytes, and the bookies take at most {most_bytes}. "
            f"Raise nettyMaxFrameSizeBytes on every bookie to maxMessageSize + {FRAME_PADDING_BYTES}",
        )
        if producer.is_replicator:  # A later entry would make this one count as stored.
            attached.topic.have_resent(producer)


def _set_aside_if_delayed(attached: AdmittedProducer) -> None:
    if not attached.producer.set_aside_if_delayed():
        attached.topic.have_resent(attached.producer, keeps_place=True)


def _holders(topic: Topic, request: wire.Producer) -> list[Client]:
    """The clients because of which a producer may have been refused."""
    namesake = topic.producers.get(request.name)
    return [each.client for each in ([namesake] if namesake else topic.publishers)]

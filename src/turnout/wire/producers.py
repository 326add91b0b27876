"""The producers of one connection."""

from collections.abc import Callable
from functools import partial
from typing import Final, NamedTuple

from turnout.broker.broker import Broker
from turnout.errors import NotAllowed
from turnout.model.replication_clusters import REPLICATOR_PREFIX
from turnout.protocol import entries
from turnout.protocol.client_quirks import quirks_of
from turnout.protocol.frames import FRAME_PADDING_BYTES, MalformedFrame, encode
from turnout.protocol.names import TopicName, as_text, check_free_name
from turnout.protocol.pb import wire_pb2 as wire
from turnout.replication.origin_header import origin_of
from turnout.replication.outbound.remote_producer import LOG_KEY
from turnout.runtime import environment
from turnout.schemas.definition import version_bytes
from turnout.topics import admission, backlog_quota
from turnout.topics.client import Client
from turnout.topics.deduplication import SequenceResetDetector
from turnout.topics.producer import IGNORED_SENDS, AccessMode, Producer, ProducerOptions
from turnout.topics.topic import Topic
from turnout.wire.liveness_check import past_dead_clients
from turnout.wire.lookup import pairs
from turnout.wire.pending_opens import PendingOpens
from turnout.wire.replies import success
from turnout.wire.schemas import schema_of

_SEQUENCE_GAP: Final = 2**32
"""More sends than a client can have pending."""


class _OpenProducer(NamedTuple):
    topic: Topic
    producer: Producer
    schema_version: int | None


class ProducerQueued(Exception):
    """A producer that was being introduced would have to wait."""

    def __init__(self, notice: bytes) -> None:
        self.notice = notice


class ProducerCommands:
    def __init__(self, broker: Broker, client: Client) -> None:
        self._broker = broker
        self._client = client
        self._ledgers = broker.cluster.ledgers
        self._attached: dict[int, _OpenProducer] = {}
        self._pending_opens = PendingOpens()
        self._gathering: _OpenProducer | None = None
        self.has_had_one = False
        self._may_wait = True
        self.is_trusted = True
        """Whether any of its producers may say that an entry came from another cluster."""

    async def open(self, request: wire.Producer) -> bytes:
        if request.access_mode not in list(AccessMode):
            raise NotAllowed(f"there is no producer access mode {request.access_mode}")
        name = TopicName.parse_any(request.topic)

        async def attach(topic: Topic) -> _OpenProducer:
            return await past_dead_clients(
                self._broker.cluster.settings,
                self._client,
                partial(self._attach, topic, request, still_wanted),
                partial(_holders, topic, request),
            )

        async with self._pending_opens.begin(request.producer_id) as still_wanted:
            if attached := self._attached.get(request.producer_id):  # The client asked again before our answer.
                if attached.topic.name != name:
                    raise NotAllowed(f"producer id {request.producer_id} is in use for {attached.topic.name}")
            else:
                may_create = LOG_KEY not in pairs(request.metadata)  # Our replicators see to that by themselves.
                attached = await self._broker.with_topic(name, may_create, attach)
        answer = wire.ProducerSuccess(
            request_id=request.request_id,
            name=attached.producer.name,
            last_sequence_id=_last_sequence_id(attached, request),
            schema_version=version_bytes(attached.schema_version),
            topic_epoch=attached.topic.access.epoch if request.access_mode else None,
        )
        return encode(producer_success=answer)

    async def open_at_owner(self, request: wire.Producer) -> bytes:
        """For one that is about to come in person. It is not made to wait, and a topic that it won is kept for it."""
        self._may_wait = False
        try:
            return await self.open(request)
        finally:
            winners = [each for each in self._attached.values() if each.producer.options.access]
            self.close_all()
            for topic, producer, _ in winners:
                topic.access.expect([producer.name], producer.name)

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
        if send.transaction_low or send.transaction_high:
            raise MalformedFrame("it sent a message in a transaction, which Turnout does not support")
        try:
            header = entries.check(entry)
            # Such an entry would make the real one, and all before it, count as duplicates.
            if not self.is_trusted and origin_of(header) and not producer.name.startswith(REPLICATOR_PREFIX):
                raise MalformedFrame("it is no replicator, but sent a message that is marked as replicated")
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
            if producer.stopped:  # The client sends this one again, and takes an error out of turn for a fault.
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
            attached.producer.attached = False
        return success(request.request_id)

    def listed(self) -> list[tuple[int, TopicName, str]]:
        """Each one's id, topic and name."""
        return [(key, each.topic.name, each.producer.name) for key, each in self._attached.items()]

    def forget(self, producer_id: int) -> bool:
        """The broker has closed the producer. Returns whether the client has yet to hear of that."""
        if attached := self._attached.pop(producer_id, None):
            attached.producer.attached = False
        return attached is not None

    def close_all(self) -> None:
        self._pending_opens.cancel_all()
        for topic, producer, _ in self._attached.values():
            topic.remove_producer(producer)
            producer.attached = False
        self._attached.clear()

    def _refuse(self, attached: _OpenProducer, send: wire.Send, header: wire.EntryHeader, entry: bytes) -> bool:
        if attached.producer.stopped or not (reason := admission.why_refused(attached.topic.policies, header, entry)):
            return False
        attached.producer.refuse(send, reason)
        return True

    def _refuse_clusters(self, attached: _OpenProducer, send: wire.Send, header: wire.EntryHeader) -> bool:
        may_refuse = quirks_of(self._client.version).fails_refused_sends
        if attached.producer.stopped or not (reason := attached.topic.replication.unreachable(header, may_refuse)):
            return False
        last_id = max(send.sequence_id, send.highest_sequence_id)
        error = wire.SendError(producer_id=send.producer_id, sequence_id=last_id, code=wire.NOT_ALLOWED, reason=reason)
        attached.producer.reply_in_turn(encode(send_error=error))
        return True

    async def _attach(self, topic: Topic, request: wire.Producer, still_wanted: Callable[[], None]) -> _OpenProducer:
        if topic.migration:
            await topic.migration.redirect_producer(as_text(request.name))
        await topic.refresh_policies()
        topic.replication.check_served()
        topic.check_writable()
        admission.check_encryption(topic, as_text(request.name), request.is_encrypted)
        await backlog_quota.check_producing(topic)
        schema, version = schema_of(request), None
        if is_replicator := as_text(request.name).startswith(REPLICATOR_PREFIX):
            await topic.replication.expect_replicator()
        if schema or not is_replicator:  # A replicator brings each schema with the first entry that needs it.
            version = await self._broker.schemas.admit_producer(topic.name, schema, topic.policies)
        if request.initial_subscription:
            admission.check_auto_creation(topic, request.initial_subscription, NotAllowed)
            await topic.ensure_subscription(request.initial_subscription, topic.log.index.start, {})
        options = ProducerOptions(
            id=request.producer_id,
            # Random, so that a name which a client brings from another broker or cluster is never made again.
            name=request.name or f"{self._broker.cluster.settings.cluster_name}-{environment.random_hex(8)}",
            named_by_user=request.named_by_user,
            attempt=request.attempt,
            metadata=pairs(request.metadata),
            access=AccessMode.Shared if is_replicator else AccessMode(request.access_mode),
            is_encrypted=request.is_encrypted,
        )
        if options.access:
            await self._claim(topic, request, options, still_wanted)
        try:
            if topic.publish_path.deduplication and topic.publish_path.deduplication.is_storing(request.name):
                await topic.log.appender.flush()  # The answer says where to resume, which its last sends still change.
            if topic.migration:  # It began to drain meanwhile.
                await topic.migration.redirect_producer(as_text(request.name))
            still_wanted()
            attached = self._attached[options.id] = _OpenProducer(
                topic, topic.add_producer(self._client, options), version
            )
        except BaseException:
            if options.access:
                topic.access.left(options.name)
            raise
        if request.attempt and quirks_of(self._client.version).renumbers_sends:
            attached.producer.restarts = SequenceResetDetector(request.attempt, _last_sequence_id(attached, request))
        self.has_had_one = True
        return attached

    async def _claim(
        self, topic: Topic, request: wire.Producer, options: ProducerOptions, still_wanted: Callable[[], None]
    ) -> None:
        def queued() -> None:
            notice = wire.ProducerSuccess(
                request_id=request.request_id, name=options.name, schema_version=b"", ready=False
            )
            if not self._may_wait:
                raise ProducerQueued(encode(producer_success=notice))
            self._client.write(encode(producer_success=notice))

        check_free_name("producer", options.name)
        still_wanted()
        epoch = request.topic_epoch if request.HasField("topic_epoch") else None
        await topic.access.claim(options, epoch, still_wanted, queued)


def _refuse_unstorable(attached: _OpenProducer, send: wire.Send, size_bytes: int, most_bytes: int) -> None:
    if not (producer := attached.producer).stopped:
        producer.refuse(
            send,
            f"the message has {size_bytes} bytes, and the bookies take at most {most_bytes}. "
            f"Raise nettyMaxFrameSizeBytes on every bookie to maxMessageSize + {FRAME_PADDING_BYTES}",
        )
        if producer.name.startswith(REPLICATOR_PREFIX):  # A later entry would make this one count as stored.
            attached.topic.have_resent(producer)


def _set_aside_if_delayed(attached: _OpenProducer) -> None:
    if not attached.producer.set_aside_if_delayed():
        attached.topic.have_resent(attached.producer, keeps_place=True)


def _holders(topic: Topic, request: wire.Producer) -> list[Client]:
    """The clients because of which a producer may have been refused."""
    namesake = topic.producers.get(request.name)
    return [each.client for each in ([namesake] if namesake else topic.publishers)]


def _last_sequence_id(attached: _OpenProducer, request: wire.Producer) -> int:
    if not (deduplication := attached.topic.publish_path.deduplication):
        return -1
    last = deduplication.last_sequence_id(attached.producer.name)
    # A C++ or Python producer that reconnects before its first receipt numbers its next messages from this answer,
    # and ids that its pending sends already have would be dropped as duplicates. An application cannot resume by
    # a name that a broker made up, so for such a name the answer is free to jump past them.
    is_returning = bool(request.name) and not request.named_by_user
    return min(last + _SEQUENCE_GAP, max(last, 2**62)) if is_returning else last

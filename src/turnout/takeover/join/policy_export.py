"""Writes a change of a topic's policies to `__change_events`, so that Pulsar has it if it serves the topic again."""

import logging
from contextlib import closing
from typing import Final

from turnout.broker.broker import Broker, NotOwner
from turnout.client.connection import Refused
from turnout.client.single_producer import SingleProducer
from turnout.errors import TurnoutError, Unavailable
from turnout.model import json_records
from turnout.protocol.names import TopicName
from turnout.protocol.pb import wire_pb2 as wire
from turnout.runtime.retry import Retry
from turnout.runtime.tasks import KeyedLocks
from turnout.takeover import policy_events, system_tables
from turnout.takeover.policy_import import import_namespace
from turnout.takeover.stores import ExistingStores

log = logging.getLogger(__name__)

_AVRO: Final = 4
_SCHEMA: Final = wire.Schema(name="", type=_AVRO, data=json_records.encode(policy_events.SCHEMA))
_PATIENCE_S: Final = 20.0


class PolicyExport:
    """An event holds all of a topic's policies, so two changes at once would undo each other.

    As in Pulsar, they are therefore made one at a time, by the owner of the topic or of its first partition. A change
    is answered only when it has been stored as an event and imported again.
    """

    def __init__(self, broker: Broker, stores: ExistingStores) -> None:
        self._broker = broker
        self._cluster = broker.cluster
        self._stores = stores
        self._changing = KeyedLocks[TopicName]()

    async def change(self, topic: TopicName, key: str, value: object) -> None:
        first = topic.partition(0) if await self._cluster.catalog.partitions(topic) else topic
        async with self._changing.hold(topic):
            if (owner := await self._broker.lookup(first)).ref != self._broker.membership.ref:
                raise NotOwner(first, owner)
            events = await system_tables.read_table(self._stores, _events_of(topic))
            await self._publish(topic, policy_events.changed_event(topic, events, key, value))

    async def forget(self, topic: TopicName) -> None:
        """The topic is gone whether or not this works."""
        try:
            if not topic.is_system and str(topic) in await system_tables.read_rows(self._stores, _events_of(topic)):
                await self._publish(topic, None)
        except TurnoutError as error:
            log.warning("Apache Pulsar keeps the policies of the deleted topic %s: %s", topic, error)

    async def _publish(self, topic: TopicName, event: bytes | None) -> None:
        """Storing an event twice does no harm, so this tries again while the system topic is moving."""
        logs, retry = await system_tables.logs_of(self._stores, _events_of(topic)), Retry(0.02, 1, _PATIENCE_S)
        name = logs[policy_events.partition_for(str(topic), len(logs))]
        while True:
            try:
                await self._send(name, str(topic), event)
                break
            except (Unavailable, Refused) as error:
                if retry.has_timed_out():
                    raise Unavailable(f"cannot store the policies of {topic} in {name}: {error}") from None
                await retry.wait()
        await import_namespace(self._stores, topic.namespace, overwrite=True)

    async def _send(self, name: TopicName, key: str, event: bytes | None) -> None:
        owner, credentials = await self._broker.lookup(name), self._cluster.credentials
        url = credentials.choose(owner.service_url, owner.service_url_tls)
        with closing(await SingleProducer.open(self._broker.remotes.pool, url, credentials, name, _SCHEMA)) as producer:
            await producer.send(key, event, replicate_to=[self._cluster.settings.cluster_name])


def _events_of(topic: TopicName) -> TopicName:
    return TopicName(topic.namespace, policy_events.EVENTS)

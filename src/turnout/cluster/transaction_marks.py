"""Marks on the topics in which Apache Pulsar has left messages of aborted or open transactions.

Turnout would deliver those messages like any others. So a marked topic is not loaded until an operator forces it.
"""

from turnout.cluster import paths
from turnout.errors import Conflict
from turnout.metadata.store import ABSENT, Check, Delete, MetadataStore, Put, Versioned
from turnout.model import json_records
from turnout.protocol.names import TopicName


class TransactionMark(json_records.TurnoutRecord, frozen=True):
    is_forced: bool = False
    """The operator has accepted that the topic is served as it is."""


async def read(store: MetadataStore, topic: TopicName) -> Versioned[TransactionMark | None]:
    found = await store.get(path := paths.transactions(topic))
    mark = None if found.version == ABSENT else json_records.decode(found.value, TransactionMark, path)
    return Versioned(mark, Check(path, found.version))


async def check_servable(store: MetadataStore, topic: TopicName) -> None:
    if topic.persistent and (mark := (await read(store, topic)).value) and not mark.is_forced:
        raise Conflict(
            f"{topic} holds messages of transactions that were aborted or left open, and Turnout would deliver them. "
            "Consume past them in Apache Pulsar, delete the topic, or accept that with `takeover force --topic`"
        )


async def force(store: MetadataStore, topic: TopicName) -> None:
    await store.commit(Put(paths.transactions(topic), json_records.encode(TransactionMark(is_forced=True))))


async def removal(store: MetadataStore, topic: TopicName) -> list[Delete]:
    """Part of the commit that deletes the topic."""
    return [Delete(paths.transactions(topic))] if topic.persistent and (await read(store, topic)).value else []

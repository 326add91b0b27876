"""Marks on the topics in which Apache Pulsar has left messages of aborted or open transactions.

Turnout would deliver those messages like any others. So a marked topic is not loaded until an operator forces it.
"""

from turnout.cluster import paths
from turnout.errors import Conflict
from turnout.metadata.store import ABSENT, Check, Delete, MetadataStore, Put, Versioned
from turnout.model import json_records
from turnout.protocol.names import TopicName
from turnout.protocol.positions import Position


class TransactionMark(json_records.TurnoutRecord, frozen=True):
    forced_through: tuple[int, int] | None = None
    """The ledger and entry up to which the operator has accepted the topic as it is. Later ones are not covered."""


async def read(store: MetadataStore, topic: TopicName) -> Versioned[TransactionMark | None]:
    found = await store.get(path := paths.transactions(topic))
    mark = None if found.version == ABSENT else json_records.decode(found.value, TransactionMark, path)
    return Versioned(mark, Check(path, found.version))


async def check_servable(store: MetadataStore, topic: TopicName) -> None:
    if topic.persistent and (mark := (await read(store, topic)).value) and not mark.forced_through:
        raise Conflict(
            f"{topic} holds messages of transactions that were aborted or left open, and Turnout would deliver them. "
            "Consume past them in Apache Pulsar, delete the topic, or accept that with `turnout admin takeover force "
            "--topic`"
        )


async def force(store: MetadataStore, topic: TopicName, through: Position) -> None:
    await store.commit(
        Put(paths.transactions(topic), json_records.encode(TransactionMark((through.ledger, through.entry))))
    )


async def removal(store: MetadataStore, topic: TopicName) -> list[Delete]:
    """Part of the commit that deletes the topic."""
    return [Delete(paths.transactions(topic))] if topic.persistent and (await read(store, topic)).value else []

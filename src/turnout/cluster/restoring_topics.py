"""Marks on the topics that a restore is creating. A marked topic is not loaded, so no client sees a part of it."""

from turnout.cluster import paths
from turnout.errors import Unavailable
from turnout.metadata.store import Check, Delete, MetadataStore, Versioned
from turnout.model import json_records
from turnout.protocol.names import TopicName


class RestoringTopic(json_records.TurnoutRecord, frozen=True):
    backup: str


async def read(store: MetadataStore, topic: TopicName) -> Versioned[RestoringTopic | None]:
    found = await store.get(path := paths.restoring_topic(topic))
    mark = json_records.decode(found.value, RestoringTopic, path) if found.value else None
    return Versioned(mark, Check(path, found.version))


async def check_servable(store: MetadataStore, topic: TopicName) -> None:
    if topic.persistent and (mark := (await read(store, topic)).value):
        raise Unavailable(
            f"{topic.base} is being restored. If `turnout pipeline restore` has stopped, "
            f"run it again with --backup {mark.backup}, or delete the topic"
        )


async def removal(store: MetadataStore, topic: TopicName) -> list[Delete]:
    """For when the topic is deleted, with all of its partitions."""
    return [Delete(paths.restoring_topic(topic))] if (await read(store, topic)).value else []

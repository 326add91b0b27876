"""The metadata by which a ledger in storage says whose it is, under Pulsar's keys. No I/O."""

from collections.abc import Mapping

from turnout.protocol.names import TopicName


def of_log(topic: TopicName) -> dict[str, str]:
    return {"component": "managed-ledger", "pulsar/managed-ledger": f"{topic.namespace}/persistent/{topic.encoded}"}


def of_cursor(topic: TopicName, name: str) -> dict[str, str]:
    return of_log(topic) | {"pulsar/cursor": name}


def of_compacted(topic: TopicName) -> dict[str, str]:
    return {"component": "compacted-ledger", "pulsar/compactedTopic": str(topic)}


def of_schema(topic: TopicName) -> dict[str, str]:
    return {"component": "schema", "pulsar/schemaId": f"{topic.namespace}/{topic.base.encoded}"}


def other_owner(metadata: Mapping[str, bytes], topic: TopicName) -> str | None:
    """The name that a ledger carries, if that is not this topic's."""
    for key, own in (of_log(topic) | of_compacted(topic) | of_schema(topic)).items():
        if key != "component" and (named := metadata.get(key, own.encode()).decode(errors="replace")) != own:
            return named
    return None

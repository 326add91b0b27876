"""Imports topic policies, which Pulsar keeps in each namespace's `__change_events` and Turnout keeps in metadata."""

from collections.abc import Iterable
from typing import Any, Final

from turnout.cluster import paths
from turnout.cluster.topic_catalog import all_topics
from turnout.errors import StorageError
from turnout.metadata.store import ABSENT, Delete, Put, retry_on_conflict
from turnout.model import json_records
from turnout.protocol.names import NamespaceName, TopicName
from turnout.runtime.tasks import for_each
from turnout.takeover import policy_events, system_tables
from turnout.takeover.policy_events import EVENTS, TranslatedPolicies
from turnout.takeover.stores import ExistingStores

_TOPICS_PER_COMMIT: Final = 50


class _Imported(json_records.TurnoutRecord, frozen=True):
    """What the last import gave a topic, by which the next tells what has changed in Pulsar since."""

    policies: dict[str, Any]


class _Progress(json_records.TurnoutRecord, frozen=True):
    """Every commit of a namespace's import rewrites it, so one that read older events cannot undo a later one."""

    fingerprint: str
    """Of the events that have been imported whole. Empty while an import is under way."""


async def read_policies(stores: ExistingStores, namespace: NamespaceName) -> dict[TopicName, TranslatedPolicies]:
    return policy_events.by_topic(await system_tables.read_table(stores, TopicName(namespace, EVENTS)))


async def import_all(stores: ExistingStores, topics: Iterable[TopicName]) -> None:
    """Applies what has changed in Pulsar since the last import, so what was set in Turnout meanwhile stays."""

    async def import_one(namespace: NamespaceName) -> None:
        try:
            await import_namespace(stores, namespace, overwrite=False)
        except StorageError as error:  # Without a topic's retention, a broker would delete what it must keep.
            raise StorageError(
                f"cannot import the topic policies of {namespace}: {error}. Bring its bookies back, "
                f"or give up those policies by deleting {TopicName(namespace, EVENTS)} in Pulsar"
            ) from None

    known = [topic for topic in topics if topic.base.local == EVENTS] + await all_topics(
        stores.store, paths.IMPORTED_POLICIES
    )
    await for_each({topic.namespace for topic in known}, import_one)


async def import_namespace(stores: ExistingStores, namespace: NamespaceName, *, overwrite: bool) -> None:
    """With `overwrite`, each topic ends with exactly Pulsar's policies. It is cheap if no event is new."""
    path = f"{paths.POLICY_IMPORTS}/{namespace}"

    async def attempt() -> None:
        found = await stores.store.get(path)
        fingerprint = await system_tables.fingerprint(stores, TopicName(namespace, EVENTS))
        if found.version != ABSENT and json_records.decode(found.value, _Progress, path).fingerprint == fingerprint:
            return
        wanted = {topic: each.policies for topic, each in (await read_policies(stores, namespace)).items()}
        topics = {*wanted, *await all_topics(stores.store, paths.IMPORTED_POLICIES, within=str(namespace))}
        topics.update(await stores.cluster.policies.topics_with_own(namespace) if overwrite else ())
        writes = await for_each(sorted(topics), lambda it: _writes(stores, it, wanted.get(it, {}), overwrite))
        writes, version = list(filter(None, writes)), found.version
        for start in range(0, len(writes) or 1, _TOPICS_PER_COMMIT):
            progress = _Progress(fingerprint if start + _TOPICS_PER_COMMIT >= len(writes) else "")
            also = [write for of_topic in writes[start : start + _TOPICS_PER_COMMIT] for write in of_topic]
            version = await stores.store.put(path, json_records.encode(progress), version, also)

    await retry_on_conflict(attempt)


async def _writes(
    stores: ExistingStores, topic: TopicName, after: dict[str, Any], overwrite: bool
) -> list[Put | Delete]:
    found = await stores.store.get(path := f"{paths.IMPORTED_POLICIES}/{topic.namespace}/{topic.encoded}")
    before = {} if found.version == ABSENT else json_records.decode(found.value, _Imported, path).policies
    changes = {key: after.get(key) for key in before.keys() | after.keys() if before.get(key) != after.get(key)}

    def change(present: dict[str, Any]) -> dict[str, Any]:
        return after if overwrite else {key: value for key, value in (present | changes).items() if value is not None}

    writes = await stores.cluster.policies.import_of(topic, change)
    if changes:
        writes.append(Put(path, json_records.encode(_Imported(after))) if after else Delete(path))
    return writes

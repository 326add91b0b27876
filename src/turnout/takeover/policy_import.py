"""Imports topic policies, which Pulsar keeps in each namespace's `__change_events` and Turnout keeps in metadata.

`read_table` reads such a system topic from its ledgers, `translate` puts one topic's policies into Turnout's terms, and
`import_policies` stores them.
"""

import io
import json
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any, Final, NamedTuple

import fastavro
import msgspec

from turnout.cluster.topic_catalog import all_topics
from turnout.errors import StorageError
from turnout.log import compacted_format
from turnout.metadata.store import ABSENT, Delete
from turnout.model import json_records, lenient_json
from turnout.model.effective_clusters import REPLICATION
from turnout.model.policy_table import POLICIES
from turnout.protocol.entries import header_of, payload_of, without_prefix
from turnout.protocol.names import InvalidName, TopicName
from turnout.runtime.tasks import for_each
from turnout.schemas.registry import parse_entry
from turnout.takeover.inventory import StoredTopic, read_topic
from turnout.takeover.ledger_locations import address_of, compacted_ledger
from turnout.takeover.stores import ExistingStores

EVENTS: Final = "__change_events"
_IMPORTED: Final = "/turnout/takeover/policies"

_FIELDS: Final = {
    "autoSubscriptionCreationOverride": "auto_subscription",
    "backLogQuotaMap.destination_storage": "size_quota",
    "backLogQuotaMap.message_age": "age_quota",
    "compactionThreshold": "compaction_bytes",
    "deduplicationEnabled": "deduplication",
    "deduplicationSnapshotIntervalSeconds": "deduplication_snapshot_s",
    "delayedDelivery": "delays",
    "dispatchRate": "dispatch_rate",
    "inactiveTopicPolicies": "inactivity",
    "maxConsumerPerTopic": "max_consumers",
    "maxConsumersPerSubscription": "max_consumers_per_subscription",
    "maxMessageSize": "max_message_bytes",
    "maxProducerPerTopic": "max_producers",
    "maxSubscriptionsPerTopic": "max_subscriptions",
    "maxUnackedMessagesOnConsumer": "max_unacked_per_consumer",
    "maxUnackedMessagesOnSubscription": "max_unacked_per_subscription",
    "messageTTLInSeconds": "ttl_s",
    "persistence": "persistence",
    "publishRate": "publish_rate",
    "replicatorDispatchRate": "replicator_rate",
    "retentionPolicies": "retention",
    "schemaCompatibilityStrategy": "schema_strategy",
    "schemaValidationEnforced": "schema_required",
    "subscribeRate": "subscribe_rate",
    "subscriptionDispatchRate": "subscription_rate",
    "subscriptionExpirationTimeInMinutes": "subscription_expiry_minutes",
    "subscriptionTypesEnabled": "subscription_types",
}
"""Pulsar's name for each of a topic's policies, and its row in Turnout's table."""
_DELAY_PARTS: Final = {
    "delayedDeliveryEnabled": "active",
    "delayedDeliveryTickTimeMillis": "tickTime",
    "delayedDeliveryMaxDelayInMillis": "maxDeliveryDelayInMillis",
}


class TranslatedPolicies(NamedTuple):
    policies: dict[str, Any]
    unenforced: list[str]
    """By Pulsar's names."""


class _Imported(json_records.TurnoutRecord, frozen=True):
    """What the last import gave a topic, by which the next tells what has changed in Pulsar since."""

    policies: dict[str, Any]


async def read_table(stores: ExistingStores, name: TopicName) -> dict[str, Any]:
    """Returns each key's Avro value. Pulsar writes these topics with no batching and no compression."""
    rows: dict[str, tuple[bytes, bytes]] = {}
    async for entry in _history(stores, await read_topic(stores, name)):
        header = header_of(entry := without_prefix(entry))
        if header.marker_type or not header.HasField("key"):
            continue
        if header.compression or header.HasField("batch_size"):
            raise StorageError(f"{name} holds a batch or a compressed message, which Pulsar does not write there")
        rows[header.key.decode(errors="replace")] = (header.schema_version, payload_of(entry))
    rows = {key: row for key, row in rows.items() if row[1]}
    if not rows:
        return {}
    try:
        schemas = await _schemas(stores, name.base)
        return {
            key: fastavro.schemaless_reader(io.BytesIO(payload), schemas[int.from_bytes(version)], None)
            for key, (version, payload) in rows.items()
        }
    except (LookupError, ValueError, EOFError, fastavro.schema.SchemaParseException) as error:
        raise StorageError(f"{name} holds a message that does not match its schema: {error!r}") from None


async def _history(stores: ExistingStores, topic: StoredTopic) -> AsyncIterator[bytes]:
    """What compaction kept, then the whole log. The two may overlap, which leaves every key's last value as it is."""
    if compacted := await compacted_ledger(stores, topic):
        async for kept in stores.entries(await address_of(stores, compacted)):
            yield compacted_format.unpack(kept).entry
    for ledger in topic.data:
        async for entry in stores.entries(await address_of(stores, ledger)):
            yield entry


async def _schemas(stores: ExistingStores, name: TopicName) -> list[Any]:
    """In the order of their versions."""
    schemas = []
    for ledger in (await read_topic(stores, name)).schemas:
        async for entry in stores.entries(await address_of(stores, ledger), only_last=True):
            found = parse_entry(entry, ledger.address)
            schemas.append(fastavro.parse_schema(json.loads(found.data or b'"null"')))
    return schemas


def translate(given: Mapping[str, Any]) -> TranslatedPolicies:
    rows = {policy.field: (policy.topic_key, policy.kind) for policy in POLICIES if policy.topic_route}
    enforced = {name: rows[field] for name, field in _FIELDS.items() if field in rows}
    enforced["replicationClusters"] = (REPLICATION, list[str])
    translated = TranslatedPolicies({}, [])
    for name, value in _regrouped(given).items():
        try:
            key, kind = enforced[name]
            translated.policies[key] = msgspec.to_builtins(lenient_json.convert(value, kind))
        except (KeyError, msgspec.ValidationError):
            translated.unenforced.append(name)
    return translated


def _regrouped(given: Mapping[str, Any]) -> dict[str, Any]:
    """One item for each policy that is set."""
    policies = {name: value for name, value in given.items() if name != "isGlobal" and value not in (None, [], {})}
    policies |= {f"backLogQuotaMap.{kind}": quota for kind, quota in policies.pop("backLogQuotaMap", {}).items()}
    if delays := {part: policies.pop(name) for name, part in _DELAY_PARTS.items() if name in policies}:
        policies["delayedDelivery"] = {"active": True} | delays
    return policies


async def read_policies(stores: ExistingStores, events: TopicName) -> dict[TopicName, TranslatedPolicies]:
    """A topic may have policies for every cluster, and others for this one, which outrank them."""
    found: dict[TopicName, dict[str, Any]] = {}
    changes = (row.get("topicPoliciesEvent") or {} for row in (await read_table(stores, events)).values() if _sets(row))
    for change in sorted(changes, key=lambda change: not change["policies"].get("isGlobal")):
        try:
            topic = TopicName.parse(f"{change['domain']}://{change['tenant']}/{change['namespace']}/{change['topic']}")
        except InvalidName:
            continue  # No such topic is served.
        found.setdefault(topic.base, {}).update(_regrouped(change["policies"]))
    return {topic: translate(given) for topic, given in found.items()}


def _sets(event: Mapping[str, Any]) -> bool:
    return event.get("actionType") != "DELETE" and bool((event.get("topicPoliciesEvent") or {}).get("policies"))


async def import_policies(stores: ExistingStores, topics: Iterable[TopicName]) -> int:
    """Applies what has changed in Pulsar since the last import, so what was set in Turnout meanwhile stays."""

    async def read(events: TopicName) -> dict[TopicName, TranslatedPolicies]:
        try:
            return await read_policies(stores, events)
        except StorageError as error:  # Without a topic's retention, a broker would delete what it must keep.
            raise StorageError(
                f"cannot import the topic policies of {events.namespace}: {error}. "
                f"Bring its bookies back, or give up those policies by deleting {events} in Pulsar"
            ) from None

    tables = await for_each((topic for topic in topics if topic.base.local == EVENTS), read)
    wanted = {topic: found.policies for table in tables for topic, found in table.items()}

    async def apply(topic: TopicName) -> None:
        found = await stores.store.get(path := f"{_IMPORTED}/{topic.namespace}/{topic.encoded}")
        before = {} if found.version == ABSENT else json_records.decode(found.value, _Imported, path).policies
        after = wanted.get(topic, {})
        for key in before.keys() | after.keys():
            if before.get(key) != after.get(key):
                await stores.cluster.policies.change_topic(topic, key, after.get(key))
        if after:
            await stores.store.put(path, json_records.encode(_Imported(after)))
        else:
            await stores.store.commit(Delete(path))

    await for_each({*wanted, *await all_topics(stores.store, _IMPORTED)}, apply)
    return sum(map(bool, wanted.values()))

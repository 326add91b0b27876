"""Topic policies, which Pulsar keeps in each namespace's `__change_events` and Turnout keeps in metadata."""

from collections.abc import Iterable, Mapping
from typing import Any, Final, NamedTuple

import msgspec

from turnout.cluster.topic_catalog import all_topics
from turnout.metadata.store import ABSENT, Delete
from turnout.model import records
from turnout.model.errors import StorageError
from turnout.model.limits import QUOTAS, Delays
from turnout.model.policies import POLICIES
from turnout.model.tasks import for_each
from turnout.moves.takeover.site import Site
from turnout.moves.takeover.system_topics import read_table
from turnout.protocol.names import InvalidName, TopicName

EVENTS: Final = "__change_events"
_IMPORTED: Final = "/turnout/takeover/policies"

_KEYS: Final = {
    "retentionPolicies": "retention_policies",
    "messageTTLInSeconds": "message_ttl_in_seconds",
    "maxUnackedMessagesOnConsumer": "max_unacked_messages_per_consumer",
    "schemaCompatibilityStrategy": "schema_compatibility_strategy",
    "schemaValidationEnforced": "schema_validation_enforced",
    "maxProducerPerTopic": "max_producers_per_topic",
    "maxConsumerPerTopic": "max_consumers_per_topic",
    "maxConsumersPerSubscription": "max_consumers_per_subscription",
    "maxSubscriptionsPerTopic": "max_subscriptions_per_topic",
    "maxUnackedMessagesOnSubscription": "max_unacked_messages_per_subscription",
    "maxMessageSize": "max_message_size",
    "publishRate": "publish_rate",
    "dispatchRate": "dispatch_rate",
    "subscriptionDispatchRate": "subscription_rate",
    "inactiveTopicPolicies": "inactive_topic_policies",
    "compactionThreshold": "compaction_threshold",
    "subscriptionTypesEnabled": "subscription_types_enabled",
    "replicationClusters": "replication_clusters",
}
"""A topic's policy has the name that a namespace's has, except for these."""


class Translated(NamedTuple):
    policies: dict[str, Any]
    unenforced: list[str]
    """By Pulsar's names."""


class _Imported(records.Versioned, frozen=True):
    policies: dict[str, Any]


def translate(given: Mapping[str, Any]) -> Translated:
    enforced = {policy.topic_key: policy.kind for policy in POLICIES if policy.topic_route} | {
        "replication_clusters": list
    }
    translated = Translated({}, [])
    for name, value in _regrouped(given).items():
        if name == "isGlobal" or value in (None, [], {}):
            continue
        try:
            key = _KEYS.get(name, name)
            translated.policies[key] = msgspec.to_builtins(msgspec.convert(value, enforced[key]))
        except (KeyError, msgspec.ValidationError):
            translated.unenforced.append(name)
    return translated


def _regrouped(given: Mapping[str, Any]) -> dict[str, Any]:
    """Pulsar keeps a topic's two quotas in one map, and the policy on delays in three fields."""
    rest = dict(given)
    for kind, quota in (rest.pop("backLogQuotaMap", None) or {}).items():
        rest[QUOTAS[kind].topic_key if kind in QUOTAS else kind] = quota
    tick_ms, longest_ms = (rest.pop(f"delayedDelivery{name}", None) for name in ("TickTimeMillis", "MaxDelayInMillis"))
    if (active := rest.pop("delayedDeliveryEnabled", None)) is not None:
        rest["delayed_delivery_policies"] = msgspec.to_builtins(Delays(active, tick_ms or 1000, longest_ms or 0))
    return rest


async def read_policies(site: Site, events: TopicName) -> dict[TopicName, Translated]:
    """A topic may have policies for every cluster, and others for this one, which outrank them."""
    found: dict[TopicName, dict[str, Any]] = {}
    changes = (row.get("topicPoliciesEvent") or {} for row in (await read_table(site, events)).values() if _sets(row))
    for change in sorted(changes, key=lambda change: not change["policies"].get("isGlobal")):
        try:
            topic = TopicName.parse(f"{change['domain']}://{change['tenant']}/{change['namespace']}/{change['topic']}")
        except InvalidName:
            continue  # No such topic is served.
        given = {name: value for name, value in change["policies"].items() if value not in (None, [], {})}
        found.setdefault(topic.base, {}).update(given)
    return {topic: translate(given) for topic, given in found.items()}


def _sets(event: Mapping[str, Any]) -> bool:
    return event.get("actionType") != "DELETE" and bool((event.get("topicPoliciesEvent") or {}).get("policies"))


async def import_policies(site: Site, topics: Iterable[TopicName]) -> int:
    """Applies what has changed in Pulsar since the last import, so what was set in Turnout meanwhile stays."""

    async def read(events: TopicName) -> dict[TopicName, Translated]:
        try:
            return await read_policies(site, events)
        except StorageError as error:  # Without a topic's retention, a broker would delete what it must keep.
            raise StorageError(
                f"cannot import the topic policies of {events.namespace}: {error}. "
                f"Bring its bookies back, or give up those policies by deleting {events} in Pulsar"
            ) from None

    tables = await for_each((topic for topic in topics if topic.base.local == EVENTS), read)
    wanted = {topic: found.policies for table in tables for topic, found in table.items()}

    async def apply(topic: TopicName) -> None:
        found = await site.store.get(path := f"{_IMPORTED}/{topic.namespace}/{topic.encoded}")
        before = {} if found.version == ABSENT else records.decode(found.value, _Imported, path).policies
        after = wanted.get(topic, {})
        for key in before.keys() | after.keys():
            if before.get(key) != after.get(key):
                await site.cluster.policies.change_topic(topic, key, after.get(key))
        if after:
            await site.store.put(path, records.encode(_Imported(after)))
        else:
            await site.store.commit(Delete(path))

    await for_each({*wanted, *await all_topics(site.store, _IMPORTED)}, apply)
    return sum(map(bool, wanted.values()))

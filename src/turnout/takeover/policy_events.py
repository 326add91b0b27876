"""Topic policies as Apache Pulsar stores them, in the events of `__change_events`, and in Turnout's terms. No I/O."""

import io
from collections.abc import Mapping
from typing import Any, Final, NamedTuple, get_args

import fastavro
import msgspec

from turnout.config.policy_settings import DeleteMode, QuotaAction
from turnout.config.settings import Strategy
from turnout.errors import Conflict, PreconditionFailed
from turnout.model import lenient_json, offload_policies
from turnout.model.effective_clusters import REPLICATION
from turnout.model.policy_table import POLICIES, SubscriptionKind, is_set
from turnout.protocol.names import InvalidName, TopicName

EVENTS: Final = "__change_events"

_QUOTAS: Final = "backLogQuotaMap"
_OFFLOAD: Final = "offloadPolicies"
"""It is imported without its credentials, so Turnout cannot write it back."""
_FIELDS: Final = {
    "autoSubscriptionCreationOverride": "auto_subscription",
    f"{_QUOTAS}.destination_storage": "size_quota",
    f"{_QUOTAS}.message_age": "age_quota",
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
_ROWS: Final = {policy.field: (policy.topic_key, policy.kind) for policy in POLICIES}
_ENFORCED: Final[dict[str, tuple[str, Any]]] = {
    **{name: _ROWS[field] for name, field in _FIELDS.items()},
    "replicationClusters": (REPLICATION, list[str]),
}
"""By Pulsar's name: the key under which Turnout stores the policy, and its type."""
_NAMES: Final = {key: name for name, (key, _) in _ENFORCED.items()}
_DELAY_PARTS: Final = {
    "delayedDeliveryEnabled": "active",
    "delayedDeliveryTickTimeMillis": "tickTime",
    "delayedDeliveryMaxDelayInMillis": "maxDeliveryDelayInMillis",
}


def _record(name: str, **fields: Any) -> dict[str, Any]:
    listed = [
        {"name": field, "type": kind} | ({"default": None} if isinstance(kind, list) else {})
        for field, kind in fields.items()
    ]
    return {"type": "record", "name": f"org.apache.pulsar.common.{name}", "fields": listed}


def _enum(name: str, *symbols: str) -> list[Any]:
    return ["null", {"type": "enum", "name": f"org.apache.pulsar.common.{name}", "symbols": list(symbols)}]


def _policy(name: str, **fields: Any) -> list[Any]:
    return ["null", _record(f"policies.data.{name}", **fields)]


_INT, _LONG, _BOOLEAN, _STRING = (["null", kind] for kind in ("int", "long", "boolean", "string"))
_SAME_RATE: Final = ["null", "org.apache.pulsar.common.policies.data.impl.DispatchRateImpl"]
_QUOTA: Final = _record(
    "policies.data.impl.BacklogQuotaImpl",
    limit="long",
    limitSize=_LONG,
    limitTime="int",
    policy=_enum("policies.data.BacklogQuota.RetentionPolicy", *get_args(QuotaAction)),
)
_POLICIES: Final = _policy(
    "TopicPolicies",
    autoSubscriptionCreationOverride=_policy(
        "impl.AutoSubscriptionCreationOverrideImpl", allowAutoSubscriptionCreation="boolean"
    ),
    backLogQuotaMap=["null", {"type": "map", "values": _QUOTA}],
    dispatchRate=_policy(
        "impl.DispatchRateImpl",
        dispatchThrottlingRateInMsg="int",
        dispatchThrottlingRateInByte="long",
        relativeToPublishRate="boolean",
        ratePeriodInSecond="int",
    ),
    replicatorDispatchRate=_SAME_RATE,
    subscriptionDispatchRate=_SAME_RATE,
    inactiveTopicPolicies=_policy(
        "InactiveTopicPolicies",
        inactiveTopicDeleteMode=_enum("policies.data.InactiveTopicDeleteMode", *get_args(DeleteMode)),
        maxInactiveDurationSeconds="int",
        deleteWhileInactive="boolean",
    ),
    persistence=_policy(
        "PersistencePolicies",
        **dict.fromkeys(("bookkeeperEnsemble", "bookkeeperWriteQuorum", "bookkeeperAckQuorum"), "int"),
        managedLedgerMaxMarkDeleteRate="double",
    ),
    publishRate=_policy("PublishRate", publishThrottlingRateInMsg="int", publishThrottlingRateInByte="long"),
    replicationClusters=["null", {"type": "array", "items": "string"}],
    retentionPolicies=_policy("RetentionPolicies", retentionTimeInMinutes="int", retentionSizeInMB="long"),
    schemaCompatibilityStrategy=_enum("policies.data.SchemaCompatibilityStrategy", *get_args(Strategy)),
    subscribeRate=_policy("SubscribeRate", subscribeThrottlingRatePerConsumer="int", ratePeriodInSecond="int"),
    subscriptionTypesEnabled=[
        "null",
        {"type": "array", "items": _enum("api.proto.CommandSubscribe.SubType", *get_args(SubscriptionKind))[1]},
    ],
    **dict.fromkeys(
        ("isGlobal", "deduplicationEnabled", "delayedDeliveryEnabled", "schemaValidationEnforced"), _BOOLEAN
    ),
    **dict.fromkeys(("compactionThreshold", "delayedDeliveryTickTimeMillis", "delayedDeliveryMaxDelayInMillis"), _LONG),
    **{name: _INT for name, (_, kind) in _ENFORCED.items() if kind is int and name != "compactionThreshold"},
)
SCHEMA: Final = _record(
    "events.PulsarEvent",
    eventType=_enum("events.EventType", "TOPIC_POLICY"),
    actionType=_enum("events.ActionType", "UPDATE"),
    topicPoliciesEvent=[
        "null",
        _record(
            "events.TopicPoliciesEvent",
            **dict.fromkeys(("domain", "tenant", "namespace", "topic"), _STRING),
            policies=_POLICIES,
        ),
    ],
)
"""What Turnout writes events with. It has only the enforced policies, and Pulsar reads the rest as unset."""
_PARSED: Final = fastavro.parse_schema(SCHEMA)


class TranslatedPolicies(NamedTuple):
    policies: dict[str, Any]
    unenforced: list[str]
    """By Pulsar's names."""


def translate(given: Mapping[str, Any]) -> TranslatedPolicies:
    translated = TranslatedPolicies({}, [])
    for name, value in _regrouped(given).items():
        if name == _OFFLOAD:
            translated.policies[offload_policies.KEY] = offload_policies.usable(value)
            continue
        try:
            key, kind = _ENFORCED[name]
            translated.policies[key] = msgspec.to_builtins(lenient_json.convert(value, kind))
        except (KeyError, msgspec.ValidationError):
            if is_set(value):  # Pulsar turns some policies off by storing false, or an empty object.
                translated.unenforced.append(name)
    return translated


def by_topic(events: Mapping[str, Any]) -> dict[TopicName, TranslatedPolicies]:
    """A topic may have policies for every cluster, and others for this one, which outrank them."""
    found: dict[TopicName, dict[str, Any]] = {}
    changes = (event["topicPoliciesEvent"] for event in events.values() if _policies_in(event))
    for change in sorted(changes, key=lambda change: not change["policies"].get("isGlobal")):
        try:
            topic = TopicName.parse(f"{change['domain']}://{change['tenant']}/{change['namespace']}/{change['topic']}")
        except InvalidName:
            continue  # No such topic is served.
        found.setdefault(topic.base, {}).update(_regrouped(change["policies"]))
    return {topic: translate(given) for topic, given in found.items()}


def changed_event(topic: TopicName, events: Mapping[str, Any], key: str, value: Any) -> bytes:
    """The next event for the topic's policies in this cluster, in `SCHEMA`. The change is in Turnout's terms."""
    present = _policies_in(events.get(str(topic)) or {})
    if lost := translate(present).unenforced + [_OFFLOAD] * bool(present.get(_OFFLOAD)):
        raise Conflict(
            f"cannot change the policies of {topic} here: it also has {', '.join(lost)}, which only Apache "
            "Pulsar can write. Change them when Pulsar serves it"
        )
    policies = {**present, "isGlobal": False, _QUOTAS: dict(present.get(_QUOTAS) or {})}
    policies["subscriptionTypesEnabled"] = present.get("subscriptionTypesEnabled") or []
    name, _, slot = _NAMES[key].partition(".")
    if slot:
        policies[name] = {kind: quota for kind, quota in (policies[name] | {slot: value}).items() if quota}
    elif name == "delayedDelivery":
        policies |= {field: value and value[part] for field, part in _DELAY_PARTS.items()}
    else:
        policies[name] = [] if value is None and name == "subscriptionTypesEnabled" else value
    named = {"tenant": topic.namespace.tenant, "namespace": topic.namespace.local, "topic": topic.local}
    change = {"domain": topic.domain, **named, "policies": policies}
    event = {"eventType": "TOPIC_POLICY", "actionType": "UPDATE", "topicPoliciesEvent": change}
    if not fastavro.validate(event, _PARSED, raise_errors=False):
        raise PreconditionFailed(f"invalid {name}: a number in it is larger than Apache Pulsar can store")
    fastavro.schemaless_writer(encoded := io.BytesIO(), _PARSED, event)
    return encoded.getvalue()


def partition_for(key: str, partitions: int) -> int:
    """Where Pulsar's brokers put a key in a partitioned system topic: by Java's `String.hashCode`."""
    digest, units = 0, key.encode("utf-16-be")
    for at in range(0, len(units), 2):
        digest = (31 * digest + int.from_bytes(units[at : at + 2])) & 0x7FFFFFFF
    return digest % partitions


def _regrouped(given: Mapping[str, Any]) -> dict[str, Any]:
    """One item for each policy that is set."""
    policies = {name: value for name, value in given.items() if name != "isGlobal" and value not in (None, [], {})}
    policies |= {f"{_QUOTAS}.{kind}": quota for kind, quota in policies.pop(_QUOTAS, {}).items()}
    if delays := {part: policies.pop(name) for name, part in _DELAY_PARTS.items() if name in policies}:
        policies["delayedDelivery"] = {"active": True} | delays
    return policies


def _policies_in(event: Mapping[str, Any]) -> Mapping[str, Any]:
    is_set = event.get("actionType") != "DELETE"
    return (is_set and (event.get("topicPoliciesEvent") or {}).get("policies")) or {}

"""The policies of namespaces and topics, as one table that feeds the REST routes and the command line.

The file has, in order: the values of policies as Pulsar's JSON spells them; `Policies`, which is what applies to one
topic; `Policy`, which is a row of the table; the checks and builders of rows; the table, `POLICIES`; and `resolve`.

To add a policy, add a row to `POLICIES` and a field to `Policies`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, Final, Literal

import msgspec

from turnout.config.policy_settings import DeleteMode, QuotaAction
from turnout.config.settings import MAX_PARTITIONS, Settings, Strategy, TopicType
from turnout.errors import BadRequest, PreconditionFailed, TurnoutError
from turnout.model import lenient_json, offload_policies
from turnout.model.effective_clusters import ALLOWED, REPLICATION

SubscriptionKind = Literal["Exclusive", "Shared", "Failover", "Key_Shared"]
SIZE_QUOTA: Final = "destination_storage"
AGE_QUOTA: Final = "message_age"
BY_CLUSTER: Final = (
    "publishMaxMessageRate",
    "topicDispatchRate",
    "subscriptionDispatchRate",
    "replicatorDispatchRate",
    "clusterSubscribeRate",
)
"""The keys under which a namespace has an entry for each cluster."""

MAX_ENSEMBLE: Final = 64

AutoUpdateStrategy = Literal[
    "AutoUpdateDisabled",
    "AlwaysCompatible",
    "Backward",
    "Forward",
    "Full",
    "BackwardTransitive",
    "ForwardTransitive",
    "FullTransitive",
]
_AUTO_UPDATE_KEY: Final = "schema_auto_update_compatibility_strategy"
_STRATEGY_OF_AUTO_UPDATE: Final[Mapping[str | None, Strategy]] = {
    "AutoUpdateDisabled": "ALWAYS_INCOMPATIBLE",
    "AlwaysCompatible": "ALWAYS_COMPATIBLE",
    "Backward": "BACKWARD",
    "Forward": "FORWARD",
    "Full": "FULL",
    "BackwardTransitive": "BACKWARD_TRANSITIVE",
    "ForwardTransitive": "FORWARD_TRANSITIVE",
    "FullTransitive": "FULL_TRANSITIVE",
}

UNUSED_BY_PULSAR: Final = "latency_stats_sample_rate"
FORMER_DISPATCH_RATE: Final = "clusterDispatchRate"
"""Pulsar writes each dispatch rate here too, and reads it for a cluster that has none in `topicDispatchRate`."""

# What Pulsar's tools write for a policy that nobody has set, where that is not empty, 0 or false.
_UNSET_IN_PULSAR: Final = {"subscription_auth_mode": "None"}

LACKING: Final = (
    *("deleted", "migrated", "dispatcherPauseOnAckStatePersistentEnabled", "entryFilters", "resource_group_name"),
    *("allowed_topic_property_keys_for_metrics", "bookieAffinityGroup", "antiAffinityGroup"),
)
"""The keys of a namespace's JSON that Pulsar knows and Turnout does not enforce."""


class Retention(msgspec.Struct, frozen=True):
    """How much acked data stays: Pulsar's `RetentionPolicies`. -1 lifts a limit, and 0 in either keeps nothing."""

    minutes: int = msgspec.field(default=0, name="retentionTimeInMinutes")
    megabytes: int = msgspec.field(default=0, name="retentionSizeInMB")


class AutoCreation(msgspec.Struct, frozen=True, omit_defaults=True):
    """Whether a client's first use creates a topic, and of which kind: Pulsar's `AutoTopicCreationOverride`."""

    allowed: bool = msgspec.field(name="allowAutoTopicCreation")
    topic_type: TopicType | None = msgspec.field(default=None, name="topicType")
    partitions: int | None = msgspec.field(default=None, name="defaultNumPartitions")


class Persistence(msgspec.Struct, frozen=True):
    """The quorums of new ledgers: Pulsar's `PersistencePolicies`.

    Pulsar may have stored 0 for all three, which takes the broker's settings.
    """

    ensemble: int = msgspec.field(default=0, name="bookkeeperEnsemble")
    write: int = msgspec.field(default=0, name="bookkeeperWriteQuorum")
    ack: int = msgspec.field(default=0, name="bookkeeperAckQuorum")
    max_mark_delete_rate: float = msgspec.field(default=0.0, name="managedLedgerMaxMarkDeleteRate")
    """Lets Pulsar save acks less often. It is kept, but Turnout paces the saving of acks by itself."""


class PublishRate(msgspec.Struct, frozen=True):
    """The messages and bytes that may be published each second. A limit of 0 or less is none."""

    messages: int = msgspec.field(default=-1, name="publishThrottlingRateInMsg")
    size_bytes: int = msgspec.field(default=-1, name="publishThrottlingRateInByte")


class DispatchRate(msgspec.Struct, frozen=True):
    """The messages and bytes that may be sent in each period. A limit of 0 or less is none."""

    messages: int = msgspec.field(default=-1, name="dispatchThrottlingRateInMsg")
    size_bytes: int = msgspec.field(default=-1, name="dispatchThrottlingRateInByte")
    is_relative: bool = msgspec.field(default=False, name="relativeToPublishRate")
    """Whether the limit is on top of what is being published."""
    period_s: int = msgspec.field(default=1, name="ratePeriodInSecond")

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "period_s", max(1, self.period_s))  # As Pulsar reads 0 or less.


class SubscribeRate(msgspec.Struct, frozen=True):
    """How often one consumer may subscribe to a topic. If either number is 0 or less, there is no limit."""

    count: int = msgspec.field(default=-1, name="subscribeThrottlingRatePerConsumer")
    period_s: int = msgspec.field(default=30, name="ratePeriodInSecond")


class BacklogQuota(msgspec.Struct, frozen=True):
    """How large or how old a backlog may grow, and what is done beyond that."""

    action: QuotaAction = msgspec.field(default="producer_request_hold", name="policy")
    limit_bytes: int | None = msgspec.field(default=None, name="limitSize")
    former_limit_bytes: int = msgspec.field(default=-1, name="limit")
    """The name before Pulsar 2.8."""
    limit_s: int = msgspec.field(default=-1, name="limitTime")

    def __post_init__(self) -> None:
        for name in ("former_limit_bytes", "limit_bytes"):  # Clients read one or the other.
            msgspec.structs.force_setattr(self, name, self.size_bytes)

    @property
    def size_bytes(self) -> int:
        """Less than 0 for no limit."""
        return self.former_limit_bytes if self.limit_bytes is None else self.limit_bytes


class InactiveTopicPolicy(msgspec.Struct, frozen=True):
    """Whether and when an unused topic is deleted: Pulsar's `InactiveTopicPolicies`."""

    mode: DeleteMode | None = msgspec.field(default="delete_when_no_subscriptions", name="inactiveTopicDeleteMode")
    after_s: int = msgspec.field(default=0, name="maxInactiveDurationSeconds")
    deletes: bool = msgspec.field(default=False, name="deleteWhileInactive")


class DelayedDeliveryPolicy(msgspec.Struct, frozen=True):
    """Whether messages can be delayed, and for how long: Pulsar's `DelayedDeliveryPolicies`."""

    active: bool = False
    tick_ms: int = msgspec.field(default=1000, name="tickTime")
    """How late a delayed message may be. Turnout sends each when it is due."""
    longest_ms: int = msgspec.field(default=0, name="maxDeliveryDelayInMillis")


class AutoSubscription(msgspec.Struct, frozen=True):
    """Whether subscribing creates a subscription: Pulsar's `AutoSubscriptionCreationOverride`."""

    allowed: bool = msgspec.field(name="allowAutoSubscriptionCreation")


@dataclass(frozen=True, slots=True)
class Policies:
    """The policies that apply to one topic, with every level and default resolved.

    It is Pulsar's `HierarchyTopicPolicies`, and not its `Policies`, which is a namespace's JSON. It has exactly one
    field for each row of `POLICIES`, and those of an `OffloadRule`.
    """

    retention: Retention
    persistence: Persistence
    ttl_s: int
    deduplication: bool
    deduplication_snapshot_s: int
    """0 or less for no snapshots by time."""
    encryption_required: bool
    max_unacked_per_consumer: int
    auto_creation: AutoCreation
    schema_strategy: Strategy
    auto_update_strategy: AutoUpdateStrategy | None
    """Pulsar's older way to choose `schema_strategy`, which already takes it into account."""
    auto_update_schema: bool
    schema_required: bool
    max_topics: int
    max_producers: int
    max_consumers: int
    max_subscriptions: int
    max_consumers_per_subscription: int
    max_unacked_per_subscription: int
    max_message_bytes: int
    """0 leaves it at the broker's limit."""
    publish_rate: PublishRate
    dispatch_rate: DispatchRate
    subscription_rate: DispatchRate
    replicator_rate: DispatchRate
    subscribe_rate: SubscribeRate
    subscription_expiry_minutes: int
    """0 for never."""
    size_quota: BacklogQuota
    age_quota: BacklogQuota
    inactivity: InactiveTopicPolicy
    delays: DelayedDeliveryPolicy
    compaction_bytes: int
    auto_subscription: AutoSubscription
    subscription_types: list[str]
    offload_threshold_bytes: int
    """Less than 0 for none."""
    offload_threshold_s: int
    """Less than 0 for none."""
    offload_deletion_lag_ms: int
    """Less than 0 to keep the old copies for ever."""
    offload_bucket: str
    """A bucket's or container's name, or a folder's `file://` URL. Empty for the cluster's default archive."""

    def without_storage(self) -> "Policies":
        """For a non-persistent topic."""
        return replace(self, deduplication=False, delays=DelayedDeliveryPolicy(active=False), compaction_bytes=0)

    def for_system_table(self) -> "Policies":
        """For a topic in which Pulsar's brokers keep a table. No policy may refuse them, or drop a row."""
        return replace(
            resolve(Settings()),
            persistence=self.persistence,
            schema_strategy="ALWAYS_COMPATIBLE",
            compaction_bytes=1,
        )


@dataclass(frozen=True, kw_only=True)
class Policy:
    """One row of the table: a policy's names in Pulsar's JSON and routes, its type, its default and its check.

    `fault` returns what is wrong with a value, or None. It sees what users give, and not what is already stored.
    """

    field: str
    """Its name in `Policies`."""
    kind: Any
    key: str
    """Its name in a namespace's JSON, as Pulsar spells it."""
    route: str
    default: Callable[[Settings], object]
    fault: Callable[[Any], str | None] = lambda _: None
    prepare: Callable[[dict[str, Any]], dict[str, Any]] = lambda given: given
    """Sees a user's JSON object before it is read."""
    fault_error: type[TurnoutError] = PreconditionFailed
    """The one with Pulsar's status."""
    topic_route: str | None = None
    """None if topics cannot override it."""
    set_method: str = "POST"
    topic_set_method: str | None = None
    """Where it differs from a namespace's."""
    unset: object = None
    """A stored value that means "ask the next level"."""
    shows_default: bool = False
    """Whether Pulsar answers with the broker's setting where a namespace has none."""
    slot: Callable[[Settings], str] | None = None
    """Where a namespace keeps a map under `key`, by cluster or by kind: the entry that is this policy."""
    is_generic: bool = True
    """False if its routes and verbs are not a plain get, set and remove."""
    fallback: Callable[[Mapping[str, Any]], object] = lambda _: None
    """Its value by an older policy that Pulsar still reads where this one is not set."""

    @property
    def topic_key(self) -> str:
        """A topic keeps no maps, so that its policies hold under another cluster's name too."""
        return self.field if self.slot else self.key

    def stored_in(self, level: Mapping[str, Any], settings: Settings) -> Any:
        """From a topic's or a namespace's JSON."""
        if self.slot and self.topic_key not in level:
            return (level.get(self.key) or {}).get(self.slot(settings))
        return level.get(self.topic_key)

    def set_by(self, level: Mapping[str, Any], settings: Settings) -> Any:
        """The value that a topic's or a namespace's JSON asks for, or None if it leaves that to the next level."""
        stored = self.stored_in(level, settings)
        return self.fallback(level) if stored in (None, self.unset) else stored

    def parse(self, raw: object) -> object:
        """Checks a value that a user gave, and returns it as it is stored."""
        try:
            value = lenient_json.convert(self.prepare(raw) if isinstance(raw, dict) else raw, self.kind)
        except msgspec.ValidationError as error:
            raise BadRequest(f"invalid {self.route}: {error}") from None
        if fault := self.fault(value):
            raise self.fault_error(f"invalid {self.route}: {fault}")
        return msgspec.to_builtins(value)

    def parse_whole(self, raw: object) -> object:
        """As `parse`, for all that stands under its key in a namespace's JSON."""
        if not self.slot:
            return self.parse(raw)
        if not isinstance(raw, dict):
            raise BadRequest(f"invalid {self.key}: expected an object")
        return {slot: self.parse(value) for slot, value in raw.items() if value is not None}


def count_fault(count: int) -> str | None:
    return None if 0 <= count < 2**31 else f"it must be from 0 to {2**31 - 1}"


def _range_fault(value: msgspec.Struct) -> str | None:
    numbers = (each for each in msgspec.structs.astuple(value) if type(each) is int)
    return None if all(-(2**63) <= number < 2**63 for number in numbers) else "a number must fit in 64 bits"


def _retention_fault(retention: Retention) -> str | None:
    if not all(-1 <= limit < 2**43 for limit in (retention.minutes, retention.megabytes)):
        return "a limit must be -1 (none), 0 or a positive number"
    if (retention.minutes == 0) != (retention.megabytes == 0):
        return "one limit of 0 keeps nothing, whatever the other limit is. Use -1 to lift a limit, or set both to 0"
    return None


def _with_pulsars_quorums(given: dict[str, Any]) -> dict[str, Any]:
    if given.get("managedLedgerStorageClassName") not in (None, "", "bookkeeper"):
        raise BadRequest("invalid persistence: Turnout has no storage classes. Leave managedLedgerStorageClassName out")
    return dict.fromkeys(("bookkeeperEnsemble", "bookkeeperWriteQuorum", "bookkeeperAckQuorum"), 2) | given


def _persistence_fault(persistence: Persistence) -> str | None:
    if not MAX_ENSEMBLE >= persistence.ensemble >= persistence.write >= persistence.ack >= 1:
        return (
            f"Bookkeeper Ensemble ({persistence.ensemble}) >= WriteQuorum ({persistence.write}) >= AckQuorum "
            f"({persistence.ack}) is needed: the ensemble, write quorum and ack quorum must be from 1 to "
            f"{MAX_ENSEMBLE}, and none may be larger than the one before it"
        )
    return None


def _auto_creation_fault(creation: AutoCreation) -> str | None:
    if not creation.allowed:
        return None
    if creation.topic_type == "partitioned":
        return None if 1 <= (creation.partitions or 0) <= MAX_PARTITIONS else f"give 1 to {MAX_PARTITIONS} partitions"
    return "only the type 'partitioned' takes a number of partitions" if creation.partitions else None


def _count(field: str, key: str, route: str, topic_route: str = "") -> Policy:
    """A policy that is a count, and defaults to the setting with the same name as its field."""
    return Policy(
        field=field,
        kind=int,
        key=key,
        route=route,
        topic_route=topic_route or route,
        default=attrgetter(field),
        fault=count_fault,
    )


def _rate(field: str, kind: type, key: str, route: str, settings: tuple[str, str]) -> Policy:
    """A rate that a namespace keeps for each cluster. The two settings give the first two fields of its default."""
    return Policy(
        field=field,
        kind=kind,
        key=key,
        route=route,
        topic_route=route,
        default=lambda s: kind(*attrgetter(*settings)(s)),
        fault=_range_fault,
        slot=attrgetter("cluster_name"),
    )


def _default_quota(settings: Settings) -> BacklogQuota:
    size_bytes = int(settings.quota_gb * 2**30) if settings.quota_gb > 0 else settings.quota_bytes
    return BacklogQuota(settings.quota_action, size_bytes, size_bytes, settings.quota_s)


def _quota(field: str, kind: str) -> Policy:
    return Policy(
        field=field,
        kind=BacklogQuota,
        key="backlog_quota_map",
        route="backlogQuota",
        topic_route="backlogQuota",
        default=_default_quota,
        fault=_range_fault,
        slot=lambda _: kind,
        is_generic=False,
    )


QUOTAS: Final = {SIZE_QUOTA: _quota("size_quota", SIZE_QUOTA), AGE_QUOTA: _quota("age_quota", AGE_QUOTA)}

POLICIES: Final = (
    Policy(
        field="retention",
        kind=Retention,
        key="retention_policies",
        route="retention",
        topic_route="retention",
        default=lambda s: Retention(s.retention_minutes, s.retention_mb),
        fault=_retention_fault,
        fault_error=BadRequest,
    ),
    Policy(
        field="persistence",
        kind=Persistence,
        key="persistence",
        route="persistence",
        topic_route="persistence",
        default=lambda s: Persistence(s.ensemble_size, s.write_quorum, s.ack_quorum),
        prepare=_with_pulsars_quorums,
        fault=_persistence_fault,
        fault_error=BadRequest,
    ),
    _count("ttl_s", "message_ttl_in_seconds", "messageTTL"),
    Policy(
        field="deduplication",
        kind=bool,
        key="deduplicationEnabled",
        route="deduplication",
        topic_route="deduplicationEnabled",
        default=lambda s: s.deduplication,
    ),
    _count("deduplication_snapshot_s", "deduplicationSnapshotIntervalSeconds", "deduplicationSnapshotInterval"),
    Policy(
        field="encryption_required",
        kind=bool,
        key="encryption_required",
        route="encryptionRequired",
        default=lambda s: s.encryption_required,
        unset=False,
    ),
    _count(
        "max_unacked_per_consumer",
        "max_unacked_messages_per_consumer",
        "maxUnackedMessagesPerConsumer",
        "maxUnackedMessagesOnConsumer",
    ),
    Policy(
        field="auto_creation",
        kind=AutoCreation,
        key="autoTopicCreationOverride",
        route="autoTopicCreation",
        default=lambda s: AutoCreation(s.auto_create_topics, s.auto_create_type, s.default_partitions),
        fault=_auto_creation_fault,
    ),
    Policy(
        field="schema_strategy",
        kind=Strategy,
        key="schema_compatibility_strategy",
        route="schemaCompatibilityStrategy",
        topic_route="schemaCompatibilityStrategy",
        default=lambda s: "FULL" if s.schema_strategy == "UNDEFINED" else s.schema_strategy,
        set_method="PUT",
        unset="UNDEFINED",
        fallback=lambda level: _STRATEGY_OF_AUTO_UPDATE.get(level.get(_AUTO_UPDATE_KEY)),
    ),
    Policy(
        field="auto_update_strategy",
        kind=AutoUpdateStrategy,
        key=_AUTO_UPDATE_KEY,
        route="schemaAutoUpdateCompatibilityStrategy",
        default=lambda _: None,
        set_method="PUT",
    ),
    Policy(
        field="auto_update_schema",
        kind=bool,
        key="is_allow_auto_update_schema",
        route="isAllowAutoUpdateSchema",
        default=lambda s: s.auto_update_schema,
        shows_default=True,
    ),
    Policy(
        field="schema_required",
        kind=bool,
        key="schema_validation_enforced",
        route="schemaValidationEnforced",
        topic_route="schemaValidationEnforced",
        default=lambda s: s.schema_required,
        unset=False,
    ),
    replace(_count("max_topics", "max_topics_per_namespace", "maxTopicsPerNamespace"), topic_route=None),
    _count("max_producers", "max_producers_per_topic", "maxProducersPerTopic", "maxProducers"),
    _count("max_consumers", "max_consumers_per_topic", "maxConsumersPerTopic", "maxConsumers"),
    _count("max_subscriptions", "max_subscriptions_per_topic", "maxSubscriptionsPerTopic"),
    _count("max_consumers_per_subscription", "max_consumers_per_subscription", "maxConsumersPerSubscription"),
    _count(
        "max_unacked_per_subscription",
        "max_unacked_messages_per_subscription",
        "maxUnackedMessagesPerSubscription",
        "maxUnackedMessagesOnSubscription",
    ),
    replace(_count("max_message_bytes", "max_message_size", "maxMessageSize"), default=lambda _: 0),
    _rate("publish_rate", PublishRate, "publishMaxMessageRate", "publishRate", ("publish_messages", "publish_bytes")),
    _rate("dispatch_rate", DispatchRate, "topicDispatchRate", "dispatchRate", ("dispatch_messages", "dispatch_bytes")),
    _rate(
        "subscription_rate",
        DispatchRate,
        "subscriptionDispatchRate",
        "subscriptionDispatchRate",
        ("subscription_messages", "subscription_bytes"),
    ),
    _rate(
        "replicator_rate",
        DispatchRate,
        "replicatorDispatchRate",
        "replicatorDispatchRate",
        ("replicator_messages", "replicator_bytes"),
    ),
    _rate(
        "subscribe_rate",
        SubscribeRate,
        "clusterSubscribeRate",
        "subscribeRate",
        ("subscribe_count", "subscribe_period_s"),
    ),
    Policy(
        field="subscription_expiry_minutes",
        kind=int,
        key="subscription_expiration_time_minutes",
        route="subscriptionExpirationTime",
        topic_route="subscriptionExpirationTime",
        default=lambda s: max(s.subscription_expiry_minutes, 0),
        fault=count_fault,
    ),
    *QUOTAS.values(),
    Policy(
        field="inactivity",
        kind=InactiveTopicPolicy,
        key="inactive_topic_policies",
        route="inactiveTopicPolicies",
        topic_route="inactiveTopicPolicies",
        default=lambda s: InactiveTopicPolicy(s.inactive_mode, s.inactive_s, s.delete_inactive),
        fault=lambda inactivity: count_fault(inactivity.after_s if inactivity.deletes else abs(inactivity.after_s)),
    ),
    Policy(
        field="delays",
        kind=DelayedDeliveryPolicy,
        key="delayed_delivery_policies",
        route="delayedDelivery",
        topic_route="delayedDelivery",
        default=lambda s: DelayedDeliveryPolicy(s.delayed_delivery, longest_ms=s.max_delay_ms),
        fault=_range_fault,
    ),
    Policy(
        field="compaction_bytes",
        kind=int,
        key="compaction_threshold",
        route="compactionThreshold",
        topic_route="compactionThreshold",
        default=attrgetter("compaction_bytes"),
        fault=lambda size: None if 0 <= size < 2**63 else "it must be 0 (never) or a size in bytes",
        set_method="PUT",
        topic_set_method="POST",
    ),
    Policy(
        field="auto_subscription",
        kind=AutoSubscription,
        key="autoSubscriptionCreationOverride",
        route="autoSubscriptionCreation",
        topic_route="autoSubscriptionCreation",
        default=lambda s: AutoSubscription(s.auto_create_subscriptions),
    ),
    Policy(
        field="subscription_types",
        kind=list[SubscriptionKind],
        key="subscription_types_enabled",
        route="subscriptionTypesEnabled",
        topic_route="subscriptionTypesEnabled",
        default=lambda _: ["Exclusive", "Shared", "Failover", "Key_Shared"],
        unset=[],
    ),
)


def is_set(value: object) -> bool:
    return any(map(is_set, value.values())) if isinstance(value, dict) else bool(value)


def unenforced(stored: Mapping[str, Any]) -> list[str]:
    """The keys of a namespace's JSON that ask for something which Turnout does not do."""
    neutral = _UNSET_IN_PULSAR
    known = {"bundles", "properties", UNUSED_BY_PULSAR, ALLOWED, REPLICATION, *(policy.key for policy in POLICIES)}
    known.update(offload_policies.KEYS)
    if {*(stored.get(FORMER_DISPATCH_RATE) or ())} <= {*(stored.get("topicDispatchRate") or ())}:
        known.add(FORMER_DISPATCH_RATE)
    return [key for key, value in stored.items() if key not in known and is_set(value) and value != neutral.get(key)]


def resolve(settings: Settings, *levels: Mapping[str, Any]) -> Policies:
    """Takes each policy from the first level that sets it (a topic's, then its namespace's), else from settings."""

    def value(policy: Policy) -> Any:
        for level in levels:
            if (raw := policy.set_by(level, settings)) is not None:
                return lenient_json.convert(raw, policy.kind)
        return policy.default(settings)

    offload = offload_policies.resolve(settings, *levels)
    return Policies(
        **{policy.field: value(policy) for policy in POLICIES},
        offload_threshold_bytes=offload.threshold_bytes,
        offload_threshold_s=offload.threshold_s,
        offload_deletion_lag_ms=offload.deletion_lag_ms,
        offload_bucket=offload.bucket,
    )

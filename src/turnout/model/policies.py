"""The policy table, which feeds the REST routes and the CLI, and the one resolver of what applies to a topic."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Final, Literal

import msgspec

from turnout.model import lenient_json
from turnout.model.errors import BadRequest
from turnout.model.limits import (
    LIMITS,
    AutoSubscription,
    BacklogQuota,
    DelayedDeliveryPolicy,
    DispatchRate,
    InactiveTopicPolicy,
    PublishRate,
    SubscribeRate,
)
from turnout.model.policy import Policy, count_fault
from turnout.model.reach import ALLOWED, REPLICATION
from turnout.model.settings import MAX_PARTITIONS, Settings, Strategy, TopicType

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


class Retention(msgspec.Struct, frozen=True):
    """How much of the acked data stays. -1 lifts a limit, and 0 in either keeps nothing."""

    minutes: int = msgspec.field(default=0, name="retentionTimeInMinutes")
    megabytes: int = msgspec.field(default=0, name="retentionSizeInMB")


class AutoCreation(msgspec.Struct, frozen=True, omit_defaults=True):
    allowed: bool = msgspec.field(name="allowAutoTopicCreation")
    topic_type: TopicType | None = msgspec.field(default=None, name="topicType")
    partitions: int | None = msgspec.field(default=None, name="defaultNumPartitions")


class Persistence(msgspec.Struct, frozen=True):
    """The quorums of new ledgers. Pulsar may have stored 0 for all three, which takes the broker's settings."""

    ensemble: int = msgspec.field(default=0, name="bookkeeperEnsemble")
    write: int = msgspec.field(default=0, name="bookkeeperWriteQuorum")
    ack: int = msgspec.field(default=0, name="bookkeeperAckQuorum")
    max_mark_delete_rate: float = msgspec.field(default=0.0, name="managedLedgerMaxMarkDeleteRate")
    """Lets Pulsar save acks less often. It is kept, but Turnout paces the saving of acks by itself."""


@dataclass(frozen=True, slots=True)
class Policies:
    """What applies to one topic."""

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

    def without_storage(self) -> "Policies":
        """For a non-persistent topic."""
        return replace(self, deduplication=False, delays=DelayedDeliveryPolicy(active=False), compaction_bytes=0)


def _retention_fault(retention: Retention) -> str | None:
    if not all(-1 <= limit < 2**43 for limit in (retention.minutes, retention.megabytes)):
        return "a limit must be -1 (none), 0 or a positive number"
    if (retention.minutes == 0) != (retention.megabytes == 0):
        return "one limit of 0 keeps nothing, whatever the other says. Use -1 to lift a limit, or set both to 0"
    return None


def _with_pulsars_quorums(given: dict[str, Any]) -> dict[str, Any]:
    if given.get("managedLedgerStorageClassName") not in (None, "", "bookkeeper"):
        raise BadRequest("invalid persistence: Turnout has no storage classes. Leave managedLedgerStorageClassName out")
    return dict.fromkeys(("bookkeeperEnsemble", "bookkeeperWriteQuorum", "bookkeeperAckQuorum"), 2) | given


def _persistence_fault(persistence: Persistence) -> str | None:
    if not MAX_ENSEMBLE >= persistence.ensemble >= persistence.write >= persistence.ack >= 1:
        return (
            f"Bookkeeper Ensemble ({persistence.ensemble}) >= WriteQuorum ({persistence.write}) >= "
            f"AckQuorum ({persistence.ack}) is needed: "
            f"the ensemble, write quorum and ack quorum must be from 1 to {MAX_ENSEMBLE}, and not rise in that order"
        )
    return None


def _auto_creation_fault(creation: AutoCreation) -> str | None:
    if not creation.allowed:
        return None
    if creation.topic_type == "partitioned":
        return None if 1 <= (creation.partitions or 0) <= MAX_PARTITIONS else f"give 1 to {MAX_PARTITIONS} partitions"
    return "only the type 'partitioned' takes a number of partitions" if creation.partitions else None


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
    Policy(
        field="ttl_s",
        kind=int,
        key="message_ttl_in_seconds",
        route="messageTTL",
        topic_route="messageTTL",
        default=lambda s: s.ttl_s,
        fault=count_fault,
    ),
    Policy(
        field="deduplication",
        kind=bool,
        key="deduplicationEnabled",
        route="deduplication",
        topic_route="deduplicationEnabled",
        default=lambda s: s.deduplication,
    ),
    Policy(
        field="deduplication_snapshot_s",
        kind=int,
        key="deduplicationSnapshotIntervalSeconds",
        route="deduplicationSnapshotInterval",
        topic_route="deduplicationSnapshotInterval",
        default=lambda s: s.deduplication_snapshot_s,
        fault=count_fault,
    ),
    Policy(
        field="encryption_required",
        kind=bool,
        key="encryption_required",
        route="encryptionRequired",
        default=lambda s: s.encryption_required,
        unset=False,
    ),
    Policy(
        field="max_unacked_per_consumer",
        kind=int,
        key="max_unacked_messages_per_consumer",
        route="maxUnackedMessagesPerConsumer",
        topic_route="maxUnackedMessagesOnConsumer",
        default=lambda s: s.max_unacked_per_consumer,
        fault=count_fault,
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
    *LIMITS,
)


UNUSED_BY_PULSAR: Final = "latency_stats_sample_rate"
FORMER_DISPATCH_RATE: Final = "clusterDispatchRate"
"""Pulsar writes each dispatch rate here too, and reads it for a cluster that has none in `topicDispatchRate`."""

# What Pulsar's tools write for a policy that nobody has set, where that is not empty, 0 or false.
_UNSET_IN_PULSAR: Final = {
    "subscription_auth_mode": "None",
    "offload_deletion_lag_ms": -1,
    "offload_threshold": -1,
    "offload_threshold_in_seconds": -1,
}


LACKING: Final = (
    *("deleted", "migrated", "dispatcherPauseOnAckStatePersistentEnabled", "entryFilters", "resource_group_name"),
    *("offload_threshold", "offload_threshold_in_seconds", "offload_deletion_lag_ms", "offload_policies"),
    *("allowed_topic_property_keys_for_metrics", "bookieAffinityGroup", "antiAffinityGroup"),
)
"""The keys of a namespace's JSON that Pulsar knows and Turnout does not enforce."""


def unenforced(stored: Mapping[str, Any]) -> list[str]:
    """The keys of a namespace's JSON that ask for something which Turnout does not do."""

    def is_set(value: object) -> bool:
        return any(map(is_set, value.values())) if isinstance(value, dict) else bool(value)

    neutral = _UNSET_IN_PULSAR
    known = {"bundles", "properties", UNUSED_BY_PULSAR, ALLOWED, REPLICATION, *(policy.key for policy in POLICIES)}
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

    return Policies(**{policy.field: value(policy) for policy in POLICIES})

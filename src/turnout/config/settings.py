"""The broker's settings: for each, its key in `broker.conf`, its type, its default and its bounds.

`Settings` has them all. It inherits the defaults of policies from `PolicySettings`, and the settings for TLS and
authentication from `security.SecuritySettings` and `store_security.StoreSecuritySettings`.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any, Final, Literal

from turnout.config.listeners import parse_listeners
from turnout.config.security import SecuritySettings
from turnout.config.setting_field import CLOSED, key
from turnout.config.store_security import BookieClusterSettings, StoreSecuritySettings
from turnout.errors import BadSettings
from turnout.protocol.names import InvalidName, check_name

QuotaAction = Literal["producer_request_hold", "producer_exception", "consumer_backlog_eviction"]
DeleteMode = Literal["delete_when_no_subscriptions", "delete_when_subscriptions_caught_up"]
Strategy = Literal[
    "UNDEFINED",
    "ALWAYS_INCOMPATIBLE",
    "ALWAYS_COMPATIBLE",
    "BACKWARD",
    "FORWARD",
    "FULL",
    "BACKWARD_TRANSITIVE",
    "FORWARD_TRANSITIVE",
    "FULL_TRANSITIVE",
]
TopicType = Literal["non-partitioned", "partitioned"]

MAX_PARTITIONS: Final = 10_000
MAX_BUNDLES: Final = 4096
SPARK_CONF_PREFIX: Final = "pipeline.conf."


@dataclass(frozen=True, kw_only=True)
class PolicySettings:
    """The defaults of the limits and policies that a namespace or a topic can override, and the intervals of checks.

    A few switches of the admin API are here too. It is used only as a part of `Settings`.
    """

    max_topics: int = key("maxTopicsPerNamespace", 0, "Each partition counts as one; 0 for no limit.")
    max_producers: int = key("maxProducersPerTopic", 0, "0 for no limit.")
    max_consumers: int = key("maxConsumersPerTopic", 0, "Readers count too; 0 for no limit.")
    max_subscriptions: int = key("maxSubscriptionsPerTopic", 0, "Readers count too; 0 for no limit.")
    max_consumers_per_subscription: int = key("maxConsumersPerSubscription", 0, "0 for no limit.")
    max_unacked_per_subscription: int = key(
        "maxUnackedMessagesPerSubscription", 200_000, "A shared subscription waits at this many; 0 for no limit."
    )
    auto_create_subscriptions: bool = key("allowAutoSubscriptionCreation", True, "Whether subscribing creates one.")

    publish_messages: int = key("maxPublishRatePerTopicInMessages", 0, "A second; 0 for no limit.", -1)
    publish_bytes: int = key("maxPublishRatePerTopicInBytes", 0, "A second; 0 for no limit.", -1)
    dispatch_messages: int = key("dispatchThrottlingRatePerTopicInMsg", 0, "A second; 0 for no limit.", -1)
    dispatch_bytes: int = key("dispatchThrottlingRatePerTopicInByte", 0, "A second; 0 for no limit.", -1)
    subscription_messages: int = key("dispatchThrottlingRatePerSubscriptionInMsg", 0, "A second; 0 for no limit.", -1)
    subscription_bytes: int = key("dispatchThrottlingRatePerSubscriptionInByte", 0, "A second; 0 for no limit.", -1)
    replicator_messages: int = key("dispatchThrottlingRatePerReplicatorInMsg", 0, "A second; 0 for no limit.", -1)
    replicator_bytes: int = key("dispatchThrottlingRatePerReplicatorInByte", 0, "A second; 0 for no limit.", -1)
    subscribe_count: int = key(
        "subscribeThrottlingRatePerConsumer", 0, "How often a consumer may subscribe in a period; 0 for no limit.", -1
    )
    subscribe_period_s: int = key("subscribeRatePeriodPerConsumerInSecond", 30, "The length of that period.", -1)

    subscription_expiry_minutes: int = key(
        "subscriptionExpirationTimeMinutes", 0, "A subscription unused for this long is deleted; 0 for never.", -1
    )
    subscription_expiry_check_minutes: float = key(
        "subscriptionExpiryCheckIntervalInMinutes", 5.0, "How often that is checked; 0 for never.", -1
    )
    encryption_required: bool = key(
        "encryptionRequireOnProducer", False, "Whether every namespace refuses messages that are not encrypted."
    )
    deduplication_snapshot_s: int = key(
        "brokerDeduplicationSnapshotIntervalSeconds",
        120,
        "Producers' sequence ids are saved at least this often; 0 to save them only by the count of entries.",
        -1,
    )

    quota_bytes: int = key("backlogQuotaDefaultLimitBytes", -1, "The largest backlog; -1 for no limit.", -1)
    quota_gb: float = key("backlogQuotaDefaultLimitGB", -1.0, "If above 0, it outranks the limit in bytes.", -1, 2**30)
    quota_s: int = key("backlogQuotaDefaultLimitSecond", -1, "The oldest backlog; -1 for no limit.", -1)
    quota_action: QuotaAction = key(
        "backlogQuotaDefaultRetentionPolicy",
        "producer_request_hold",
        "Or `producer_exception`, or `consumer_backlog_eviction`.",
    )
    quota_check_s: float = key("backlogQuotaCheckIntervalInSeconds", 5.0, "How often quotas are checked.", 0.01)

    delete_inactive: bool = key("brokerDeleteInactiveTopicsEnabled", False, "Whether unused topics are deleted.")
    inactive_mode: DeleteMode = key(
        "brokerDeleteInactiveTopicsMode", "delete_when_no_subscriptions", "Or `delete_when_subscriptions_caught_up`."
    )
    inactive_check_s: float = key(
        "brokerDeleteInactiveTopicsFrequencySeconds", 60.0, "How often they are sought.", 0.01
    )
    inactive_s: int = key(
        "brokerDeleteInactiveTopicsMaxInactiveDurationSeconds", 60, "How long a topic must have been unused."
    )

    delayed_delivery: bool = key("delayedDeliveryEnabled", True, "If false, a delayed message is delivered at once.")
    max_delay_ms: int = key("delayedDeliveryMaxDelayInMillis", 0, "A longer delay is refused; 0 for no limit.")

    compaction_bytes: int = key(
        "brokerServiceCompactionThresholdInBytes", 0, "A topic is compacted once this much is new; 0 for never."
    )
    compaction_check_s: float = key(
        "brokerServiceCompactionMonitorIntervalInSeconds", 60.0, "How often that is checked.", 0.01
    )
    compaction_keeps_keyless: bool = key(
        "topicCompactionRetainNullKey", False, "Whether compaction keeps messages that have no key."
    )

    offload_threshold_bytes: int = key(
        "managedLedgerOffloadAutoTriggerSizeThresholdBytes",
        -1,
        "A topic's older ledgers are offloaded once it holds more than this; -1 for no limit.",
        -1,
    )
    offload_threshold_s: int = key(
        "managedLedgerOffloadThresholdInSeconds",
        -1,
        "A ledger is offloaded this long after it was sealed; -1 for never.",
        -1,
    )
    offload_deletion_lag_ms: int = key(
        "managedLedgerOffloadDeletionLagMs",
        14_400_000,
        "How long the old copy of an offloaded ledger stays; -1 for ever.",
        -1,
    )
    backup_max_age_hours: float = key(
        "backupMaxAgeHours",
        26.0,
        "`turnout admin health` reports a last complete backup that is older. 0 turns that off.",
    )
    offload_check_s: float = key(
        "offloadCheckIntervalSeconds", 10.0, "How often the leader looks for ledgers to offload.", 0.01
    )

    topic_metrics: bool = key(
        "exposeTopicLevelMetricsInPrometheus", True, "If false, `/metrics` adds topics up by namespace."
    )
    stats_period_s: int = key(
        "managedLedgerStatsPeriodSeconds", 60, "The period over which `/metrics` counts write latencies.", 1
    )
    force_namespace_deletion: bool = key(
        "forceDeleteNamespaceAllowed", False, "Whether `namespaces delete --force` deletes its topics."
    )
    force_tenant_deletion: bool = key(
        "forceDeleteTenantAllowed", False, "Whether `tenants delete --force` deletes its namespaces."
    )


@dataclass(frozen=True, kw_only=True)
class Settings(PolicySettings, SecuritySettings, StoreSecuritySettings):
    """All that a broker is configured with: Pulsar's `ServiceConfiguration`.

    It never changes, and creating one raises `BadSettings` if its values contradict each other. The bounds of single
    values are checked by the loader, and not here.
    """

    cluster_name: str = key("clusterName", "", "This cluster's name. `standalone` in standalone mode.")
    bind_address: str = key("bindAddress", "127.0.0.1", "Where both ports listen.")
    advertised_address: str = key(
        "advertisedAddress", "", "The host that clients are sent to. Default: the bind address, or the host name."
    )
    advertised_listeners: str = key(
        "advertisedListeners", "", "Addresses by network, as `name:pulsar://host:port,...`. A client asks by name."
    )
    internal_listener: str = key("internalListenerName", "", "For a client that names none. Default: the first.")
    port: int = key(
        "brokerServicePort", 6650, "The binary protocol's port; 0 for a free one, -1 for none.", CLOSED, 65535
    )
    web_port: int = key("webServicePort", 8080, "The admin API's port; 0 for a free one, -1 for none.", CLOSED, 65535)
    keep_alive_s: float = key(
        "keepAliveIntervalSeconds", 30.0, "A connection is pinged after this much silence, and closed after twice it."
    )
    liveness_check_ms: int = key(
        "connectionLivenessCheckTimeoutMillis",
        5000,
        "A client that keeps a newcomer out is pinged, and dropped after this much silence; 0 or less to keep it.",
        -1,
    )
    max_message_bytes: int = key("maxMessageSize", 5 * 2**20, "The largest message or chunk.", 1024, 2**28)
    publish_buffer_mb: int = key(
        "maxMessagePublishBufferSizeInMB", 64, "Sends that wait for disk. Above it, producers are not read.", 1
    )

    metadata_url: str = key("metadataStoreUrl", "", "`sqlite:///abs/path.db` or `zk:host:port[/chroot]`.")
    configuration_url: str = key(
        "configurationMetadataStoreUrl", "", "Where clusters, tenants and namespaces are. Default: the metadata store."
    )
    lease_ms: int = key(
        "metadataStoreSessionTimeoutMillis", 30_000, "A broker that stalls for this long loses its topics.", 100
    )
    metadata_request_bytes: int = key(
        "metadataStoreMaxRequestBytes",
        2**20 - 1,
        "The ZooKeeper servers' `jute.maxbuffer`. Pulsar's scripts set that to 10485760.",
        2**20 - 1,
        2**30,
    )
    storage_uri: str = key(
        "bookkeeperMetadataServiceUri",
        "",
        "The first storage cluster: `file:///abs/dir` or `zk+hierarchical://host:port/ledgers`. A switch outranks it.",
    )
    ensemble_size: int = key("managedLedgerDefaultEnsembleSize", 2, "The bookies that a ledger spreads over.", 1)
    write_quorum: int = key("managedLedgerDefaultWriteQuorum", 2, "The bookies that get each entry.", 1)
    ack_quorum: int = key("managedLedgerDefaultAckQuorum", 2, "The bookies that a receipt waits for.", 1)

    max_entries_per_ledger: int = key("managedLedgerMaxEntriesPerLedger", 50_000, "A ledger is full at this many.", 1)
    max_ledger_mb: int = key("managedLedgerMaxSizePerLedgerMbytes", 2048, "A ledger is full at this size.", 1)
    min_rollover_minutes: float = key(
        "managedLedgerMinLedgerRolloverTimeMinutes", 10.0, "A full ledger stays open until it is this old."
    )
    max_rollover_minutes: float = key(
        "managedLedgerMaxLedgerRolloverTimeMinutes", 240.0, "A ledger with entries is sealed at this age.", 0.001
    )
    cache_mb: int = key("managedLedgerCacheSizeMB", 64, "Entries kept in memory, over all topics.")
    retention_minutes: int = key("defaultRetentionTimeInMinutes", 0, "How long acked data stays; -1 for ever.", -1)
    retention_mb: int = key("defaultRetentionSizeInMB", 0, "How much acked data stays; -1 for all.", -1)
    retention_check_s: float = key("retentionCheckIntervalInSeconds", 120.0, "How often ages are checked.", 0.01)
    ttl_s: int = key("ttlDurationDefaultInSeconds", 0, "Unacked messages expire at this age; 0 for never.")
    expiry_check_minutes: float = key("messageExpiryCheckIntervalInMinutes", 5.0, "How often TTL is applied.", 0.001)

    auto_create_topics: bool = key("allowAutoTopicCreation", True, "Whether a client's first use creates a topic.")
    auto_create_type: TopicType = key("allowAutoTopicCreationType", "non-partitioned", "Or `partitioned`.")
    default_partitions: int = key("defaultNumPartitions", 1, "For topics created as partitioned.", 1, MAX_PARTITIONS)
    default_bundles: int = key("defaultNumberOfNamespaceBundles", 4, "Bundles in a new namespace.", 1, MAX_BUNDLES)
    max_unacked_per_consumer: int = key(
        "maxUnackedMessagesPerConsumer", 50_000, "A Shared or Key_Shared consumer waits at this many; 0 for no limit."
    )
    deduplication: bool = key("brokerDeduplicationEnabled", False, "Whether a resent message is stored only once.")
    deduplication_producers: int = key(
        "brokerDeduplicationMaxNumberOfProducers", 10_000, "Absent producers remembered for each topic.", 1
    )
    schema_strategy: Strategy = key("schemaCompatibilityStrategy", "FULL", "The rule for a new Avro or JSON schema.")
    auto_update_schema: bool = key("isAllowAutoUpdateSchemaEnabled", True, "Whether clients may add schema versions.")
    schema_required: bool = key(
        "isSchemaValidationEnforced", False, "Whether a topic with a schema refuses producers that have none."
    )

    hold_ms: int = key(
        "loadBalancerInFlightServiceUnitStateWaitingTimeInMillis", 30_000, "How long a request waits for a move.", 1
    )
    seal_ms: int = key(
        "namespaceBundleUnloadingTimeoutMs", 60_000, "A topic that takes longer to seal is moved as after a crash.", 1
    )
    shutdown_ms: int = key("brokerShutdownTimeoutMs", 60_000, "How long a stopping broker may hand over bundles.")
    balancer: bool = key("loadBalancerEnabled", True, "Whether the leader moves and splits bundles by itself.")
    shedding: bool = key("loadBalancerSheddingEnabled", True, "Whether the balancer moves bundles.")
    shedding_interval_minutes: float = key("loadBalancerSheddingIntervalMinutes", 1.0, "The balancer's cycle.", 0.001)
    shedding_hits: int = key(
        "loadBalancerSheddingConditionHitCountThreshold", 3, "Uneven cycles that pass before the balancer acts."
    )
    shedding_delay_s: float = key("loadBalanceSheddingDelayInSeconds", 180.0, "The balancer's rest after a transfer.")
    shedding_grace_minutes: float = key(
        "loadBalancerSheddingGracePeriodMinutes", 30.0, "How long the balancer leaves a moved bundle alone."
    )
    max_shedding_brokers: int = key(
        "loadBalancerMaxNumberOfBrokerSheddingPerCycle", 3, "Brokers that may give up bundles in one cycle."
    )
    bundles_considered: int = key(
        "loadBalancerMaxNumberOfBundlesInBundleLoadReport", 10, "How many of a broker's busiest bundles may move.", 1
    )
    target_std: float = key("loadBalancerBrokerLoadTargetStd", 0.25, "The standard deviation of load that is even.")
    overload_percent: float = key("loadBalancerBrokerOverloadedThresholdPercentage", 85.0, "The load that is too much.")
    load_report_ms: int = key("loadBalancerReportUpdateMinIntervalMillis", 5000, "How often load is measured.", 10)
    load_history: float = key("loadBalancerHistoryResourcePercentage", 0.9, "The past's weight in load.", high=0.999)
    cpu_weight: float = key("loadBalancerCPUResourceWeight", 1.0, "The load of a broker that uses a whole core.")
    nic_gbps: float = key(
        "loadBalancerOverrideBrokerNicSpeedGbps", 0.0, "The traffic, in and out, that is a full load; 0 to go by CPU."
    )
    auto_split: bool = key("loadBalancerAutoBundleSplitEnabled", True, "Whether the balancer splits large bundles.")
    split_hits: int = key(
        "loadBalancerNamespaceBundleSplitConditionHitCountThreshold", 3, "Cycles that pass before a bundle is split."
    )
    split_topics: int = key("loadBalancerNamespaceBundleMaxTopics", 1000, "A bundle with more loaded topics is large.")
    split_clients: int = key("loadBalancerNamespaceBundleMaxSessions", 1000, "Or with more producers and consumers.")
    split_messages_per_s: int = key("loadBalancerNamespaceBundleMaxMsgRate", 30_000, "Or more messages a second.")
    split_mb_per_s: int = key("loadBalancerNamespaceBundleMaxBandwidthMbytes", 100, "Or more MB a second.")
    split_max_bundles: int = key(
        "loadBalancerNamespaceMaximumBundles", 128, "The balancer splits no namespace past this.", 1, MAX_BUNDLES
    )

    create_remote_topics: bool = key(
        "createTopicToRemoteClusterForReplication",
        True,
        "Whether replicators create and grow topics on other clusters.",
    )
    replication_start: Literal["latest", "earliest"] = key(
        "replicationStartAt", "latest", "Or `earliest`: where in a topic a new replicator starts."
    )
    replicated_subscriptions_ms: int = key(
        "replicatedSubscriptionsSnapshotFrequencyMillis",
        500,
        "How often a replicated subscription's position is sent.",
        10,
    )

    first_storage_name: str = key("bookieClusterSwitch.currentClusterName", "default", "The first storage's name.")
    rollback_window_hours: float = key(
        "bookieClusterSwitch.rollbackWindowHours", 24.0, "How long old copies stay after a switch.", high=10**6
    )
    copy_concurrency: int = key("bookieClusterSwitch.migrationConcurrency", 16, "The most copy tasks at once.", 1)
    copy_niceness: int = key(
        "bookieClusterSwitch.copyNiceness", 10, "How far the copy yields the CPU to clients, as for `nice`.", high=19
    )
    abandoned_storage_timeout_ms: int = key(
        "bookieClusterSwitch.oldLedgerReadTimeoutMs", 5000, "The limit on a call to storage that was left by force.", 1
    )
    skip_id_precheck: bool = key(
        "bookieClusterSwitch.skipIdgenPrecheck", False, "Whether every switch acts as with `--remap-ids`."
    )
    join: bool = key("takeover.join", False, "Whether to start beside the live Apache Pulsar brokers on these stores.")
    join_untested: bool = key(
        "takeover.allowUntested", False, "Whether to join a Pulsar of a version or load manager that was not tested."
    )
    spark_master: str = key("pipeline.master", "local[*]", "A Spark master, or `sc://host:port` for Spark Connect.")
    spark_conf: tuple[tuple[str, str], ...] = dataclasses.field(default=(), repr=False)
    """From the keys that start with `pipeline.conf.`. They may hold credentials."""
    bookie_clusters: tuple[BookieClusterSettings, ...] = ()
    """The storage clusters that are not reached as the others are."""

    def __post_init__(self) -> None:
        self.check_security()
        self.check_store_security()
        for setting, kind, name in (
            ("clusterName", "cluster", self.cluster_name),
            ("bookieClusterSwitch.currentClusterName", "storage cluster", self.first_storage_name),
        ):
            try:
                check_name(kind, name or "unset")
            except InvalidName as error:
                raise BadSettings(f"{setting}: {error}") from None
        if "/" in self.advertised_address or not self.advertised_address.isprintable():
            raise BadSettings(f"advertisedAddress must be a host's name or address, not {self.advertised_address!r}")
        if self.join and self.metadata_url and not self.metadata_url.startswith("zk:"):
            raise BadSettings(
                "takeover.join needs Apache Pulsar's ZooKeeper as metadataStoreUrl. Use Pulsar's broker.conf"
            )
        parse_listeners(self.advertised_listeners, self.internal_listener)
        if CLOSED in (max(self.port, self.tls_port), max(self.web_port, self.web_tls_port)):
            raise BadSettings("brokerServicePort and webServicePort can each be -1 only beside their TLS twins")
        if not self.ensemble_size >= self.write_quorum >= self.ack_quorum:
            raise BadSettings(
                "managedLedgerDefaultEnsembleSize, managedLedgerDefaultWriteQuorum and managedLedgerDefaultAckQuorum "
                f"must not rise in that order, but are {self.ensemble_size}, {self.write_quorum} and {self.ack_quorum}"
            )


FIELDS_BY_KEY: Final[dict[str, dataclasses.Field[Any]]] = {
    field.metadata["key"]: field
    for field in sorted(dataclasses.fields(Settings), key=lambda field: field.name not in Settings.__annotations__)
    if field.metadata
}

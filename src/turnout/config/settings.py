"""The broker's settings: for each, its key in `broker.conf`, its type, its default and its bounds.

`Settings` has them all. It inherits the defaults of policies from `policy_settings.PolicySettings`, and the settings
for TLS and authentication from `security.SecuritySettings` and `store_security.StoreSecuritySettings`.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any, Final, Literal

from turnout.config.listeners import parse_listeners
from turnout.config.policy_settings import PolicySettings
from turnout.config.security import SecuritySettings
from turnout.config.setting_field import CLOSED, DYNAMIC, RELOAD, key
from turnout.config.store_security import BookieClusterSettings, StoreSecuritySettings
from turnout.errors import BadSettings
from turnout.protocol.names import InvalidName, check_name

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
LogLevel = Literal["debug", "info", "warning", "error"]

MAX_PARTITIONS: Final = 10_000
MAX_BUNDLES: Final = 4096
SPARK_CONF_PREFIX: Final = "pipeline.conf."
SAME_AS_PULSARS: Final = (
    *("clusterName", "authenticationEnabled", "authorizationEnabled", "brokerDeduplicationEnabled"),
    *("superUserRoles", "proxyRoles", "authenticateOriginalAuthData"),
    *("defaultRetentionTimeInMinutes", "defaultRetentionSizeInMB", "ttlDurationDefaultInSeconds"),
)
"""If these differed from a joined Pulsar's, a topic would be more open, or keep other messages, depending on which
product served it."""


@dataclass(frozen=True, kw_only=True)
class Settings(PolicySettings, SecuritySettings, StoreSecuritySettings):
    """All that a broker is configured with: Pulsar's `ServiceConfiguration`.

    It is immutable: a broker whose settings change gets a new one. Creating one raises `BadSettings` if its values
    contradict each other. The bounds of single values are checked by the loader, and not here.
    """

    cluster_name: str = key(
        "clusterName", "", "The name of this cluster. For `turnout standalone` the default is `standalone`."
    )
    bind_address: str = key("bindAddress", "127.0.0.1", "The local address on which all of the broker's ports listen.")
    advertised_address: str = key(
        "advertisedAddress",
        "",
        "The host name by which clients and other brokers reach this broker. The default is `bindAddress`, or the "
        "machine's name if the broker listens on every address.",
    )
    advertised_listeners: str = key(
        "advertisedListeners",
        "",
        "The broker's addresses for clients on different networks, written as `name:pulsar://host:port,...`. A client "
        "chooses one by its name.",
    )
    internal_listener: str = key(
        "internalListenerName", "", "The advertised listener for clients that name none. The default is the first one."
    )
    port: int = key(
        "brokerServicePort",
        6650,
        "The port of the binary protocol, which producers and consumers use. 0 picks a free port, and -1 opens none.",
        CLOSED,
        65535,
    )
    web_port: int = key(
        "webServicePort",
        8080,
        "The HTTP port of the admin API, the metrics and the console. 0 picks a free port, and -1 opens none.",
        CLOSED,
        65535,
    )
    keep_alive_s: float = key(
        "keepAliveIntervalSeconds",
        30.0,
        "The broker pings a connection that has been silent for this long, and closes it after twice this time.",
    )
    liveness_check_ms: int = key(
        "connectionLivenessCheckTimeoutMillis",
        5000,
        "When a new producer or consumer is refused because of an existing one, the broker pings the existing one, "
        "and drops it if it does not answer within this time. 0 or less turns the check off.",
        -1,
    )
    max_message_bytes: int = key(
        "maxMessageSize",
        5 * 2**20,
        "The size in bytes of the largest message, batch or chunk that the broker accepts.",
        1024,
        2**28,
    )
    publish_buffer_mb: int = key(
        "maxMessagePublishBufferSizeInMB",
        64,
        "The memory for messages that are waiting to be stored. While it is full, the broker stops reading from "
        "producers.",
        1,
        change=DYNAMIC,
    )
    log_level: LogLevel = key(
        "logLevel",
        "info",
        "The least severe messages that the broker logs: `debug`, `info`, `warning` or `error`.",
        change=DYNAMIC,
    )

    metadata_url: str = key(
        "metadataStoreUrl", "", "The metadata store, written as `sqlite:///abs/path.db` or `zk:host:port[/chroot]`."
    )
    configuration_url: str = key(
        "configurationMetadataStoreUrl",
        "",
        "The store that holds clusters, tenants and namespaces. The default is the metadata store.",
    )
    lease_ms: int = key(
        "metadataStoreSessionTimeoutMillis",
        30_000,
        "A broker that has not reached the metadata store for this long loses its topics to other brokers.",
        100,
    )
    metadata_request_bytes: int = key(
        "metadataStoreMaxRequestBytes",
        2**20 - 1,
        "The largest request that ZooKeeper accepts. Set it to the servers' `jute.maxbuffer`, which Pulsar's scripts "
        "set to 10485760.",
        2**20 - 1,
        2**30,
    )
    storage_uri: str = key(
        "bookkeeperMetadataServiceUri",
        "",
        "The first storage cluster, written as `file:///abs/dir` or `zk+hierarchical://host:port/ledgers`. After a "
        "storage switch, new ledgers go to the switch's target instead.",
    )
    ensemble_size: int = key(
        "managedLedgerDefaultEnsembleSize", 2, "The number of bookies over which a ledger is spread.", 1
    )
    write_quorum: int = key(
        "managedLedgerDefaultWriteQuorum", 2, "The number of bookies to which each entry is written.", 1
    )
    ack_quorum: int = key(
        "managedLedgerDefaultAckQuorum",
        2,
        "The number of bookies that must have stored an entry before its producer gets a receipt.",
        1,
    )

    max_entries_per_ledger: int = key(
        "managedLedgerMaxEntriesPerLedger", 50_000, "A ledger is full when it has this many entries.", 1
    )
    max_ledger_mb: int = key(
        "managedLedgerMaxSizePerLedgerMbytes", 2048, "A ledger is full when it has reached this size.", 1
    )
    min_rollover_minutes: float = key(
        "managedLedgerMinLedgerRolloverTimeMinutes",
        10.0,
        "A topic keeps writing to a full ledger until the ledger is this old.",
    )
    max_rollover_minutes: float = key(
        "managedLedgerMaxLedgerRolloverTimeMinutes",
        240.0,
        "A ledger that has entries is closed at this age, even if it is not full.",
        0.001,
    )
    cache_mb: int = key(
        "managedLedgerCacheSizeMB",
        64,
        "The memory that holds recent entries for consumers. All topics share it.",
        change=DYNAMIC,
    )
    retention_minutes: int = key(
        "defaultRetentionTimeInMinutes",
        0,
        "How long a topic keeps messages that every subscription has acknowledged. -1 means no limit.",
        -1,
        change=RELOAD,
    )
    retention_mb: int = key(
        "defaultRetentionSizeInMB",
        0,
        "How much a topic keeps of the messages that every subscription has acknowledged. -1 means no limit.",
        -1,
        change=RELOAD,
    )
    retention_check_s: float = key(
        "retentionCheckIntervalInSeconds",
        120.0,
        "How often the broker looks for ledgers that are old enough to close or delete. It looks at least every 10 "
        "seconds.",
        0.01,
    )
    ttl_s: int = key(
        "ttlDurationDefaultInSeconds", 0, "An unacknowledged message expires at this age. 0 means never.", change=RELOAD
    )
    expiry_check_minutes: float = key(
        "messageExpiryCheckIntervalInMinutes", 5.0, "How often the broker looks for messages that have expired.", 0.001
    )

    auto_create_topics: bool = key(
        "allowAutoTopicCreation", True, "Whether a topic is created when a client first uses it.", change=DYNAMIC
    )
    auto_create_type: TopicType = key(
        "allowAutoTopicCreationType",
        "non-partitioned",
        "Whether a topic that is created on first use is `non-partitioned` or `partitioned`.",
        change=DYNAMIC,
    )
    default_partitions: int = key(
        "defaultNumPartitions",
        1,
        "The number of partitions of a partitioned topic that is created on first use.",
        1,
        MAX_PARTITIONS,
        change=DYNAMIC,
    )
    default_bundles: int = key(
        "defaultNumberOfNamespaceBundles",
        4,
        "The number of bundles that a new namespace starts with.",
        1,
        MAX_BUNDLES,
        change=DYNAMIC,
    )
    max_unacked_per_consumer: int = key(
        "maxUnackedMessagesPerConsumer",
        50_000,
        "A Shared or Key_Shared consumer gets no more messages while it has this many unacknowledged. 0 means no "
        "limit.",
        change=RELOAD,
    )
    deduplication: bool = key(
        "brokerDeduplicationEnabled",
        False,
        "Whether a message that its producer sends again is stored only once.",
        change=RELOAD,
    )
    deduplication_producers: int = key(
        "brokerDeduplicationMaxNumberOfProducers",
        10_000,
        "For how many disconnected producers a topic remembers the last sequence id.",
        1,
    )
    schema_strategy: Strategy = key(
        "schemaCompatibilityStrategy",
        "FULL",
        "The rule by which a new Avro or JSON schema must be compatible with a topic's earlier ones.",
        change=RELOAD,
    )
    auto_update_schema: bool = key(
        "isAllowAutoUpdateSchemaEnabled",
        True,
        "Whether a client may add a new version of a topic's schema by connecting with it.",
        change=DYNAMIC,
    )
    schema_required: bool = key(
        "isSchemaValidationEnforced",
        False,
        "Whether a topic that has a schema refuses producers that have none.",
        change=RELOAD,
    )

    hold_ms: int = key(
        "loadBalancerInFlightServiceUnitStateWaitingTimeInMillis",
        30_000,
        "How long a client's request waits for a topic that is being moved, before it fails.",
        1,
    )
    seal_ms: int = key(
        "namespaceBundleUnloadingTimeoutMs",
        60_000,
        "How long a topic may take to close when it is moved or unloaded. After that, its next owner recovers it as "
        "after a crash.",
        1,
        change=DYNAMIC,
    )
    shutdown_ms: int = key(
        "brokerShutdownTimeoutMs",
        60_000,
        "How long a stopping broker may take to hand its bundles to other brokers.",
        change=DYNAMIC,
    )
    balancer: bool = key(
        "loadBalancerEnabled", True, "Whether the leader broker runs the load balancer, which moves and splits bundles."
    )
    shedding: bool = key(
        "loadBalancerSheddingEnabled",
        True,
        "Whether the load balancer moves bundles from busy brokers to idle ones.",
        change=DYNAMIC,
    )
    shedding_interval_minutes: float = key(
        "loadBalancerSheddingIntervalMinutes",
        1.0,
        "How often the load balancer compares the brokers' loads. Each comparison is one cycle.",
        0.001,
        change=DYNAMIC,
    )
    shedding_hits: int = key(
        "loadBalancerSheddingConditionHitCountThreshold",
        3,
        "The load balancer moves bundles only after the load has been uneven for more than this many cycles in a row.",
        change=DYNAMIC,
    )
    shedding_delay_s: float = key(
        "loadBalanceSheddingDelayInSeconds",
        180.0,
        "How long the load balancer waits after a transfer before it moves more bundles.",
        change=DYNAMIC,
    )
    shedding_grace_minutes: float = key(
        "loadBalancerSheddingGracePeriodMinutes",
        30.0,
        "How long the load balancer waits before it moves the same bundle again.",
        change=DYNAMIC,
    )
    max_shedding_brokers: int = key(
        "loadBalancerMaxNumberOfBrokerSheddingPerCycle",
        3,
        "The most brokers that may give up bundles in one cycle.",
        change=DYNAMIC,
    )
    bundles_considered: int = key(
        "loadBalancerMaxNumberOfBundlesInBundleLoadReport",
        10,
        "How many of a broker's busiest bundles the load balancer considers moving.",
        1,
        change=DYNAMIC,
    )
    target_std: float = key(
        "loadBalancerBrokerLoadTargetStd",
        0.25,
        "The load counts as uneven when the standard deviation of the brokers' loads is above this. A fully loaded "
        "broker has a load of 1.",
        change=DYNAMIC,
    )
    overload_percent: float = key(
        "loadBalancerBrokerOverloadedThresholdPercentage",
        85.0,
        "A broker counts as overloaded when its load is above this percentage.",
        change=DYNAMIC,
    )
    load_report_ms: int = key(
        "loadBalancerReportUpdateMinIntervalMillis", 5000, "How often a broker measures its load.", 10, change=DYNAMIC
    )
    load_history: float = key(
        "loadBalancerHistoryResourcePercentage",
        0.9,
        "A broker's load is a moving average. This fraction of it comes from the earlier average, and the rest from "
        "the newest measurement.",
        high=0.999,
        change=DYNAMIC,
    )
    cpu_weight: float = key(
        "loadBalancerCPUResourceWeight",
        1.0,
        "The load that a broker reports when it uses one whole CPU core.",
        change=DYNAMIC,
    )
    nic_gbps: float = key(
        "loadBalancerOverrideBrokerNicSpeedGbps",
        0.0,
        "The traffic, in and out together, at which a broker counts as fully loaded. With 0, only CPU time counts.",
    )
    auto_split: bool = key(
        "loadBalancerAutoBundleSplitEnabled",
        True,
        "Whether the load balancer splits bundles that are too large.",
        change=DYNAMIC,
    )
    split_hits: int = key(
        "loadBalancerNamespaceBundleSplitConditionHitCountThreshold",
        3,
        "A bundle is split only after it has been too large for more than this many cycles in a row.",
        change=DYNAMIC,
    )
    split_topics: int = key(
        "loadBalancerNamespaceBundleMaxTopics",
        1000,
        "A bundle is too large when it has more loaded topics than this.",
        change=DYNAMIC,
    )
    split_clients: int = key(
        "loadBalancerNamespaceBundleMaxSessions",
        1000,
        "A bundle is too large when it has more producers and consumers than this.",
        change=DYNAMIC,
    )
    split_messages_per_s: int = key(
        "loadBalancerNamespaceBundleMaxMsgRate",
        30_000,
        "A bundle is too large when more messages a second than this go in and out of it.",
        change=DYNAMIC,
    )
    split_mb_per_s: int = key(
        "loadBalancerNamespaceBundleMaxBandwidthMbytes",
        100,
        "A bundle is too large when more megabytes a second than this go in and out of it.",
        change=DYNAMIC,
    )
    split_max_bundles: int = key(
        "loadBalancerNamespaceMaximumBundles",
        128,
        "The load balancer splits no more bundles of a namespace that has this many.",
        1,
        MAX_BUNDLES,
        change=DYNAMIC,
    )

    create_remote_topics: bool = key(
        "createTopicToRemoteClusterForReplication",
        True,
        "Whether replication creates topics on the other clusters, and adds partitions to them.",
    )
    replication_start: Literal["latest", "earliest"] = key(
        "replicationStartAt",
        "latest",
        "Whether replication to a newly added cluster starts with a topic's next message (`latest`) or its oldest "
        "stored one (`earliest`).",
        change=DYNAMIC,
    )
    replicated_subscriptions_ms: int = key(
        "replicatedSubscriptionsSnapshotFrequencyMillis",
        500,
        "How often the position of a replicated subscription is sent to the other clusters.",
        10,
    )

    first_storage_name: str = key(
        "bookieClusterSwitch.currentClusterName",
        "default",
        "The name under which the first storage cluster is registered.",
    )
    rollback_window_hours: float = key(
        "bookieClusterSwitch.rollbackWindowHours",
        24.0,
        "How long the old storage cluster keeps its copies of ledgers after a switch, so that you can roll back.",
        high=10**6,
    )
    copy_concurrency: int = key(
        "bookieClusterSwitch.migrationConcurrency", 16, "The most Spark tasks that copy ledgers at the same time.", 1
    )
    copy_niceness: int = key(
        "bookieClusterSwitch.copyNiceness",
        10,
        "The `nice` value of the job that copies ledgers. A higher value leaves more CPU time to the broker.",
        high=19,
    )
    abandoned_storage_timeout_ms: int = key(
        "bookieClusterSwitch.oldLedgerReadTimeoutMs",
        5000,
        "How long the broker waits for an answer from a storage cluster that was left with a forced switch.",
        1,
    )
    skip_id_precheck: bool = key(
        "bookieClusterSwitch.skipIdgenPrecheck",
        False,
        "Whether every storage switch behaves as if `--remap-ids` had been given.",
    )
    join: bool = key(
        "takeover.join",
        False,
        "Whether the broker may start beside running Apache Pulsar brokers that use the same ZooKeeper and bookies.",
    )
    join_untested: bool = key(
        "takeover.allowUntested",
        False,
        "Whether the broker may join a Pulsar whose version or load manager Turnout has not been tested with.",
    )
    spark_master: str = key(
        "pipeline.master",
        "local[*]",
        "Where the broker runs its Spark jobs: a Spark master URL, or `sc://host:port` for Spark Connect.",
    )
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

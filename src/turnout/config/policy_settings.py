"""The settings that give the defaults of policies."""

from dataclasses import dataclass
from typing import Literal

from turnout.config.setting_field import DYNAMIC, RELOAD, key

QuotaAction = Literal["producer_request_hold", "producer_exception", "consumer_backlog_eviction"]
DeleteMode = Literal["delete_when_no_subscriptions", "delete_when_subscriptions_caught_up"]


@dataclass(frozen=True, kw_only=True)
class PolicySettings:
    """The defaults of the limits and policies that a namespace or a topic can override, and the intervals of checks.

    A few switches of the admin API are here too. It is used only as a part of `Settings`.
    """

    max_topics: int = key(
        "maxTopicsPerNamespace",
        0,
        "The most topics that a namespace may have. Each partition counts as one. 0 means no limit.",
        change=DYNAMIC,
    )
    max_producers: int = key(
        "maxProducersPerTopic", 0, "The most producers that a topic may have. 0 means no limit.", change=RELOAD
    )
    max_consumers: int = key(
        "maxConsumersPerTopic",
        0,
        "The most consumers and readers that a topic may have. 0 means no limit.",
        change=RELOAD,
    )
    max_subscriptions: int = key(
        "maxSubscriptionsPerTopic",
        0,
        "The most subscriptions that a topic may have. Each reader counts as one. 0 means no limit.",
        change=RELOAD,
    )
    max_consumers_per_subscription: int = key(
        "maxConsumersPerSubscription",
        0,
        "The most consumers that a subscription may have. 0 means no limit.",
        change=RELOAD,
    )
    max_unacked_per_subscription: int = key(
        "maxUnackedMessagesPerSubscription",
        200_000,
        "A Shared or Key_Shared subscription gets no more messages while this many are unacknowledged. 0 means no "
        "limit.",
        change=RELOAD,
    )
    auto_create_subscriptions: bool = key(
        "allowAutoSubscriptionCreation",
        True,
        "Whether a consumer may create a subscription by subscribing to it.",
        change=DYNAMIC,
    )

    publish_messages: int = key(
        "maxPublishRatePerTopicInMessages",
        0,
        "The most messages a second that a topic takes from its producers. 0 means no limit.",
        -1,
        change=DYNAMIC,
    )
    publish_bytes: int = key(
        "maxPublishRatePerTopicInBytes",
        0,
        "The most bytes a second that a topic takes from its producers. 0 means no limit.",
        -1,
        change=DYNAMIC,
    )
    dispatch_messages: int = key(
        "dispatchThrottlingRatePerTopicInMsg",
        0,
        "The most messages a second that a topic sends to all of its consumers. 0 means no limit.",
        -1,
        change=DYNAMIC,
    )
    dispatch_bytes: int = key(
        "dispatchThrottlingRatePerTopicInByte",
        0,
        "The most bytes a second that a topic sends to all of its consumers. 0 means no limit.",
        -1,
        change=DYNAMIC,
    )
    subscription_messages: int = key(
        "dispatchThrottlingRatePerSubscriptionInMsg",
        0,
        "The most messages a second that a subscription sends to its consumers. 0 means no limit.",
        -1,
        change=DYNAMIC,
    )
    subscription_bytes: int = key(
        "dispatchThrottlingRatePerSubscriptionInByte",
        0,
        "The most bytes a second that a subscription sends to its consumers. 0 means no limit.",
        -1,
        change=DYNAMIC,
    )
    replicator_messages: int = key(
        "dispatchThrottlingRatePerReplicatorInMsg",
        0,
        "The most messages a second that a topic replicates to each other cluster. 0 means no limit.",
        -1,
        change=DYNAMIC,
    )
    replicator_bytes: int = key(
        "dispatchThrottlingRatePerReplicatorInByte",
        0,
        "The most bytes a second that a topic replicates to each other cluster. 0 means no limit.",
        -1,
        change=DYNAMIC,
    )
    subscribe_count: int = key(
        "subscribeThrottlingRatePerConsumer",
        0,
        "How many times one consumer may subscribe to a topic within `subscribeRatePeriodPerConsumerInSecond`. 0 "
        "means no limit.",
        -1,
        change=DYNAMIC,
    )
    subscribe_period_s: int = key(
        "subscribeRatePeriodPerConsumerInSecond",
        30,
        "The period over which `subscribeThrottlingRatePerConsumer` counts.",
        -1,
        change=DYNAMIC,
    )

    subscription_expiry_minutes: int = key(
        "subscriptionExpirationTimeMinutes",
        0,
        "A subscription that has not been used for this long is deleted. 0 means never.",
        -1,
        change=RELOAD,
    )
    subscription_expiry_check_minutes: float = key(
        "subscriptionExpiryCheckIntervalInMinutes",
        5.0,
        "How often the broker looks for subscriptions that have expired. 0 means never.",
        -1,
    )
    encryption_required: bool = key(
        "encryptionRequireOnProducer",
        False,
        "Whether every namespace refuses messages that their producer has not encrypted.",
        change=RELOAD,
    )
    deduplication_snapshot_s: int = key(
        "brokerDeduplicationSnapshotIntervalSeconds",
        120,
        "With deduplication on, producers' sequence ids are saved at least this often. With 0, they are saved only "
        "after a fixed number of entries.",
        -1,
        change=RELOAD,
    )

    quota_bytes: int = key(
        "backlogQuotaDefaultLimitBytes",
        -1,
        "The largest backlog that a topic may have. -1 means no limit.",
        -1,
        change=RELOAD,
    )
    quota_gb: float = key(
        "backlogQuotaDefaultLimitGB",
        -1.0,
        "The largest backlog in gigabytes. If it is above 0, it is used instead of `backlogQuotaDefaultLimitBytes`.",
        -1,
        2**30,
        change=RELOAD,
    )
    quota_s: int = key(
        "backlogQuotaDefaultLimitSecond",
        -1,
        "The greatest age that the oldest message in a backlog may have. -1 means no limit.",
        -1,
        change=RELOAD,
    )
    quota_action: QuotaAction = key(
        "backlogQuotaDefaultRetentionPolicy",
        "producer_request_hold",
        "What happens when a backlog exceeds its quota. `producer_request_hold` makes producers wait, "
        "`producer_exception` gives them an error, and `consumer_backlog_eviction` discards the oldest messages.",
        change=RELOAD,
    )
    quota_check_s: float = key(
        "backlogQuotaCheckIntervalInSeconds", 5.0, "How often the broker compares backlogs with their quotas.", 0.01
    )

    delete_inactive: bool = key(
        "brokerDeleteInactiveTopicsEnabled",
        False,
        "Whether the broker deletes topics that are no longer used.",
        change=DYNAMIC,
    )
    inactive_mode: DeleteMode = key(
        "brokerDeleteInactiveTopicsMode",
        "delete_when_no_subscriptions",
        "Which unused topics are deleted: those without subscriptions (`delete_when_no_subscriptions`), or also those "
        "whose subscriptions have no backlog (`delete_when_subscriptions_caught_up`).",
        change=DYNAMIC,
    )
    inactive_check_s: float = key(
        "brokerDeleteInactiveTopicsFrequencySeconds",
        60.0,
        "How often the broker looks for unused topics to delete.",
        0.01,
        change=DYNAMIC,
    )
    inactive_s: int = key(
        "brokerDeleteInactiveTopicsMaxInactiveDurationSeconds",
        60,
        "How long a topic must have been unused before it is deleted.",
        change=DYNAMIC,
    )

    delayed_delivery: bool = key(
        "delayedDeliveryEnabled",
        True,
        "Whether a message with a delivery time waits for that time. If false, it is delivered at once.",
        change=RELOAD,
    )
    max_delay_ms: int = key(
        "delayedDeliveryMaxDelayInMillis",
        0,
        "A message with a longer delay than this is refused. 0 means no limit.",
        change=RELOAD,
    )

    compaction_bytes: int = key(
        "brokerServiceCompactionThresholdInBytes",
        0,
        "A topic is compacted once this many bytes have been added since its last compaction. 0 means never.",
        change=RELOAD,
    )
    compaction_check_s: float = key(
        "brokerServiceCompactionMonitorIntervalInSeconds",
        60.0,
        "How often the broker looks for topics that have reached their compaction threshold.",
        0.01,
    )
    compaction_keeps_keyless: bool = key(
        "topicCompactionRetainNullKey", False, "Whether compaction keeps messages that have no key."
    )

    offload_threshold_bytes: int = key(
        "managedLedgerOffloadAutoTriggerSizeThresholdBytes",
        -1,
        "Once a topic holds more than this, its older ledgers are offloaded to an archive. -1 means no limit.",
        -1,
    )
    offload_threshold_s: int = key(
        "managedLedgerOffloadThresholdInSeconds",
        -1,
        "A ledger is offloaded to an archive this long after it was closed. -1 means never.",
        -1,
    )
    offload_deletion_lag_ms: int = key(
        "managedLedgerOffloadDeletionLagMs",
        14_400_000,
        "How long the original of an offloaded ledger is kept. -1 keeps it for ever.",
        -1,
    )
    backup_max_age_hours: float = key(
        "backupMaxAgeHours",
        26.0,
        "`turnout admin health` reports a last complete backup that is older. 0 turns that off.",
    )
    offload_check_s: float = key(
        "offloadCheckIntervalSeconds", 10.0, "How often the leader broker looks for ledgers to offload.", 0.01
    )

    topic_metrics: bool = key(
        "exposeTopicLevelMetricsInPrometheus",
        True,
        "Whether `/metrics` shows each topic. If false, it shows the totals of each namespace.",
        change=RELOAD,
    )
    stats_period_s: int = key(
        "managedLedgerStatsPeriodSeconds", 60, "The period over which `/metrics` counts write latencies.", 1
    )
    force_namespace_deletion: bool = key(
        "forceDeleteNamespaceAllowed",
        False,
        "Whether `namespaces delete --force` may delete a namespace with its topics.",
        change=DYNAMIC,
    )
    force_tenant_deletion: bool = key(
        "forceDeleteTenantAllowed",
        False,
        "Whether `tenants delete --force` may delete a tenant with its namespaces.",
        change=DYNAMIC,
    )

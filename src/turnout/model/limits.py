"""The rows of the policy table that limit, slow down, compact and delete topics."""

from dataclasses import replace
from operator import attrgetter
from typing import Final, Literal

import msgspec

from turnout.model.policy import Policy, count_fault
from turnout.model.policy_settings import DeleteMode, QuotaAction
from turnout.model.settings import Settings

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


class PublishRate(msgspec.Struct, frozen=True):
    """A second. Here and below, a limit of 0 or less is none."""

    messages: int = msgspec.field(default=-1, name="publishThrottlingRateInMsg")
    size_bytes: int = msgspec.field(default=-1, name="publishThrottlingRateInByte")


class DispatchRate(msgspec.Struct, frozen=True):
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
    mode: DeleteMode | None = msgspec.field(default="delete_when_no_subscriptions", name="inactiveTopicDeleteMode")
    after_s: int = msgspec.field(default=0, name="maxInactiveDurationSeconds")
    deletes: bool = msgspec.field(default=False, name="deleteWhileInactive")


class DelayedDeliveryPolicy(msgspec.Struct, frozen=True):
    active: bool = False
    tick_ms: int = msgspec.field(default=1000, name="tickTime")
    """How late a delayed message may be. Turnout sends each when it is due."""
    longest_ms: int = msgspec.field(default=0, name="maxDeliveryDelayInMillis")


class AutoSubscription(msgspec.Struct, frozen=True):
    allowed: bool = msgspec.field(name="allowAutoSubscriptionCreation")


def _range_fault(value: msgspec.Struct) -> str | None:
    numbers = (each for each in msgspec.structs.astuple(value) if type(each) is int)
    return None if all(-(2**63) <= number < 2**63 for number in numbers) else "a number must fit in 64 bits"


def _count(field: str, key: str, route: str, topic_route: str | None) -> Policy:
    return Policy(
        field=field,
        kind=int,
        key=key,
        route=route,
        topic_route=topic_route,
        default=attrgetter(field),
        fault=count_fault,
    )


def _dispatch_rate(field: str, key: str, route: str, settings: tuple[str, str]) -> Policy:
    return Policy(
        field=field,
        kind=DispatchRate,
        key=key,
        route=route,
        topic_route=route,
        default=lambda s: DispatchRate(*attrgetter(*settings)(s)),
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

LIMITS: Final = (
    _count("max_topics", "max_topics_per_namespace", "maxTopicsPerNamespace", None),
    _count("max_producers", "max_producers_per_topic", "maxProducersPerTopic", "maxProducers"),
    _count("max_consumers", "max_consumers_per_topic", "maxConsumersPerTopic", "maxConsumers"),
    _count("max_subscriptions", "max_subscriptions_per_topic", "maxSubscriptionsPerTopic", "maxSubscriptionsPerTopic"),
    _count(
        "max_consumers_per_subscription",
        "max_consumers_per_subscription",
        "maxConsumersPerSubscription",
        "maxConsumersPerSubscription",
    ),
    _count(
        "max_unacked_per_subscription",
        "max_unacked_messages_per_subscription",
        "maxUnackedMessagesPerSubscription",
        "maxUnackedMessagesOnSubscription",
    ),
    replace(_count("max_message_bytes", "max_message_size", "maxMessageSize", "maxMessageSize"), default=lambda _: 0),
    Policy(
        field="publish_rate",
        kind=PublishRate,
        key="publishMaxMessageRate",
        route="publishRate",
        topic_route="publishRate",
        default=lambda s: PublishRate(s.publish_messages, s.publish_bytes),
        fault=_range_fault,
        slot=attrgetter("cluster_name"),
    ),
    _dispatch_rate("dispatch_rate", "topicDispatchRate", "dispatchRate", ("dispatch_messages", "dispatch_bytes")),
    _dispatch_rate(
        "subscription_rate",
        "subscriptionDispatchRate",
        "subscriptionDispatchRate",
        ("subscription_messages", "subscription_bytes"),
    ),
    _dispatch_rate(
        "replicator_rate",
        "replicatorDispatchRate",
        "replicatorDispatchRate",
        ("replicator_messages", "replicator_bytes"),
    ),
    Policy(
        field="subscribe_rate",
        kind=SubscribeRate,
        key="clusterSubscribeRate",
        route="subscribeRate",
        topic_route="subscribeRate",
        default=lambda s: SubscribeRate(s.subscribe_count, s.subscribe_period_s),
        fault=_range_fault,
        slot=attrgetter("cluster_name"),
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

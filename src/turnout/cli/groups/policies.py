"""The get, set and remove verbs of each policy, for namespaces and for topics, with pulsar-admin's flags."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Final, get_args

import click

from turnout.cli import flag_types
from turnout.cli.verb_flags import APPLIED, ON_OFF, option, renamed, required, switch
from turnout.cli.verbs import Args, Verb, body_flag, on_namespace, on_topic
from turnout.config.policy_settings import DeleteMode, QuotaAction
from turnout.config.settings import Strategy, TopicType
from turnout.model.policy_table import AGE_QUOTA, POLICIES, QUOTAS, SIZE_QUOTA, AutoUpdateStrategy, SubscriptionKind

_RATE: Final = click.IntRange(-1)
_NO_LIMIT: Final = "-1 for no limit."
_STRATEGY: Final = click.Choice(get_args(Strategy), case_sensitive=False)
_AUTO_UPDATE_STRATEGY: Final = click.Choice([*get_args(AutoUpdateStrategy), "None"], case_sensitive=False)


@dataclass(frozen=True)
class PolicyFlags:
    """What pulsar-admin calls a policy, and the flags that give its value."""

    noun: str
    about: str
    params: Sequence[click.Parameter]
    value: Callable[[Args], object] = body_flag
    topic_flags: str = ""
    topic_noun: str = ""
    """Both where a topic's verb spells them otherwise. Only a policy with one flag has `topic_flags`."""

    def for_topics(self) -> "PolicyFlags":
        params = [renamed(self.params[0], f"{self.topic_flags} body")] if self.topic_flags else self.params
        return replace(self, noun=self.topic_noun or self.noun, params=params)


def is_on(args: Args) -> bool:
    if args.enable == args.disable:
        raise click.UsageError("give either --enable or --disable")
    return bool(args.enable)


def _count(noun: str, about: str, flags: str, topic_flags: str = "", topic_noun: str = "") -> PolicyFlags:
    param = required(f"{flags} body", click.IntRange(0), "0 for no limit.", "100")
    return PolicyFlags(noun, about, [param], topic_flags=topic_flags, topic_noun=topic_noun)


def _dispatch_rate(noun: str, about: str) -> PolicyFlags:
    return PolicyFlags(
        noun,
        about,
        [
            option("-md --msg-dispatch-rate messages", _RATE, f"Messages a period; {_NO_LIMIT}", "1000", default=-1),
            option("-bd --byte-dispatch-rate size", _RATE, f"Bytes a period; {_NO_LIMIT}", default=-1),
            option("-dt --dispatch-rate-period period", click.IntRange(1), "In seconds.", default=1),
            switch("-rp --relative-to-publish-rate relative", "Allow this much on top of what is published."),
        ],
        lambda a: {
            "dispatchThrottlingRateInMsg": a.messages,
            "dispatchThrottlingRateInByte": a.size,
            "ratePeriodInSecond": a.period,
            "relativeToPublishRate": a.relative,
        },
    )


def _auto_update_strategy(args: Args) -> object:
    if args.disabled == bool(args.compatibility):
        raise click.UsageError("give either --compatibility or --disabled")
    return {None: "AutoUpdateDisabled", "None": "AlwaysCompatible"}.get(args.compatibility, args.compatibility)


POLICY_FLAGS: Final = {
    "max_topics": _count("max-topics-per-namespace", "how many topics there may be", "-t --max-topics-per-namespace"),
    "max_producers": _count(
        "max-producers-per-topic",
        "how many producers a topic may have",
        "-p --max-producers-per-topic",
        "-p --max-producers",
        "max-producers",
    ),
    "max_consumers": _count(
        "max-consumers-per-topic",
        "how many consumers a topic may have",
        "-c --max-consumers-per-topic",
        "-c --max-consumers",
        "max-consumers",
    ),
    "max_subscriptions": _count(
        "max-subscriptions-per-topic",
        "how many subscriptions a topic may have",
        "-m --max-subscriptions-per-topic",
        "-s --max-subscriptions-per-topic",
    ),
    "max_consumers_per_subscription": _count(
        "max-consumers-per-subscription",
        "how many consumers a subscription may have",
        "-c --max-consumers-per-subscription",
    ),
    "max_unacked_per_subscription": _count(
        "max-unacked-messages-per-subscription",
        "how many unacked messages a subscription's consumers may hold",
        "-c --max-unacked-messages-per-subscription",
        "-m --maxNum",
    ),
    "max_message_bytes": _count("max-message-size", "the largest message, in bytes", "-m --max-message-size"),
    "publish_rate": PolicyFlags(
        "publish-rate",
        "how fast a topic stores messages",
        [
            option("-m --msg-publish-rate messages", _RATE, f"Messages a second; {_NO_LIMIT}", "1000", default=-1),
            option("-b --byte-publish-rate size", _RATE, f"Bytes a second; {_NO_LIMIT}", default=-1),
        ],
        lambda a: {"publishThrottlingRateInMsg": a.messages, "publishThrottlingRateInByte": a.size},
    ),
    "dispatch_rate": _dispatch_rate("dispatch-rate", "how fast a topic's subscriptions are served, in all"),
    "subscription_rate": _dispatch_rate("subscription-dispatch-rate", "how fast each subscription is served"),
    "replicator_rate": _dispatch_rate("replicator-dispatch-rate", "how fast messages go to each other cluster"),
    "subscribe_rate": PolicyFlags(
        "subscribe-rate",
        "how often a consumer may subscribe",
        [
            option("-sr --subscribe-rate count", _RATE, f"Times a period; {_NO_LIMIT}", "10", default=-1),
            option("-st --subscribe-rate-period period", click.IntRange(1), "In seconds.", default=30),
        ],
        lambda a: {"subscribeThrottlingRatePerConsumer": a.count, "ratePeriodInSecond": a.period},
    ),
    "subscription_expiry_minutes": PolicyFlags(
        "subscription-expiration-time",
        "how long an unused subscription stays",
        [required("-t --time body", click.IntRange(0), "In minutes; 0 for ever.", "1440")],
    ),
    "inactivity": PolicyFlags(
        "inactive-topic-policies",
        "when an unused topic is deleted",
        [
            switch("-e --enable-delete-while-inactive enable", "Delete them.", in_example=True),
            switch("-d --disable-delete-while-inactive disable", "Keep them."),
            required("-t --max-inactive-duration after", flag_types.SECONDS, "Such as 10m or 3h.", "3h"),
            required(
                "-m --delete-mode mode",
                flag_types.one_of(DeleteMode),
                "What counts.",
                "delete_when_no_subscriptions",
            ),
        ],
        lambda a: {
            "deleteWhileInactive": is_on(a),
            "maxInactiveDurationSeconds": a.after,
            "inactiveTopicDeleteMode": a.mode,
        },
    ),
    "delays": PolicyFlags(
        "delayed-delivery",
        "whether a message's delay is honoured",
        [
            *ON_OFF,
            option("-t --time tick", flag_types.SECONDS, "How late a message may come.", default="1s"),
            option(
                "-md --maxDelay longest", flag_types.SECONDS, "A longer delay is refused; 0 for no limit.", default="0"
            ),
        ],
        lambda a: {"active": is_on(a), "tickTime": a.tick * 1000, "maxDeliveryDelayInMillis": a.longest * 1000},
    ),
    "compaction_bytes": PolicyFlags(
        "compaction-threshold",
        "how much new data starts a compaction",
        [required("-t --threshold body", flag_types.BYTES, "Such as 10M; 0 for never.", "100M")],
    ),
    "auto_subscription": PolicyFlags(
        "auto-subscription-creation",
        "whether subscribing creates a subscription",
        [switch("-e --enable", "Allow it. Without this flag it is forbidden.", in_example=True)],
        lambda a: {"allowAutoSubscriptionCreation": a.enable},
    ),
    "subscription_types": PolicyFlags(
        "subscription-types-enabled",
        "which types of subscription are allowed",
        [
            required(
                "-t --types body",
                flag_types.NAMES,
                f"Of {','.join(get_args(SubscriptionKind))}.",
                "Shared,Key_Shared",
            )
        ],
    ),
    "retention": PolicyFlags(
        "retention",
        "how much acked data stays",
        [
            required("-t --time", flag_types.MINUTES_LIMIT, "Such as 100m, 3h or 2d; -1 for no limit.", "7d"),
            required("-s --size", flag_types.MEGABYTES_LIMIT, "Such as 10M or 16G; -1 for no limit.", "10G"),
        ],
        lambda a: {"retentionTimeInMinutes": a.time, "retentionSizeInMB": a.size},
    ),
    "persistence": PolicyFlags(
        "persistence",
        "the quorums of new ledgers",
        [
            option(
                "-e --bookkeeper-ensemble e", click.IntRange(1), "Bookies that a ledger spreads over.", "3", default=2
            ),
            option("-w --bookkeeper-write-quorum w", click.IntRange(1), "Copies of each entry.", "3", default=2),
            option("-a --bookkeeper-ack-quorum a", click.IntRange(1), "Copies that a receipt waits for.", default=2),
            option(
                "-r --ml-mark-delete-max-rate r",
                click.FloatRange(0),
                "Kept for Pulsar. Turnout paces the saving of acks itself.",
                default=0.0,
            ),
        ],
        lambda a: {
            "bookkeeperEnsemble": a.e,
            "bookkeeperWriteQuorum": a.w,
            "bookkeeperAckQuorum": a.a,
            "managedLedgerMaxMarkDeleteRate": a.r,
        },
    ),
    "ttl_s": PolicyFlags(
        "message-ttl",
        "the age at which unacked messages expire",
        [required("-ttl --messageTTL body", flag_types.SECONDS, "Such as 300, 10m or 3h; 0 for never.", "3h")],
        topic_flags="-t --ttl",
    ),
    "deduplication": PolicyFlags("deduplication", "whether a resent message is stored only once", ON_OFF, is_on),
    "deduplication_snapshot_s": PolicyFlags(
        "deduplication-snapshot-interval",
        "how often producers' sequence ids are saved",
        [
            required(
                "-i --interval body",
                flag_types.SECONDS,
                "Such as 60 or 5m; 0 to save them only by the number of entries.",
                "60",
            )
        ],
    ),
    "encryption_required": PolicyFlags("encryption-required", "whether producers must encrypt", ON_OFF, is_on),
    "max_unacked_per_consumer": PolicyFlags(
        "max-unacked-messages-per-consumer",
        "how many unacked messages a consumer may hold",
        [required("-c --max-unacked-messages-per-topic body", click.IntRange(0), "0 for no limit.", "1000")],
        topic_flags="-m --maxNum",
    ),
    "auto_creation": PolicyFlags(
        "auto-topic-creation",
        "whether a client's first use creates a topic",
        [
            *ON_OFF,
            option(
                "-t --type",
                flag_types.one_of(TopicType),
                "The type of the topics that are created.",
                default="non-partitioned",
            ),
            option("-n --num-partitions", click.IntRange(1), "The number of partitions, if the type is partitioned."),
        ],
        lambda a: {"allowAutoTopicCreation": is_on(a), "topicType": a.type, "defaultNumPartitions": a.num_partitions},
    ),
    "schema_strategy": PolicyFlags(
        "schema-compatibility-strategy",
        "the rule for a new schema",
        [required("-c --compatibility body", _STRATEGY, "The rule.", "BACKWARD")],
        topic_flags="-s --strategy",
    ),
    "auto_update_strategy": PolicyFlags(
        "schema-autoupdate-strategy",
        "the rule for a new schema where no schema-compatibility-strategy is set",
        [
            option("-c --compatibility", _AUTO_UPDATE_STRATEGY, "The rule.", "Backward"),
            switch("-d --disabled", "Accept no new schema."),
        ],
        _auto_update_strategy,
    ),
    "auto_update_schema": PolicyFlags(
        "is-allow-auto-update-schema", "whether clients may add schema versions", ON_OFF, is_on
    ),
    "schema_required": PolicyFlags(
        "schema-validation-enforce", "whether producers without a schema are refused", ON_OFF, is_on
    ),
}
"""By the policy's name in `Policies`."""


def namespace_verbs() -> Iterator[Verb]:
    yield from _quota_verbs(on_namespace)
    for policy in POLICIES:
        if policy.is_generic:
            yield from _verbs(on_namespace, POLICY_FLAGS[policy.field], policy.set_method, policy.route)


def topic_verbs() -> Iterator[Verb]:
    yield from _quota_verbs(on_topic)
    for policy in POLICIES:
        if policy.is_generic and policy.topic_route:
            flags = POLICY_FLAGS[policy.field].for_topics()
            yield from _verbs(on_topic, flags, policy.topic_set_method or policy.set_method, policy.topic_route)


def _verbs(verb: Callable[..., Verb], flags: PolicyFlags, set_method: str, route: str) -> Iterator[Verb]:
    yield verb(f"get-{flags.noun}", f"Show {flags.about}.", f"GET /{route}", [APPLIED])
    yield verb(f"set-{flags.noun}", f"Set {flags.about}.", f"{set_method} /{route}", flags.params, body=flags.value)
    yield verb(f"remove-{flags.noun}", f"Unset {flags.about}.", f"DELETE /{route}")


def _quota(args: Args) -> object:
    flag, limit = ("--limitTime", args.age) if args.type == AGE_QUOTA else ("--limit", args.size)
    if limit is None or None not in (args.age, args.size):
        raise click.UsageError(f"a quota of the type {args.type} takes {flag}, and no other limit")
    return {"policy": args.policy, "limitTime" if args.type == AGE_QUOTA else "limitSize": limit}


def _quota_verbs(verb: Callable[..., Verb]) -> Iterator[Verb]:
    kind = option(
        "-t --type", click.Choice(list(QUOTAS)), "By size or by age.", default=SIZE_QUOTA, query="backlogQuotaType"
    )
    limits = (
        option("-l --limit size", flag_types.BYTES, "Such as 10M or 16G.", "10G"),
        option("-lt --limitTime age", flag_types.SECONDS, "Such as 300, 10m or 3h."),
        required(
            "-p --policy",
            flag_types.one_of(QuotaAction),
            "What happens when the limit is reached.",
            "producer_request_hold",
        ),
    )
    about = "the limit on a backlog"
    yield verb("get-backlog-quotas", f"Show {about}.", "GET /backlogQuotaMap", [APPLIED])
    yield verb(
        "set-backlog-quota",
        f"Set {about}.",
        "POST /backlogQuota",
        [kind, *limits],
        body=_quota,
    )
    yield verb("remove-backlog-quota", f"Unset {about}.", "DELETE /backlogQuota", [kind])

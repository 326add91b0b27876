"""How pulsar-admin spells the policies that limit, slow down, compact and delete topics."""

import typing
from collections.abc import Iterator
from typing import Final

import click

from turnout.cli import values
from turnout.cli.groups.spelling import PolicyFlags, is_on
from turnout.cli.params import (
    APPLIED,
    ON_OFF,
    option,
    switch,
)
from turnout.cli.verbs import Args, Verb
from turnout.model.limits import AGE_QUOTA, QUOTAS, SIZE_QUOTA, SubscriptionKind
from turnout.model.policy_settings import DeleteMode, QuotaAction

_RATE: Final = click.IntRange(-1)
_NO_LIMIT: Final = "-1 for no limit."


def _count(
    noun: str, about: str, flags: str, topic_flags: str | None = None, topic_noun: str | None = None
) -> PolicyFlags:
    def params(names: str) -> list[click.Parameter]:
        return [option(f"{names} value", click.IntRange(0), "0 for no limit.", "100", required=True)]

    return PolicyFlags(noun, about, params(flags), topic_params=params(topic_flags or flags), topic_noun=topic_noun)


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


SPELLINGS: Final = {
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
        [option("-t --time value", click.IntRange(0), "In minutes; 0 for ever.", "1440", required=True)],
    ),
    "inactivity": PolicyFlags(
        "inactive-topic-policies",
        "when an unused topic is deleted",
        [
            switch("-e --enable-delete-while-inactive enable", "Delete them.", in_example=True),
            switch("-d --disable-delete-while-inactive disable", "Keep them."),
            option("-t --max-inactive-duration after", values.SECONDS, "Such as 10m or 3h.", "3h", required=True),
            option(
                "-m --delete-mode mode",
                click.Choice(typing.get_args(DeleteMode)),
                "What counts.",
                "delete_when_no_subscriptions",
                required=True,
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
            option("-t --time tick", values.SECONDS, "How late a message may come.", default="1s"),
            option("-md --maxDelay longest", values.SECONDS, "A longer delay is refused; 0 for no limit.", default="0"),
        ],
        lambda a: {"active": is_on(a), "tickTime": a.tick * 1000, "maxDeliveryDelayInMillis": a.longest * 1000},
    ),
    "compaction_bytes": PolicyFlags(
        "compaction-threshold",
        "how much new data starts a compaction",
        [option("-t --threshold value", values.BYTES, "Such as 10M; 0 for never.", "100M", required=True)],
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
            option(
                "-t --types value",
                values.NAMES,
                f"Of {','.join(typing.get_args(SubscriptionKind))}.",
                "Shared,Key_Shared",
                required=True,
            )
        ],
    ),
}


def _quota(args: Args) -> object:
    flag, limit = ("--limitTime", args.age) if args.type == AGE_QUOTA else ("--limit", args.size)
    if limit is None or None not in (args.age, args.size):
        raise click.UsageError(f"a quota of the type {args.type} takes {flag}, and no other limit")
    return {"policy": args.policy, "limitTime" if args.type == AGE_QUOTA else "limitSize": limit}


def quota_verbs(path: str, subject: click.Argument) -> Iterator[Verb]:
    kind = option("-t --type", click.Choice(list(QUOTAS)), "By size or by age.", default=SIZE_QUOTA)
    limits = (
        option("-l --limit size", values.BYTES, "Such as 10M or 16G.", "10G"),
        option("-lt --limitTime age", values.SECONDS, "Such as 300, 10m or 3h."),
        option(
            "-p --policy",
            click.Choice(typing.get_args(QuotaAction)),
            "What happens then.",
            "producer_request_hold",
            required=True,
        ),
    )
    typed = {"backlogQuotaType": "type"}
    about = "the limit on a backlog"
    yield Verb(
        "get-backlog-quotas",
        f"Show {about}.",
        f"GET {path}/backlogQuotaMap",
        [subject, APPLIED],
        query={"applied": "applied"},
    )
    yield Verb(
        "set-backlog-quota",
        f"Set {about}.",
        f"POST {path}/backlogQuota",
        [subject, kind, *limits],
        query=typed,
        body=_quota,
    )
    yield Verb("remove-backlog-quota", f"Unset {about}.", f"DELETE {path}/backlogQuota", [subject, kind], query=typed)

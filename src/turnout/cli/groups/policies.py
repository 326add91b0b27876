"""The get, set and remove verbs of each policy, for namespaces and for topics."""

import typing
from collections.abc import Iterator
from dataclasses import replace
from typing import Final

import click

from turnout.cli import values
from turnout.cli.groups import limits
from turnout.cli.groups.spelling import PolicyFlags, is_on
from turnout.cli.params import (
    APPLIED,
    NAMESPACE,
    ON_OFF,
    TOPIC,
    option,
    switch,
)
from turnout.cli.verbs import Args, Verb
from turnout.model.policies import POLICIES, AutoUpdateStrategy
from turnout.model.settings import Strategy, TopicType

_STRATEGY: Final = click.Choice(typing.get_args(Strategy), case_sensitive=False)
_AUTO_UPDATE_STRATEGY: Final = click.Choice([*typing.get_args(AutoUpdateStrategy), "None"], case_sensitive=False)


def _auto_update_strategy(args: Args) -> object:
    if args.disabled == bool(args.compatibility):
        raise click.UsageError("give either --compatibility or --disabled")
    return {None: "AutoUpdateDisabled", "None": "AlwaysCompatible"}.get(args.compatibility, args.compatibility)


SPELLINGS: Final = limits.SPELLINGS | {
    "retention": PolicyFlags(
        "retention",
        "how much acked data stays",
        [
            option("-t --time", values.MINUTES_LIMIT, "Such as 100m, 3h or 2d; -1 for no limit.", "7d", required=True),
            option("-s --size", values.MEGABYTES_LIMIT, "Such as 10M or 16G; -1 for no limit.", "10G", required=True),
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
        [
            option(
                "-ttl --messageTTL value", values.SECONDS, "Such as 300, 10m or 3h; 0 for never.", "3h", required=True
            )
        ],
        topic_params=[
            option("-t --ttl value", values.SECONDS, "Such as 300, 10m or 3h; 0 for never.", "3h", required=True)
        ],
    ),
    "deduplication": PolicyFlags("deduplication", "whether a resent message is stored only once", ON_OFF, is_on),
    "deduplication_snapshot_s": PolicyFlags(
        "deduplication-snapshot-interval",
        "how often producers' sequence ids are saved",
        [option("-i --interval value", values.SECONDS, "Such as 60 or 5m; 0 for not by time.", "60", required=True)],
    ),
    "encryption_required": PolicyFlags("encryption-required", "whether producers must encrypt", ON_OFF, is_on),
    "max_unacked_per_consumer": PolicyFlags(
        "max-unacked-messages-per-consumer",
        "how many unacked messages a consumer may hold",
        [
            option(
                "-c --max-unacked-messages-per-topic value", click.IntRange(0), "0 for no limit.", "1000", required=True
            )
        ],
        topic_params=[option("-m --maxNum value", click.IntRange(0), "0 for no limit.", "1000", required=True)],
    ),
    "auto_creation": PolicyFlags(
        "auto-topic-creation",
        "whether a client's first use creates a topic",
        [
            *ON_OFF,
            option("-t --type", click.Choice(typing.get_args(TopicType)), "Of new topics.", default="non-partitioned"),
            option("-n --num-partitions", click.IntRange(1), "For the type partitioned."),
        ],
        lambda a: {"allowAutoTopicCreation": is_on(a), "topicType": a.type, "defaultNumPartitions": a.num_partitions},
    ),
    "schema_strategy": PolicyFlags(
        "schema-compatibility-strategy",
        "the rule for a new schema",
        [option("-c --compatibility value", _STRATEGY, "The rule.", "BACKWARD", required=True)],
        topic_params=[option("-s --strategy value", _STRATEGY, "The rule.", "BACKWARD", required=True)],
    ),
    "auto_update_strategy": PolicyFlags(
        "schema-autoupdate-strategy",
        "the rule for a new schema where no schema-compatibility-strategy is set",
        [
            option("-c --compatibility", _AUTO_UPDATE_STRATEGY, "The rule.", "Backward"),
            switch("-d --disabled", "Take no new schema."),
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
    path, subject = "/namespaces/{namespace}", NAMESPACE
    yield from limits.quota_verbs(path, subject)
    for policy in POLICIES:
        if policy.is_generic:
            yield from _verbs(SPELLINGS[policy.field], policy.set_method, f"{path}/{policy.route}", subject)


def topic_verbs() -> Iterator[Verb]:
    path, subject = "/persistent/{topic}", TOPIC
    yield from limits.quota_verbs(path, subject)
    for policy in POLICIES:
        if policy.is_generic and policy.topic_route:
            usual = SPELLINGS[policy.field]
            spelling = replace(usual, noun=usual.topic_noun or usual.noun, params=usual.topic_params or usual.params)
            yield from _verbs(
                spelling, policy.topic_set_method or policy.set_method, f"{path}/{policy.topic_route}", subject
            )


def _verbs(spelling: PolicyFlags, set_method: str, path: str, subject: click.Argument) -> Iterator[Verb]:
    noun, about = spelling.noun, spelling.about
    yield Verb(f"get-{noun}", f"Show {about}.", f"GET {path}", [subject, APPLIED], query={"applied": "applied"})
    yield Verb(f"set-{noun}", f"Set {about}.", f"{set_method} {path}", [subject, *spelling.params], body=spelling.value)
    yield Verb(f"remove-{noun}", f"Unset {about}.", f"DELETE {path}", [subject])

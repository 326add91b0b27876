"""The get, set and remove verbs of each policy, for namespaces and for topics."""

import typing
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Final

import click

from turnout.cli import values
from turnout.cli.verbs import Args, Verb, argument, option, switch
from turnout.model.policies import POLICIES, Policy
from turnout.model.settings import Strategy, TopicType


@dataclass(frozen=True)
class Spelling:
    """What pulsar-admin calls a policy, and the flags that give its value."""

    noun: str
    about: str
    params: Sequence[click.Parameter]
    value: Callable[[Args], object] = lambda a: a.value
    topic_params: Sequence[click.Parameter] | None = None
    """Where they differ from a namespace's."""


_ON_OFF: Final = (switch("-e --enable", "Turn it on."), switch("-d --disable", "Turn it off."))
_STRATEGY: Final = click.Choice(typing.get_args(Strategy), case_sensitive=False)


def _is_on(args: Args) -> bool:
    if args.enable == args.disable:
        raise click.UsageError("give either --enable or --disable")
    return bool(args.enable)


SPELLINGS: Final = {
    "retention": Spelling(
        "retention",
        "how much acked data stays",
        [
            option("-t --time", values.MINUTES_LIMIT, "Such as 100m, 3h or 2d; -1 for no limit.", required=True),
            option("-s --size", values.MEGABYTES_LIMIT, "Such as 10M or 16G; -1 for no limit.", required=True),
        ],
        lambda a: {"retentionTimeInMinutes": a.time, "retentionSizeInMB": a.size},
    ),
    "persistence": Spelling(
        "persistence",
        "the quorums of new ledgers",
        [
            option("-e --bookkeeper-ensemble e", click.IntRange(1), "Bookies that a ledger spreads over.", default=2),
            option("-w --bookkeeper-write-quorum w", click.IntRange(1), "Copies of each entry.", default=2),
            option("-a --bookkeeper-ack-quorum a", click.IntRange(1), "Copies that a receipt waits for.", default=2),
            option("-r --ml-mark-delete-max-rate r", click.FloatRange(0), "Only 0, for no limit.", default=0.0),
        ],
        lambda a: {
            "bookkeeperEnsemble": a.e,
            "bookkeeperWriteQuorum": a.w,
            "bookkeeperAckQuorum": a.a,
            "managedLedgerMaxMarkDeleteRate": a.r,
        },
    ),
    "ttl_s": Spelling(
        "message-ttl",
        "the age at which unacked messages expire",
        [option("-ttl --messageTTL value", values.SECONDS, "Such as 300, 10m or 3h; 0 for never.", required=True)],
        topic_params=[option("-t --ttl value", values.SECONDS, "Such as 300, 10m or 3h; 0 for never.", required=True)],
    ),
    "deduplication": Spelling("deduplication", "whether a resent message is stored only once", _ON_OFF, _is_on),
    "max_unacked_per_consumer": Spelling(
        "max-unacked-messages-per-consumer",
        "how many unacked messages a consumer may hold",
        [option("-c --max-unacked-messages-per-topic value", click.IntRange(0), "0 for no limit.", required=True)],
        topic_params=[option("-m --maxNum value", click.IntRange(0), "0 for no limit.", required=True)],
    ),
    "auto_creation": Spelling(
        "auto-topic-creation",
        "whether a client's first use creates a topic",
        [
            *_ON_OFF,
            option("-t --type", click.Choice(typing.get_args(TopicType)), "Of new topics.", default="non-partitioned"),
            option("-n --num-partitions", click.IntRange(1), "For the type partitioned."),
        ],
        lambda a: {"allowAutoTopicCreation": _is_on(a), "topicType": a.type, "defaultNumPartitions": a.num_partitions},
    ),
    "schema_strategy": Spelling(
        "schema-compatibility-strategy",
        "the rule for a new schema",
        [option("-c --compatibility value", _STRATEGY, "The rule.", required=True)],
        topic_params=[option("-s --strategy value", _STRATEGY, "The rule.", required=True)],
    ),
    "auto_update_schema": Spelling(
        "is-allow-auto-update-schema", "whether clients may add schema versions", _ON_OFF, _is_on
    ),
    "schema_required": Spelling(
        "schema-validation-enforce", "whether producers without a schema are refused", _ON_OFF, _is_on
    ),
}
"""By the policy's name in `Policies`."""


def namespace_verbs() -> Iterator[Verb]:
    for policy in POLICIES:
        path = f"/namespaces/{{namespace}}/{policy.route}"
        yield from _verbs(policy, path, argument("namespace", values.NAMESPACE), SPELLINGS[policy.field].params)


def topic_verbs() -> Iterator[Verb]:
    for policy in POLICIES:
        if policy.topic_route:
            spelling, path = SPELLINGS[policy.field], f"/persistent/{{topic}}/{policy.topic_route}"
            yield from _verbs(policy, path, argument("topic", values.TOPIC), spelling.topic_params or spelling.params)


def _verbs(policy: Policy, path: str, subject: click.Argument, params: Sequence[click.Parameter]) -> Iterator[Verb]:
    spelling = SPELLINGS[policy.field]
    noun, about = spelling.noun, spelling.about
    applied = switch("-ap --applied", "Show what applies, wherever it is set.")
    yield Verb(f"get-{noun}", f"Show {about}.", f"GET {path}", [subject, applied], query={"applied": "applied"})
    yield Verb(f"set-{noun}", f"Set {about}.", f"{policy.set_method} {path}", [subject, *params], body=spelling.value)
    yield Verb(f"remove-{noun}", f"Unset {about}.", f"DELETE {path}", [subject])
